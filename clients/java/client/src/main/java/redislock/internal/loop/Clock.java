package redislock.internal.loop;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.util.concurrent.ThreadLocalRandom;

/** Times are nanoseconds on the monotonic clock. They start near zero, so they can be compared. */
public final class Clock {
    public static final long NEVER = Long.MAX_VALUE;

    private static final long ORIGIN = System.nanoTime();

    private Clock() {}

    public static long now() {
        return System.nanoTime() - ORIGIN;
    }

    public static long plus(long time, long nanos) {
        return nanos >= NEVER - time ? NEVER : time + nanos;
    }

    public static long plusMillis(long time, long millis) {
        return plus(time, MILLISECONDS.toNanos(millis));
    }

    public static long inMillis(long millis) {
        return plusMillis(now(), millis);
    }

    /** When to try again after so many failures: at once after the first, and then less and less often. */
    public static long retryTime(int failures) {
        long limit = failures <= 1 ? 0 : Math.min(400, 5L << Math.min(failures, 8));
        return inMillis(ThreadLocalRandom.current().nextLong(limit / 2, limit + 1));
    }
}
