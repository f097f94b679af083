package redislock;

import java.util.concurrent.atomic.AtomicLong;

/** Until when a hold can be counted on. Any thread may ask, and once one has seen it end, nothing revives it. */
final class Validity {
    private static final long ENDED = Long.MIN_VALUE;

    private final AtomicLong until;

    Validity(long sentAt, long leaseMs) {
        until = new AtomicLong(endOf(sentAt, leaseMs));
    }

    /** A pause can explain a grant that arrives too late, but not time after time. */
    static Fault tooShort(int failures) {
        String text = "The lease or maximum hold ended before its grant arrived: make it longer";
        return new Fault(failures < 3 ? Fault.Kind.TRY_AGAIN : Fault.Kind.REFUSED, text, null);
    }

    /** The margin is for clocks that drift, and for the server's whole milliseconds. */
    private static long endOf(long sentAt, long leaseMs) {
        return Loop.plusMillis(sentAt, leaseMs - leaseMs / 100 - 2);
    }

    long until() {
        return until.updateAndGet(time -> Loop.now() < time ? time : ENDED);
    }

    boolean isValid() {
        return until() != ENDED;
    }

    long remainingNanos() {
        long time = until();
        return time == ENDED ? 0 : Math.max(0, time - Loop.now());
    }

    void extend(long sentAt, long leaseMs) {
        until.updateAndGet(time -> Loop.now() < time ? Math.max(time, endOf(sentAt, leaseMs)) : ENDED);
    }

    void end() {
        until.set(ENDED);
    }
}
