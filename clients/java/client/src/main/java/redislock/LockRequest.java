package redislock;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;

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
    private final Session session;
    private final ThreadLocal<ThreadHolds> threadHolds;
    private final List<String> keys;
    private final Terms terms;
    private final List<String> holding;

    LockRequest(
            Session session,
            ThreadLocal<ThreadHolds> threadHolds,
            List<String> keys,
            Terms terms,
            List<String> holding) {
        this.session = session;
        this.threadHolds = threadHolds;
        this.keys = keys;
        this.terms = terms;
        this.holding = holding;
    }

    /** As a reader, beside other readers. */
    public LockRequest shared() {
        session.servers.requireOnePrimary("shared hold");
        return with(terms.withMode(Terms.Mode.SHARED));
    }

    /** As a weighted semaphore: takes {@code weight} units, once that brings those in use to at most {@code of}. */
    public LockRequest permits(int weight, int of) {
        session.servers.requireOnePrimary("permits");
        if (weight < 1 || weight > of) {
            throw new IllegalArgumentException("Permits need 1 <= weight <= of, but are " + weight + " of " + of);
        }
        return with(terms.withMode(new Terms.Mode(List.of("PERMITS", "" + weight, "OF", "" + of))));
    }

    /** As one of at most so many holders, who all name the same limit: the module's {@code SHARED LIMIT}. */
    public LockRequest limit(int holders) {
        session.servers.requireOnePrimary("limit");
        if (holders < 1) {
            throw new IllegalArgumentException("The limit must be positive, but is " + holders);
        }
        return with(terms.withMode(new Terms.Mode(List.of("SHARED", "LIMIT", "" + holders))));
    }

    /** With a lease of this length, renewed every third of it. */
    public LockRequest lease(Duration lease) {
        return with(terms.withLease(Settings.positiveMillis("The lease", lease), true));
    }

    /** With a lease that is not renewed. */
    public LockRequest fixedLease(Duration lease) {
        return with(terms.withLease(Settings.positiveMillis("The lease", lease), false));
    }

    /** A release leaves the lock closed until this long after the grant. */
    public LockRequest minHold(Duration minHold) {
        return with(terms.withHoldTimes(Settings.positiveMillis("The minimum hold", minHold), terms.maxHoldMs()));
    }

    /** The hold is lost this long after the grant, however it is renewed. */
    public LockRequest maxHold(Duration maxHold) {
        session.servers.requireOnePrimary("maximum hold");
        return with(terms.withHoldTimes(terms.minHoldMs(), Settings.positiveMillis("The maximum hold", maxHold)));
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
            own.all.forEach(grant -> tokens.add(grant.claim.token()));
        }
        return new LockRequest(session, threadHolds, keys, terms, List.copyOf(tokens));
    }

    /** Waits without limit. */
    public Hold acquire() throws InterruptedException {
        return await(Loop.NEVER).orElseThrow();
    }

    /** Waits this long, and is empty if a lock stayed busy. Zero or less tries once. */
    public Optional<Hold> tryAcquire(Duration wait) throws InterruptedException {
        return await(deadline(wait));
    }

    /**
     * As {@link #acquire}, without blocking. The future completes on a thread of the library's, where it is safe to block.
     * To give up, cancel or complete this future itself, as {@code orTimeout} does: one derived from it does not pass that on.
     */
    public CompletableFuture<Hold> acquireAsync() {
        return start(Loop.NEVER, Optional::orElseThrow);
    }

    /** As {@link #tryAcquire}, on the terms of {@link #acquireAsync}. */
    public CompletableFuture<Optional<Hold>> tryAcquireAsync(Duration wait) {
        return start(deadline(wait), hold -> hold);
    }

    /** These keys and terms as a lock that a thread owns, and can re-enter. */
    public DistributedLock asLock() {
        return asLock(Set.of("exclusive", "shared"));
    }

    DistributedLock asLock(Set<String> lockedModes) {
        return new ThreadLock(session, threadHolds, keys, terms, holding, lockedModes);
    }

    private LockRequest with(Terms changed) {
        return new LockRequest(session, threadHolds, keys, changed, holding);
    }

    private static long deadline(Duration wait) {
        return Loop.plus(Loop.now(), Math.max(0, NANOSECONDS.convert(wait)));
    }

    private Optional<Hold> toHold(List<Grant> grants) {
        return grants.isEmpty() ? Optional.empty() : Optional.of(new FreeHold(session, grants));
    }

    private Optional<Hold> await(long waitUntil) throws InterruptedException {
        Blocking.checkThread();
        Blocking.checkInterrupt();
        List<String> tokens = threadHolds.get().tokens();
        tokens.addAll(holding);
        return toHold(new Acquisition(session, keys, terms, waitUntil, tokens, null).run(Blocking::await));
    }

    @SuppressWarnings("FutureReturnValueIgnored") // The callbacks pass the outcome on.
    private <T> CompletableFuture<T> start(long waitUntil, Function<Optional<Hold>, T> present) {
        Acquisition acquisition = new Acquisition(session, keys, terms, waitUntil, holding, null).start();
        CompletableFuture<T> result = new CompletableFuture<>();
        acquisition.result.whenCompleteAsync(
                (grants, error) -> {
                    if (error != null) {
                        result.completeExceptionally(error);
                    } else if (!result.complete(present.apply(toHold(grants)))) {
                        acquisition.cancel();
                    }
                },
                session.loop::offload);
        result.whenComplete((value, error) -> {
            if (!acquisition.result.isDone()) {
                acquisition.cancel();
            }
        });
        return result;
    }
}
