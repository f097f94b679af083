package redislock;

import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.WeakHashMap;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;
import redislock.internal.adapter.Fault;
import redislock.internal.hold.Acquisition;
import redislock.internal.hold.Lease;
import redislock.internal.hold.Owner;
import redislock.internal.hold.Session;
import redislock.internal.hold.Terms;
import redislock.internal.loop.Clock;

/** What all the requests and locks of one {@link RedisLocks} share. */
final class Client {
    final Session session;
    /** By key, the write holds whose threads also have the read lock. The server knows them only as exclusive. */
    final Map<String, Lease> readingWriters = new ConcurrentHashMap<>();

    private final @Nullable LockObserver observer;
    /** Not a ThreadLocal, by which a container's thread would keep an undeployed application's classes. */
    private final Map<Thread, ThreadHolds> threads = Collections.synchronizedMap(new WeakHashMap<>());

    Client(Session session, @Nullable LockObserver observer) {
        this.session = session;
        this.observer = observer;
    }

    ThreadHolds threadHolds() {
        return threads.computeIfAbsent(Thread.currentThread(), ThreadHolds::new);
    }

    @SuppressWarnings("FutureReturnValueIgnored") // The reporter logs what the observer throws.
    Acquisition start(List<String> keys, Terms terms, long waitUntil, List<String> holding, Owner owner) {
        Acquisition acquisition = new Acquisition(session, keys, terms, waitUntil, holding, owner);
        LockObserver told = observer;
        if (told != null) {
            long startedAt = Clock.now();
            acquisition.result.thenAccept(result -> {
                Duration waited = Duration.ofNanos(Clock.now() - startedAt);
                session.reporter.execute(() -> told.waitEnded(keys, outcomeOf(result), waited));
            });
        }
        acquisition.start();
        return acquisition;
    }

    /** Gives no leases if a lock was busy. If the thread is interrupted, nothing is left on the server. */
    static <E extends Exception> List<Lease> finish(Acquisition acquisition, Blocking.Wait<E> wait) throws E {
        Acquisition.Result result;
        try {
            result = wait.on(acquisition.result);
        } catch (Exception e) {
            acquisition.cancel();
            throw e;
        }
        if (result.fault() != null) {
            throw Errors.of(result.fault());
        }
        return result.leases();
    }

    private static LockObserver.Outcome outcomeOf(Acquisition.Result result) {
        Fault fault = result.fault();
        if (fault == null) {
            return result.leases().isEmpty() ? LockObserver.Outcome.BUSY : LockObserver.Outcome.ACQUIRED;
        }
        return fault.kind() == Fault.Kind.CANCELLED ? LockObserver.Outcome.CANCELLED : LockObserver.Outcome.FAILED;
    }
}
