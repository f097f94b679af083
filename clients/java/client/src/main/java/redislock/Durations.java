package redislock;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.time.Duration;

final class Durations {
    private Durations() {}

    /** Rounds up, so that no positive duration becomes zero. */
    static long positiveMillis(String name, Duration duration) {
        if (duration.isNegative() || duration.isZero()) {
            throw new IllegalArgumentException(name + " must be positive, but is " + duration);
        }
        return (NANOSECONDS.convert(duration) - 1) / 1_000_000 + 1;
    }
}
