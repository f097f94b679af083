package redislock;

import org.jspecify.annotations.Nullable;

/** A lock call failed. The message names the cause, such as a missing module or permission. */
public class LockException extends RuntimeException {
    private static final long serialVersionUID = 1L;

    public LockException(String message, @Nullable Throwable cause) {
        super(message, cause);
    }
}
