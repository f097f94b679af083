package redislock;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Function;
import redislock.internal.hold.Acquisition;
import redislock.internal.hold.Lease;
import redislock.internal.hold.Owner;
import redislock.internal.hold.Session;
import redislock.internal.hold.Terms;
import redislock.internal.loop.Clock;

/**
 * Which locks to take, and on what terms. It is immutable, so it can be kept and shared. Each acquisition is an owner of
 * its own, and takes all the keys or none.
 *
 * <pre>{@code
 * try (Hold hold = locks.request("account:1", "account:2").acquire()) {
 *     transfer();
 * }
 * }</pre>
 *
 * <p>Acquiring fails as {@link DistributedLock} describes.
 */
public final class LockRequest {
    private final Client client;
    private final Session session;
    private final List<String> keys;
    private final Terms terms;
    private final List<String> holding;

    LockRequest(Client client, List<String> keys, Terms terms, List<String> holding) {
        this.client = client;
        this.session = client.session;
        this.keys = keys;
        this.terms = terms;
        this.holding = holding;
    }

    /** As a reader, beside other readers. */
    public LockRequest shared() {
        session.requireOnePrimary("shared hold");
        return with(terms.withMode(Terms.Mode.SHARED));
    }

    /** As a weighted semaphore: takes {@code weight} units, once that brings those in use to at most {@code of}. */
    public LockRequest permits(int weight, int of) {
        session.requireOnePrimary("permits");
        if (weight < 1 || weight > of) {
            throw new IllegalArgumentException("Permits need 1 <= weight <= of, but are " + weight + " of " + of);
        }
        return with(terms.withMode(new Terms.Mode(List.of("PERMITS", "" + weight, "OF", "" + of), of)));
    }

    /** As one of at most so many holders, who all name the same limit: the module's {@code SHARED LIMIT}. */
    public LockRequest limit(int holders) {
        session.requireOnePrimary("limit");
        if (holders < 1) {
            throw new IllegalArgumentException("The limit must be positive, but is " + holders);
        }
        return with(terms.withMode(new Terms.Mode(List.of("SHARED", "LIMIT", "" + holders), holders)));
    }

    /** With a lease of this length, renewed every third of it. */
    public LockRequest lease(Duration lease) {
        return with(terms.withLease(Durations.positiveMillis("The lease", lease), true));
    }

    /** With a lease that is not renewed. */
    public LockRequest fixedLease(Duration lease) {
        return with(terms.withLease(Durations.positiveMillis("The lease", lease), false));
    }

    /** A release leaves the lock closed until this long after the grant. One that the server would refuse fails the wait. */
    public LockRequest minHold(Duration minHold) {
        return with(terms.withHoldTimes(Durations.positiveMillis("The minimum hold", minHold), terms.maxHoldMs()));
    }

    /** The hold is lost this long after the grant, however it is renewed. */
    public LockRequest maxHold(Duration maxHold) {
        session.requireOnePrimary("maximum hold");
        return with(terms.withHoldTimes(terms.minHoldMs(), Durations.positiveMillis("The maximum hold", maxHold)));
    }

    /**
     * For a hot lock: a release passes the hold straight to the next waiter of this {@link RedisLocks} that has the same
     * terms, up to so many times in a row, before the server's queue gets a turn. Those holders share one fence. It needs
     * one key, an exclusive hold and a renewed lease, with no minimum or maximum hold.
     */
    public LockRequest passLocally(int times) {
        if (times < 0) {
            throw new IllegalArgumentException("The number of passes is negative: " + times);
        }
        if (times > 0 && keys.size() > 1) {
            throw new IllegalArgumentException("passLocally needs one key, but there are " + keys.size());
        }
        return with(terms.withPasses(times));
    }

    /**
     * Names the holds that will not be closed during the wait, oldest first, so that a deadlock through the latest 64 is a
     * {@link DeadlockException}. A blocking call adds the thread's {@link DistributedLock}s by itself.
     */
    public LockRequest holding(Collection<? extends Hold> holds) {
        List<String> tokens = new ArrayList<>();
        for (Hold hold : holds) {
            if (!(hold instanceof FreeHold own)) {
                throw new IllegalArgumentException("Not a hold that a LockRequest gave: " + hold);
            }
            own.all.forEach(lease -> tokens.add(lease.token()));
        }
        return new LockRequest(client, keys, terms, List.copyOf(tokens));
    }

    /** Waits without limit. */
    public Hold acquire() throws InterruptedException {
        return await(Clock.NEVER).orElseThrow();
    }

    /** Waits this long, and is empty if a lock stayed busy. Zero or less tries once. */
    public Optional<Hold> tryAcquire(Duration wait) throws InterruptedException {
        return await(deadline(wait));
    }

    /**
     * As {@link #acquire}, without blocking. The future completes on one of the library's few worker threads.
     * To give up, cancel or complete this future itself, as {@code orTimeout} does: one derived from it does not pass that on.
     */
    public CompletableFuture<Hold> acquireAsync() {
        return start(Clock.NEVER, Optional::orElseThrow);
    }

    /** As {@link #tryAcquire}, on the terms of {@link #acquireAsync}. */
    public CompletableFuture<Optional<Hold>> tryAcquireAsync(Duration wait) {
        return start(deadline(wait), hold -> hold);
    }

    /** These keys and terms for a {@code Mono} or a {@code Flux}. */
    public ReactiveRequest reactive() {
        return new ReactiveRequest(this);
    }

    /** These keys and terms as a lock that a thread owns, and can re-enter. */
    public DistributedLock asLock() {
        return asLock(ThreadLock.Side.BOTH);
    }

    /** Asks the server whether anyone holds one of the keys, in any mode. */
    public boolean isLocked() {
        return asLock().isLocked();
    }

    /**
     * Asks the server how many units of this semaphore are free: the fewest, if there are several keys.
     *
     * @throws IllegalStateException unless the request has {@link #permits} or a {@link #limit}
     */
    public int availablePermits() {
        if (terms.mode().capacity() == 0) {
            throw new IllegalStateException("availablePermits needs a request with permits or a limit");
        }
        return keys.stream().mapToInt(this::availablePermits).min().orElseThrow();
    }

    DistributedLock asLock(ThreadLock.Side side) {
        return new ThreadLock(client, keys, terms, holding, side);
    }

    /** Adds to what {@link #holding} has named. */
    LockRequest alsoHolding(Collection<? extends Hold> holds) {
        List<String> tokens = new ArrayList<>(holding(holds).holding);
        tokens.addAll(holding);
        return new LockRequest(client, keys, terms, tokens);
    }

    private int availablePermits(String key) {
        LockInfo info = LockInfo.ask(session, key, 0);
        boolean isWeighted = terms.mode().words().contains("PERMITS");
        // Holds of another mode leave no room.
        if (info.mode().equals("exclusive") || (info.isHeld() && isWeighted != (info.permitsInUse() > 0))) {
            return 0;
        }
        return (int) Math.max(0, terms.mode().capacity() - (isWeighted ? info.permitsInUse() : info.holderCount()));
    }

    private LockRequest with(Terms changed) {
        return new LockRequest(client, keys, changed, holding);
    }

    private static long deadline(Duration wait) {
        return Clock.plus(Clock.now(), Math.max(0, NANOSECONDS.convert(wait)));
    }

    private Optional<Hold> toHold(List<Lease> leases, AtomicBoolean isClosed) {
        return leases.isEmpty() ? Optional.empty() : Optional.of(new FreeHold(session, leases, isClosed));
    }

    private Optional<Hold> await(long waitUntil) throws InterruptedException {
        Blocking.checkThread();
        Blocking.checkInterrupt();
        List<String> tokens = client.threadHolds().latestTokens();
        tokens.addAll(holding);
        AtomicBoolean isClosed = new AtomicBoolean();
        Acquisition acquisition = client.start(keys, terms, waitUntil, tokens, new Owner(isClosed));
        return toHold(Client.finish(acquisition, Blocking::await), isClosed);
    }

    @SuppressWarnings("FutureReturnValueIgnored") // The callbacks pass the outcome on.
    private <T> CompletableFuture<T> start(long waitUntil, Function<Optional<Hold>, T> present) {
        AtomicBoolean isClosed = new AtomicBoolean();
        Acquisition acquisition = client.start(keys, terms, waitUntil, holding, new Owner(isClosed));
        CompletableFuture<T> future = new CompletableFuture<>();
        acquisition.result.thenAcceptAsync(
                result -> {
                    if (result.fault() != null) {
                        future.completeExceptionally(Errors.of(result.fault()));
                        return;
                    }
                    Optional<Hold> hold = toHold(result.leases(), isClosed);
                    // A grant can wait for a worker for longer than its lease.
                    if (hold.isPresent() && !hold.get().isValid()) {
                        hold.get().closeAsync();
                        future.completeExceptionally(new LockLostException("The hold ended before it was handed over"));
                    } else if (!future.complete(present.apply(hold))) {
                        acquisition.cancel();
                    }
                },
                session.callbacks());
        future.whenComplete((value, error) -> {
            if (!acquisition.result.isDone()) {
                acquisition.cancel();
            }
        });
        return future;
    }
}
