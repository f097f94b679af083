package redislock;

import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import redislock.internal.adapter.Fault;

/** How a user's thread waits for the library: parked, with no monitor held, so a virtual thread is not pinned. */
final class Blocking {
    /** {@link #join} or {@link #await}. */
    interface Wait<E extends Exception> {
        <T> T on(CompletableFuture<T> future) throws E;
    }

    private Blocking() {}

    /** To be called before anything is sent. */
    static void checkThread() {
        String name = Thread.currentThread().getName();
        if (name.startsWith("lettuce-") && name.contains("EventLoop")) {
            throw new IllegalStateException(
                    "A lock call cannot block Lettuce's event loop, which has to read its reply:"
                            + " use acquireAsync and closeAsync, or another thread");
        }
    }

    /** Keeps an interrupt for later. */
    static <T> T join(CompletableFuture<T> future) {
        signal(future).acquireUninterruptibly();
        return future.join();
    }

    /** As {@link #join}, and throws the fault if there is one. */
    static void succeed(CompletableFuture<Optional<Fault>> future) {
        Optional<Fault> fault = join(future);
        if (fault.isPresent()) {
            throw Errors.of(fault.get());
        }
    }

    static <T> T await(CompletableFuture<T> future) throws InterruptedException {
        signal(future).acquire();
        return future.join();
    }

    static void checkInterrupt() throws InterruptedException {
        if (Thread.interrupted()) {
            throw new InterruptedException();
        }
    }

    /**
     * A future's own wait, on a thread of the common pool, runs other tasks of that pool meanwhile. They would find the
     * thread's locks to be theirs.
     */
    @SuppressWarnings("FutureReturnValueIgnored") // The outcome is read from the future itself.
    private static Semaphore signal(CompletableFuture<?> future) {
        Semaphore done = new Semaphore(0);
        future.whenComplete((value, error) -> done.release());
        return done;
    }
}
