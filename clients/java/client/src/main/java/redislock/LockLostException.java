package redislock;

/**
 * The hold ended before it was released, so someone else may have had the lock meanwhile. It is an {@link
 * IllegalMonitorStateException}, which is what unlocking a lock that is not held throws.
 */
public final class LockLostException extends IllegalMonitorStateException {
    private static final long serialVersionUID = 1L;

    public LockLostException(String message) {
        super(message);
    }
}
