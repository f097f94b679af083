package redislock;

import redislock.internal.adapter.Fault;

/** Turns the lower layers' faults into the exceptions that users see. */
final class Errors {
    private Errors() {}

    static RuntimeException of(Fault fault) {
        return switch (fault.kind()) {
            case CLOSED -> new IllegalStateException(fault.text());
            case DEADLOCK -> new DeadlockException(fault.text());
            case LOST -> new LockLostException(fault.text());
            default ->
                fault.isTransient()
                        ? new LockUnavailableException(fault.text(), fault.cause())
                        : new LockException(fault.text(), fault.cause());
        };
    }
}
