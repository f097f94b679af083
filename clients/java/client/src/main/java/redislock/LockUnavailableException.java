package redislock;

import org.jspecify.annotations.Nullable;

/** The server, or enough replicas, did not answer in time. Trying again later may work. */
public final class LockUnavailableException extends LockException {
    private static final long serialVersionUID = 1L;

    public LockUnavailableException(String message, @Nullable Throwable cause) {
        super(message, cause);
    }
}
