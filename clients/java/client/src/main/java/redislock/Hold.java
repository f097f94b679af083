package redislock;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/**
 * Possession of one or more locks, for try-with-resources. It belongs to no thread, and nobody can re-enter it. One that is
 * garbage-collected before it is closed stops being renewed.
 */
public interface Hold extends Guard, AutoCloseable {
    /** The keys, each once, in the order of their bytes. */
    List<String> keys();

    /**
     * Makes an exclusive hold shared, letting in readers and no writer.
     *
     * @throws LockLostException if the hold is lost
     */
    void downgrade();

    /**
     * Releases the locks, within one command timeout, even if the thread is interrupted. If the server does not answer,
     * this returns normally, since the work was protected, and the release is resent until the lease ends. Closing
     * again does nothing.
     *
     * @throws LockLostException if the hold was lost before this call
     * @throws LockUnavailableException if there was no answer, and so a minimum hold may not be kept
     */
    @Override
    void close();

    /** As {@link #close()}, with this in place of the request's {@link LockRequest#minHold}. Zero means none. */
    void close(Duration minHold);

    /** As {@link #close()}, without blocking. Cancelling the future does not stop the release. */
    CompletableFuture<Void> closeAsync();
}
