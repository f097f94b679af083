package redislock.internal.adapter;

import org.jspecify.annotations.Nullable;
import redislock.internal.loop.Clock;

/**
 * How a command ended.
 *
 * @param sentAt a time before the server saw the command, or the poll that brought its answer
 * @param leaseMs of a grant or a renewal: how long after that the lease is sure to last
 */
public record Reply(@Nullable Object value, @Nullable Fault fault, long sentAt, long leaseMs) {
    public static final Reply NIL = new Reply(null, null, 0, 0);

    public static Reply of(Fault fault) {
        return new Reply(null, fault, 0, 0);
    }

    /** Until when the lease can be counted on. The margin is for clocks that drift, and for whole milliseconds. */
    public long validUntil() {
        return Clock.plusMillis(sentAt, leaseMs - leaseMs / 100 - 2);
    }

    public boolean is(Fault.Kind kind) {
        return fault != null && fault.kind() == kind;
    }

    public boolean isTransient() {
        return fault != null && fault.isTransient();
    }

    public boolean isNil() {
        return fault == null && value == null;
    }

    /** Its fault, or else that its value was not expected. */
    public Fault problem() {
        return fault != null ? fault : new Fault(Fault.Kind.REFUSED, "Unexpected reply from the server: " + value);
    }
}
