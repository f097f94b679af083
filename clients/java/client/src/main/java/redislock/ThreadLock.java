package redislock;

import static java.util.concurrent.TimeUnit.SECONDS;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** A lock object. It has no state: that is in each thread's {@link ThreadHolds}. */
final class ThreadLock implements DistributedLock {
    record Pair(DistributedLock readLock, DistributedLock writeLock) implements DistributedReadWriteLock {}

    private final Session session;
    private final ThreadLocal<ThreadHolds> holds;
    private final List<String> keys;
    private final Terms terms;
    private final List<String> holding;
    /** The modes of LOCK.INFO in which it counts as locked. */
    private final Set<String> lockedModes;

    ThreadLock(
            Session session,
            ThreadLocal<ThreadHolds> holds,
            List<String> keys,
            Terms terms,
            List<String> holding,
            Set<String> lockedModes) {
        this.session = session;
        this.holds = holds;
        this.keys = keys;
        this.terms = terms;
        this.holding = holding;
        this.lockedModes = lockedModes;
    }

    @Override
    public String getName() {
        return String.join(",", keys);
    }

    @Override
    public void lock() {
        lock(-1, SECONDS);
    }

    @Override
    public void lock(long leaseTime, TimeUnit unit) {
        enter(withLease(leaseTime, unit), Loop.NEVER, Blocking::join);
    }

    @Override
    public void lockInterruptibly() throws InterruptedException {
        Blocking.checkInterrupt();
        enter(terms, Loop.NEVER, Blocking::await);
    }

    @Override
    public boolean tryLock() {
        return enter(terms, 0, Blocking::join);
    }

    @Override
    public boolean tryLock(long time, TimeUnit unit) throws InterruptedException {
        return tryLock(time, -1, unit);
    }

    @Override
    public boolean tryLock(long waitTime, long leaseTime, TimeUnit unit) throws InterruptedException {
        Blocking.checkInterrupt();
        return enter(withLease(leaseTime, unit), Math.max(0, unit.toNanos(waitTime)), Blocking::await);
    }

    @Override
    public void unlock() {
        Blocking.checkThread();
        Blocking.join(leave(held().all));
    }

    @Override
    public Condition newCondition() {
        throw new UnsupportedOperationException("A distributed lock has no conditions");
    }

    @Override
    public boolean isLocked() {
        session.servers.requireOnePrimary("isLocked");
        return keys.stream().anyMatch(key -> lockedModes.contains(modeOf(key)));
    }

    @Override
    public boolean isHeldByCurrentThread() {
        return getHoldCount() > 0;
    }

    @Override
    public int getHoldCount() {
        List<ThreadHolds.Entry> entries = entries();
        if (entries.stream().allMatch(entry -> entry.grant.validity.isValid())) {
            return entries.stream()
                    .mapToInt(entry -> entry.count(terms.mode()))
                    .min()
                    .orElse(0);
        }
        for (ThreadHolds.Entry entry : entries) {
            entry.isDisowned = true;
            if (entry.count(terms.mode()) == entry.depth()) {
                // The caller will not unlock, so the other keys must not be renewed for ever.
                session.loop.execute(() -> entry.grant.lose("another of its keys was lost"));
            }
        }
        return 0;
    }

    @Override
    public boolean forceUnlock() {
        session.servers.requireOnePrimary("forceUnlock");
        boolean wasHeld = false;
        for (String key : keys) {
            // Asking first refuses a key that holds data.
            if (!modeOf(key).equals("free")) {
                wasHeld |= Objects.equals(
                        Blocking.join(session.query(new Call(Call.Verb.DEL, key)))
                                .value(),
                        1L);
            }
            ThreadHolds.Entry own = holds.get().get(key);
            if (own != null) {
                own.isDisowned = true;
                own.grant.validity.end();
                session.loop.execute(() -> own.grant.lose("it was forced open"));
            }
        }
        return wasHeld;
    }

    @Override
    public long fence() {
        return held().fence();
    }

    @Override
    public long fence(String key) {
        return held().fence(key);
    }

    @Override
    public boolean isValid() {
        return !entries().isEmpty() && held().isValid();
    }

    @Override
    public Duration remaining() {
        return entries().isEmpty() ? Duration.ZERO : held().remaining();
    }

    @Override
    public void renew(Duration lease) {
        held().renew(lease);
    }

    @Override
    public void onLost(Consumer<? super LockLostException> listener) {
        held().onLost(listener);
    }

    @Override
    public @Nullable Object call(String command, String target, String... arguments) {
        return held().call(command, target, arguments);
    }

    @Override
    public String toString() {
        return "DistributedLock" + keys;
    }

    private Terms withLease(long leaseTime, TimeUnit unit) {
        return leaseTime == -1
                ? terms
                : terms.withLease(
                        Settings.positiveMillis("The lease", Duration.ofNanos(unit.toNanos(leaseTime))), false);
    }

    /** Re-enters the keys that the thread has, and acquires the others. */
    private <E extends Exception> boolean enter(Terms asked, long waitNanos, Blocking.Wait<E> wait) throws E {
        Blocking.checkThread();
        long waitUntil = Loop.plus(Loop.now(), waitNanos);
        ThreadHolds own = holds.get();
        List<Grant> had = new ArrayList<>(0);
        List<String> missing = new ArrayList<>(keys.size());
        for (String key : keys) {
            ThreadHolds.Entry entry = own.get(key);
            if (entry != null && entry.isForgettable()) {
                own.remove(key);
                session.loop.execute(() -> entry.grant.release(0, 0, error -> {}));
                missing.add(key);
            } else if (entry == null) {
                missing.add(key);
            } else if (canEnter(entry.grant.mode)) {
                had.add(entry.grant);
            } else if (waitNanos == 0) {
                return false;
            } else {
                throw new DeadlockException(
                        "This thread holds " + Text.quote(key) + " in another mode, and would wait for itself");
            }
        }
        if (!had.isEmpty()) {
            wait.on(reenter(had, asked, waitUntil));
            had.forEach(grant -> entry(grant).add(terms.mode(), 1));
        }
        List<Grant> granted = List.of();
        try {
            if (!missing.isEmpty()) {
                List<String> tokens = own.tokens();
                tokens.addAll(holding);
                Thread thread = Thread.currentThread();
                granted = new Acquisition(session, List.copyOf(missing), asked, waitUntil, tokens, thread).run(wait);
            }
        } finally {
            if (granted.size() < missing.size()) {
                // The server's depth is set anew by the next call on the hold.
                had.forEach(grant -> entry(grant).add(terms.mode(), -1));
            }
        }
        granted.forEach(own::add);
        return granted.size() == missing.size();
    }

    private boolean canEnter(Terms.Mode held) {
        return held.equals(terms.mode()) || (held.isExclusive() && terms.mode().equals(Terms.Mode.SHARED));
    }

    private CompletableFuture<Boolean> reenter(List<Grant> grants, Terms asked, long waitUntil) {
        Map<Grant, Integer> depths = new HashMap<>();
        grants.forEach(grant -> depths.put(grant, entry(grant).depth() + 1));
        long answerBy = session.settings.timeoutAfter(waitUntil);
        return new Grants(session, grants)
                .forEach((grant, then) ->
                        grant.reenter(Objects.requireNonNull(depths.get(grant)), asked.ttlMs(), answerBy, then));
    }

    private CompletableFuture<Boolean> leave(List<Grant> grants) {
        Map<Grant, Integer> depths = new HashMap<>();
        Set<Grant> onlyRead = new HashSet<>();
        for (Grant grant : grants) {
            ThreadHolds.Entry entry = entry(grant);
            entry.add(terms.mode(), -1);
            depths.put(grant, entry.depth());
            if (entry.depth() == 0) {
                holds.get().remove(grant.claim.key());
            } else if (grant.mode.isExclusive() && entry.count(Terms.Mode.EXCLUSIVE) == 0) {
                onlyRead.add(grant);
            }
        }
        return new Grants(session, grants).forEach((grant, then) -> {
            if (onlyRead.contains(grant)) {
                // If this fails the hold stays exclusive, which is safe, and the release reports a loss.
                grant.downgrade(error -> {});
            }
            grant.release(
                    Objects.requireNonNull(depths.get(grant)),
                    grant.claim.terms().minHoldMs(),
                    then);
        });
    }

    private ThreadHolds.Entry entry(Grant grant) {
        return Objects.requireNonNull(holds.get().get(grant.claim.key()));
    }

    /** One for each key, or none unless the thread has entered them all in this mode. */
    private List<ThreadHolds.Entry> entries() {
        List<ThreadHolds.Entry> entries = new ArrayList<>(keys.size());
        for (String key : keys) {
            ThreadHolds.Entry entry = holds.get().get(key);
            if (entry == null || entry.count(terms.mode()) == 0) {
                return List.of();
            }
            entries.add(entry);
        }
        return entries;
    }

    private Grants held() {
        List<ThreadHolds.Entry> entries = entries();
        if (entries.isEmpty()) {
            throw new IllegalMonitorStateException("This thread does not hold the lock " + Text.quote(getName()));
        }
        return new Grants(session, entries.stream().map(entry -> entry.grant).toList());
    }

    private String modeOf(String key) {
        Blocking.checkThread();
        Reply reply = Blocking.join(
                session.query(new Call(Call.Verb.INFO, key).add("COUNT").add(0)));
        if (reply.value() instanceof List<?> info) {
            return String.valueOf(info.get(info.indexOf("mode") + 1));
        }
        throw reply.problem().toException();
    }
}
