package redislock.internal.hold;

import java.util.concurrent.atomic.AtomicLong;
import redislock.internal.adapter.Fault;
import redislock.internal.loop.Clock;

/** Until when a hold can be counted on. Any thread may ask, and once one has seen it end, nothing revives it. */
public final class Validity {
    private static final long ENDED = Long.MIN_VALUE;

    private final AtomicLong until;

    public Validity(long until) {
        this.until = new AtomicLong(until);
    }

    /** A pause can explain a grant that arrives too late, but not time after time. */
    static Fault tooShort(int failures) {
        String text = "The lease or maximum hold ended before its grant arrived: make it longer";
        return new Fault(failures < 3 ? Fault.Kind.BUSY : Fault.Kind.REFUSED, text);
    }

    public boolean isValid() {
        return until() != ENDED;
    }

    public long remainingNanos() {
        long time = until();
        return time == ENDED ? 0 : Math.max(0, time - Clock.now());
    }

    public void extend(long to) {
        until.updateAndGet(time -> Clock.now() < time ? Math.max(time, to) : ENDED);
    }

    public void end() {
        until.set(ENDED);
    }

    long until() {
        return until.updateAndGet(time -> Clock.now() < time ? time : ENDED);
    }
}
