package redislock;

/** The wait could never end, because of a lock that the caller holds. It still holds that one. */
public final class DeadlockException extends LockException {
    private static final long serialVersionUID = 1L;

    public DeadlockException(String message) {
        super(message, null);
    }
}
