package redislock;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;

/** A hold that belongs to no thread. */
final class FreeHold extends Grants implements Hold {
    private final AtomicBoolean isClosed = new AtomicBoolean();

    FreeHold(Session session, List<Grant> all) {
        super(session, all);
    }

    @Override
    public List<String> keys() {
        return all.stream().map(grant -> grant.claim.key()).toList();
    }

    @Override
    public void downgrade() {
        session.servers.requireOnePrimary("shared hold");
        Blocking.checkThread();
        if (!terms().mode().isExclusive()) {
            throw new IllegalStateException("Only an exclusive hold can be downgraded");
        }
        Blocking.join(forEach(Grant::downgrade));
    }

    @Override
    public void close() {
        close(Duration.ofMillis(terms().minHoldMs()));
    }

    @Override
    public void close(Duration minHold) {
        long minHoldMs = minHold.isZero() ? 0 : Settings.positiveMillis("The minimum hold", minHold);
        // Released even where it cannot be waited for: a callback's exception is easily missed, and renewal would go
        // on.
        CompletableFuture<Boolean> released = release(minHoldMs);
        Blocking.checkThread();
        Blocking.join(released);
    }

    @Override
    @SuppressWarnings("FutureReturnValueIgnored") // The callback passes the outcome on.
    public CompletableFuture<Void> closeAsync() {
        CompletableFuture<Void> result = new CompletableFuture<>();
        release(terms().minHoldMs())
                .whenCompleteAsync(
                        (done, error) -> {
                            if (error == null) {
                                result.complete(null);
                            } else {
                                result.completeExceptionally(error);
                            }
                        },
                        session.loop::offload);
        return result;
    }

    @Override
    public String toString() {
        return "Hold" + keys();
    }

    private Terms terms() {
        return all.get(0).claim.terms();
    }

    private CompletableFuture<Boolean> release(long minHoldMs) {
        return isClosed.getAndSet(true)
                ? CompletableFuture.completedFuture(true)
                : forEach((grant, then) -> grant.release(0, minHoldMs, then));
    }
}
