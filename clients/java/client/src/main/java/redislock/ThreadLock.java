package redislock;

import static java.util.concurrent.TimeUnit.SECONDS;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import redislock.internal.adapter.Command;
import redislock.internal.adapter.Fault;
import redislock.internal.hold.Acquisition;
import redislock.internal.hold.Lease;
import redislock.internal.hold.Session;
import redislock.internal.hold.Terms;
import redislock.internal.hold.Text;
import redislock.internal.loop.Clock;

/** A lock object. It has no state: that is in each thread's {@link ThreadHolds}. */
final class ThreadLock implements DistributedLock {
    record Pair(DistributedLock readLock, DistributedLock writeLock) implements DistributedReadWriteLock {}

    /** The holds that {@link #isLocked} and {@link #forceUnlock} concern. */
    enum Side {
        BOTH,
        READ,
        WRITE;

        boolean covers(LockInfo info) {
            return this == BOTH ? info.isHeld() : info.mode().equals(this == READ ? "shared" : "exclusive");
        }
    }

    private final Client client;
    private final Session session;
    private final List<String> keys;
    private final Terms terms;
    private final List<String> holding;
    private final Side side;

    ThreadLock(Client client, List<String> keys, Terms terms, List<String> holding, Side side) {
        this.client = client;
        this.session = client.session;
        this.keys = keys;
        this.terms = terms;
        this.holding = holding;
        this.side = side;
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
        enter(withLease(leaseTime, unit), Clock.NEVER, Blocking::join);
    }

    @Override
    public void lockInterruptibly() throws InterruptedException {
        Blocking.checkInterrupt();
        enter(terms, Clock.NEVER, Blocking::await);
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
        List<ThreadHolds.Entry> entries = heldEntries(keys);
        ThreadHolds.Group.leave(keys, entries);
        CompletableFuture<Optional<Fault>> left = leave(entries);
        entries.forEach(this::loseIfNoUnlockWillCome);
        Blocking.succeed(left);
    }

    @Override
    public Condition newCondition() {
        throw new UnsupportedOperationException("A distributed lock has no conditions");
    }

    @Override
    public boolean isLocked() {
        session.requireOnePrimary("isLocked");
        return keys.stream().anyMatch(key -> side.covers(LockInfo.ask(session, key, 0)) || isReadByWriter(key));
    }

    @Override
    public boolean isHeldByCurrentThread() {
        return getHoldCount() > 0;
    }

    @Override
    public int getHoldCount() {
        List<ThreadHolds.Entry> entries = entries(keys);
        if (entries.stream().allMatch(ThreadHolds.Entry::isValid)) {
            return entries.stream()
                    .mapToInt(entry -> entry.count(terms.mode()))
                    .min()
                    .orElse(0);
        }
        entries.stream().filter(entry -> !entry.isValid()).forEach(entry -> entry.isDisowned = true);
        ThreadHolds.Group.disown(keys, entries).forEach(this::loseIfNoUnlockWillCome);
        return 0;
    }

    @Override
    public boolean forceUnlock() {
        session.requireOnePrimary("forceUnlock");
        boolean wasHeld = false;
        for (String key : keys) {
            // Asking first refuses a key that holds data.
            LockInfo info = LockInfo.ask(session, key, side == Side.BOTH ? 0 : LockInfo.MAX_HOLDERS);
            if (side.covers(info)) {
                wasHeld |= forceOpen(key, info);
            }
            ThreadHolds.Entry own = client.threadHolds().get(key);
            if (own != null && (side.covers(info) || !info.isHeld())) {
                own.isDisowned = true;
                own.lease.validity.end();
                session.loop.execute(() -> own.lease.lose("it was forced open"));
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
        return leasesOf(heldEntries(List.of(keys.get(Keys.indexOf(key, keys))))).fence();
    }

    @Override
    public List<String> tokens() {
        return held().tokens();
    }

    @Override
    public boolean isValid() {
        return !entries(keys).isEmpty() && held().isValid();
    }

    @Override
    public Duration remaining() {
        return entries(keys).isEmpty() ? Duration.ZERO : held().remaining();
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
                : terms.withPasses(0)
                        .withLease(
                                Durations.positiveMillis("The lease", Duration.ofNanos(unit.toNanos(leaseTime))),
                                false);
    }

    private boolean isReadByWriter(String key) {
        Lease writer = side == Side.READ ? client.readingWriters.get(key) : null;
        return writer != null && writer.validity.isValid();
    }

    /** One side's holds are cancelled by name, since DEL could end a hold of the other side that has begun since. */
    private boolean forceOpen(String key, LockInfo info) {
        if (side == Side.BOTH) {
            return Objects.equals(
                    LockInfo.query(session, () -> session.settings.command(Command.Verb.DEL, key))
                            .value(),
                    1L);
        }
        for (String token : info.tokens()) {
            LockInfo.query(
                    session,
                    () -> session.settings.command(Command.Verb.CANCEL, key).add(token));
        }
        return !info.tokens().isEmpty();
    }

    /** Re-enters the keys that the thread has, and acquires the others. A hold that turns out lost is among the others. */
    private <E extends Exception> boolean enter(Terms asked, long waitNanos, Blocking.Wait<E> wait) throws E {
        Blocking.checkThread();
        long waitUntil = Clock.plus(Clock.now(), waitNanos);
        ThreadHolds own = client.threadHolds();
        own.sweep();
        while (true) {
            List<ThreadHolds.Entry> had = own.live(keys);
            if (!had.isEmpty()) {
                Optional<Fault> fault = wait.on(reenter(had, asked, session.settings.timeoutAfter(waitUntil)));
                if (fault.isPresent() && fault.get().kind() != Fault.Kind.LOST) {
                    throw Errors.of(fault.get());
                }
                // One can also be lost after its own answer, while another's is awaited.
                if (fault.isPresent() || !had.stream().allMatch(ThreadHolds.Entry::isValid)) {
                    continue;
                }
            }
            for (ThreadHolds.Entry entry : had) {
                if (!canEnter(entry.lease.mode())) {
                    if (waitNanos == 0) {
                        return false;
                    }
                    throw new DeadlockException("This thread holds " + Text.quote(entry.lease.key())
                            + " in another mode, and would wait for itself");
                }
            }
            if (had.size() < keys.size()) {
                Acquisition acquisition = acquireRest(own, had, asked, waitUntil);
                List<Lease> granted = Client.finish(acquisition, wait);
                if (granted.isEmpty()) {
                    // The server's depth is set anew by the next call on each hold.
                    return false;
                }
                if (!had.stream().allMatch(ThreadHolds.Entry::isValid)) {
                    // It was lost during the wait. No work has run, so it is waited for in its order with the others.
                    acquisition.cancel();
                    continue;
                }
                granted.forEach(own::add);
            }
            had.forEach(entry -> count(entry, 1));
            if (keys.size() > 1) {
                ThreadHolds.Group.enter(keys, entries(keys));
            }
            return true;
        }
    }

    private Acquisition acquireRest(ThreadHolds own, List<ThreadHolds.Entry> had, Terms asked, long waitUntil) {
        Set<ThreadHolds.Entry> kept = Set.copyOf(had);
        List<String> missing = new ArrayList<>(keys.size());
        for (String key : keys) {
            ThreadHolds.Entry entry = own.get(key);
            if (entry == null || entry.isDropped) {
                missing.add(key);
            } else if (!kept.contains(entry)) {
                missing.add(key);
                entry.isDropped = true;
                // The server may still have the lost hold, which would be in the way.
                client.readingWriters.remove(key, entry.lease);
                session.loop.execute(
                        () -> entry.lease.release(0, entry.lease.terms().minHoldMs(), reply -> {}));
            }
        }
        List<String> tokens = own.latestTokens();
        tokens.addAll(holding);
        return client.start(List.copyOf(missing), asked, waitUntil, tokens, own.owner);
    }

    private boolean canEnter(Terms.Mode held) {
        return held.equals(terms.mode()) || (held.isExclusive() && terms.mode().equals(Terms.Mode.SHARED));
    }

    /** A hold in another mode is only verified: it is in the way unless it has been lost. */
    private CompletableFuture<Optional<Fault>> reenter(List<ThreadHolds.Entry> entries, Terms asked, long answerBy) {
        Map<Lease, Integer> depths = new HashMap<>();
        entries.forEach(entry -> depths.put(entry.lease, entry.depth() + 1));
        return leasesOf(entries).forEach((lease, then) -> {
            if (canEnter(lease.mode())) {
                lease.reenter(Objects.requireNonNull(depths.get(lease)), asked.ttlMs(), answerBy, then);
            } else {
                lease.verify(answerBy, then);
            }
        });
    }

    private CompletableFuture<Optional<Fault>> leave(List<ThreadHolds.Entry> entries) {
        Map<Lease, Integer> depths = new HashMap<>();
        Set<Lease> onlyRead = new HashSet<>();
        for (ThreadHolds.Entry entry : entries) {
            count(entry, -1);
            depths.put(entry.lease, entry.depth());
            if (entry.depth() == 0) {
                client.threadHolds().remove(entry);
            } else if (entry.lease.mode().isExclusive() && entry.count(Terms.Mode.EXCLUSIVE) == 0) {
                onlyRead.add(entry.lease);
            }
        }
        return leasesOf(entries).forEach((lease, then) -> {
            if (onlyRead.contains(lease)) {
                // If this fails the hold stays exclusive, which is safe, and the release reports a loss.
                lease.downgrade(reply -> {});
            }
            lease.release(
                    Objects.requireNonNull(depths.get(lease)), lease.terms().minHoldMs(), then);
        });
    }

    /** Otherwise it would be renewed for as long as the thread lives. */
    private void loseIfNoUnlockWillCome(ThreadHolds.Entry entry) {
        if (entry.hasOnlyDisownedLevels()) {
            entry.isDisowned = true;
            session.loop.execute(() -> entry.lease.lose("another of its keys was lost"));
        }
    }

    private void count(ThreadHolds.Entry entry, int change) {
        entry.add(terms.mode(), change);
        if (entry.count(Terms.Mode.EXCLUSIVE) > 0 && entry.count(Terms.Mode.SHARED) > 0) {
            client.readingWriters.put(entry.lease.key(), entry.lease);
        } else {
            client.readingWriters.remove(entry.lease.key(), entry.lease);
        }
    }

    /** One for each key, or none unless the thread has entered them all in this mode. */
    private List<ThreadHolds.Entry> entries(List<String> wanted) {
        ThreadHolds own = client.threadHolds();
        List<ThreadHolds.Entry> entries = new ArrayList<>(wanted.size());
        for (String key : wanted) {
            ThreadHolds.Entry entry = own.enteredAs(key, terms.mode());
            if (entry == null) {
                return List.of();
            }
            entries.add(entry);
        }
        return entries;
    }

    private List<ThreadHolds.Entry> heldEntries(List<String> wanted) {
        List<ThreadHolds.Entry> entries = entries(wanted);
        if (entries.isEmpty()) {
            throw new IllegalMonitorStateException("This thread does not hold the lock " + Text.quote(getName()));
        }
        return entries;
    }

    private Leases held() {
        return leasesOf(heldEntries(keys));
    }

    private Leases leasesOf(List<ThreadHolds.Entry> entries) {
        return new Leases(session, entries.stream().map(entry -> entry.lease).toList());
    }
}
