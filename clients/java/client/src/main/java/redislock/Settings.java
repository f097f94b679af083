package redislock;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.time.Duration;
import org.jspecify.annotations.Nullable;

/** What {@link RedisLocks.Builder} has collected. */
record Settings(
        long leaseMs,
        long timeoutMs,
        int replicas,
        int connections,
        String tokenPrefix,
        @Nullable LockObserver observer) {

    /** The end of one command timeout that starts then. */
    long timeoutAfter(long time) {
        return Loop.plusMillis(time, timeoutMs);
    }

    /** Rounds up, so that no positive duration becomes zero. */
    static long positiveMillis(String name, Duration duration) {
        if (duration.isNegative() || duration.isZero()) {
            throw new IllegalArgumentException(name + " must be positive, but is " + duration);
        }
        return (NANOSECONDS.convert(duration) - 1) / 1_000_000 + 1;
    }
}
