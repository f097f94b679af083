package redislock.redisson;

import java.util.concurrent.locks.Lock;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;
import org.openjdk.jmh.infra.ThreadParams;

/** For JMH: the threads of one client each take and free a lock that nobody else wants. */
@State(Scope.Benchmark)
public class FreeLocks {
    @Param({})
    public Contender contender;

    @Param({})
    public String uri;

    private Contender.Client client;

    @State(Scope.Thread)
    public static class Own {
        private Lock lock;

        @Setup
        public void choose(FreeLocks shared, ThreadParams thread) {
            lock = shared.client.locks().apply(shared.contender + ":" + thread.getThreadIndex());
        }
    }

    @Setup
    public void connect() {
        client = contender.connect(uri);
    }

    @TearDown
    public void close() {
        client.close().run();
    }

    @Benchmark
    @SuppressWarnings("LockNotBeforeTry")
    public void lockAndUnlock(Own own) {
        own.lock.lock();
        own.lock.unlock();
    }
}
