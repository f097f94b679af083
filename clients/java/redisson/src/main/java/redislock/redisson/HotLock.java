package redislock.redisson;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.Lock;
import java.util.stream.Stream;

/** Several clients whose threads all want one lock. JMH would drop the waits that outlast an iteration: the longest. */
final class HotLock implements AutoCloseable {
    record Round(double grantsPerSecond, double longestWaitMs) {}

    private static final int CLIENTS = 4;
    private static final int THREADS_EACH = 16;

    final Contender contender;
    private final List<Contender.Client> clients;
    private final ExecutorService threads = Executors.newFixedThreadPool(CLIENTS * THREADS_EACH);

    HotLock(Contender contender, String uri) {
        this.contender = contender;
        clients = Stream.generate(() -> contender.connect(uri)).limit(CLIENTS).toList();
    }

    /** Waits that are running at the end are served, and count. */
    Round run(Duration length, Runnable work) throws InterruptedException, ExecutionException {
        LongAdder grants = new LongAdder();
        AtomicLong longestWait = new AtomicLong();
        AtomicInteger holders = new AtomicInteger();
        long startedAt = System.nanoTime();
        List<Callable<Boolean>> jobs = new ArrayList<>();
        for (int index = 0; index < CLIENTS * THREADS_EACH; index++) {
            Lock lock = clients.get(index % CLIENTS).locks().apply(contender + ":hot");
            jobs.add(() -> {
                for (long askedAt; (askedAt = System.nanoTime()) - startedAt < length.toNanos(); ) {
                    lock.lock();
                    try {
                        if (holders.incrementAndGet() > 1) {
                            throw new IllegalStateException("Two holders");
                        }
                        longestWait.accumulateAndGet(System.nanoTime() - askedAt, Math::max);
                        work.run();
                        grants.increment();
                    } finally {
                        holders.decrementAndGet();
                        lock.unlock();
                    }
                }
                return true;
            });
        }
        for (Future<Boolean> done : threads.invokeAll(jobs)) {
            done.get();
        }
        return new Round(grants.sum() * 1e9 / (System.nanoTime() - startedAt), longestWait.get() / 1e6);
    }

    @Override
    public void close() {
        threads.shutdown();
        clients.forEach(client -> client.close().run());
    }
}
