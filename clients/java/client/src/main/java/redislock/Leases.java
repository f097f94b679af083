package redislock;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.cluster.SlotHash;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import redislock.internal.adapter.Fault;
import redislock.internal.adapter.Reply;
import redislock.internal.hold.Lease;
import redislock.internal.hold.Session;

/** The leases that work runs under, for any thread to use. */
class Leases implements Guard {
    final Session session;
    final List<Lease> all;
    private volatile @Nullable List<String> keys;

    Leases(Session session, List<Lease> all) {
        this.session = session;
        this.all = all;
    }

    @Override
    public long fence() {
        if (all.size() > 1) {
            throw new IllegalStateException("Each of several keys has its own fence: use fence(key)");
        }
        return fence(all.get(0).key());
    }

    @Override
    public long fence(String key) {
        session.requireOnePrimary("fence");
        return all.get(Keys.indexOf(key, keys())).fence;
    }

    @Override
    public List<String> tokens() {
        return all.stream().map(lease -> lease.token()).toList();
    }

    /** Made on first use, since most holds never need it. */
    public List<String> keys() {
        if (keys == null) {
            keys = all.stream().map(lease -> lease.key()).toList();
        }
        return keys;
    }

    @Override
    public boolean isValid() {
        return all.stream().allMatch(lease -> lease.validity.isValid());
    }

    @Override
    public Duration remaining() {
        return Duration.ofNanos(all.stream()
                .mapToLong(lease -> lease.validity.remainingNanos())
                .min()
                .orElse(0));
    }

    @Override
    public void renew(Duration lease) {
        long leaseMs = Durations.positiveMillis("The lease", lease);
        Blocking.checkThread();
        Blocking.succeed(forEach((each, then) -> each.renew(leaseMs, session.commandDeadline(), then)));
    }

    @Override
    public void onLost(Consumer<? super LockLostException> listener) {
        Objects.requireNonNull(listener, "listener");
        AtomicBoolean isTold = new AtomicBoolean();
        session.loop.execute(() -> all.forEach(lease -> lease.onLost(loss -> {
            if (!isTold.getAndSet(true)) {
                listener.accept(new LockLostException(loss.text()));
            }
        })));
    }

    @Override
    public @Nullable Object call(String command, String target, String... arguments) {
        session.requireOnePrimary("guarded call");
        Blocking.checkThread();
        List<String> words = new ArrayList<>(List.of(command, target));
        words.addAll(List.of(arguments));
        Lease guard = all.stream()
                .filter(lease -> slot(session.settings.keyPrefix() + lease.key()) == slot(target))
                .findFirst()
                .orElse(all.get(0));
        if (!guard.mode().isExclusive()) {
            throw new IllegalStateException("A guarded call needs an exclusive hold");
        }
        for (Lease lease : all) {
            if (!lease.validity.isValid()) {
                throw Errors.of(lease.loss());
            }
        }
        Reply reply = Blocking.join(session.<Reply>inStep(then -> guard.call(words, then)));
        if (reply.fault() != null) {
            throw Errors.of(reply.problem());
        }
        return reply.value();
    }

    /** Runs a step on every lease at once. When all are done, it gives a loss if there was one, or else the first fault. */
    final CompletableFuture<Optional<Fault>> forEach(BiConsumer<Lease, Consumer<Reply>> step) {
        return session.inStep(then -> {
            List<Fault> faults = new ArrayList<>(0);
            Runnable countDown = Session.afterAll(
                    all.size(), () -> then.accept(faults.isEmpty() ? Optional.empty() : Optional.of(faults.get(0))));
            all.forEach(lease -> step.accept(lease, reply -> {
                if (reply.fault() != null) {
                    faults.add(reply.is(Fault.Kind.LOST) ? 0 : faults.size(), reply.problem());
                }
                countDown.run();
            }));
        });
    }

    private static int slot(String key) {
        return SlotHash.getSlot(key.getBytes(UTF_8));
    }
}
