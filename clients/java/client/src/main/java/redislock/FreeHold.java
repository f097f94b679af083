package redislock;

import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import redislock.internal.adapter.Fault;
import redislock.internal.hold.Lease;
import redislock.internal.hold.Session;
import redislock.internal.hold.Terms;

/** A hold that belongs to no thread. */
final class FreeHold extends Leases implements Hold {
    /** The leases are renewed only while this can be reached. */
    private final AtomicBoolean isClosed;

    FreeHold(Session session, List<Lease> all, AtomicBoolean isClosed) {
        super(session, all);
        this.isClosed = isClosed;
    }

    @Override
    public void downgrade() {
        session.requireOnePrimary("shared hold");
        Blocking.checkThread();
        if (!terms().mode().isExclusive()) {
            throw new IllegalStateException("Only an exclusive hold can be downgraded");
        }
        Blocking.succeed(forEach(Lease::downgrade));
    }

    @Override
    public void close() {
        close(Duration.ofMillis(terms().minHoldMs()));
    }

    @Override
    public void close(Duration minHold) {
        long minHoldMs = minHold.isZero() ? 0 : Durations.positiveMillis("The minimum hold", minHold);
        // Released even on a thread that cannot wait, where an exception is easily missed.
        CompletableFuture<Optional<Fault>> released = release(minHoldMs);
        Blocking.checkThread();
        Blocking.succeed(released);
    }

    @Override
    @SuppressWarnings("FutureReturnValueIgnored") // The callback passes the outcome on.
    public CompletableFuture<Void> closeAsync() {
        CompletableFuture<Void> result = new CompletableFuture<>();
        release(terms().minHoldMs())
                .thenAcceptAsync(
                        fault -> fault.map(Errors::of)
                                .ifPresentOrElse(result::completeExceptionally, () -> result.complete(null)),
                        session.callbacks());
        return result;
    }

    @Override
    public String toString() {
        return "Hold" + keys();
    }

    private Terms terms() {
        return all.get(0).terms();
    }

    private CompletableFuture<Optional<Fault>> release(long minHoldMs) {
        return isClosed.getAndSet(true)
                ? CompletableFuture.completedFuture(Optional.empty())
                : forEach((lease, then) -> lease.release(0, minHoldMs, then));
    }
}
