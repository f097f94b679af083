package redislock;

import org.jspecify.annotations.Nullable;

/**
 * How one sending of a call ended.
 *
 * @param sentAt a time before the server saw the call
 */
record Reply(@Nullable Object value, @Nullable Fault fault, long sentAt) {

    static Reply of(Fault fault) {
        return new Reply(null, fault, 0);
    }

    boolean is(Fault.Kind kind) {
        return fault != null && fault.kind() == kind;
    }

    boolean isTransient() {
        return fault != null && fault.isTransient();
    }

    boolean isNil() {
        return fault == null && value == null;
    }

    /** Its fault, or else that its value was not expected. */
    Fault problem() {
        return fault != null
                ? fault
                : new Fault(Fault.Kind.REFUSED, "Unexpected reply from the server: " + value, null);
    }
}
