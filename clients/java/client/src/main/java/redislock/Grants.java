package redislock;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.cluster.SlotHash;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** The grants that work runs under, for any thread to use. */
class Grants implements Guard {
    final Session session;
    final List<Grant> all;

    Grants(Session session, List<Grant> all) {
        this.session = session;
        this.all = all;
    }

    @Override
    public long fence() {
        if (all.size() > 1) {
            throw new IllegalStateException("Each of several keys has its own fence: use fence(key)");
        }
        return fence(all.get(0).claim.key());
    }

    @Override
    public long fence(String key) {
        session.servers.requireOnePrimary("fence");
        return all.stream()
                .filter(grant -> grant.claim.key().equals(key))
                .findFirst()
                .orElseThrow(() -> new IllegalArgumentException(Text.quote(key) + " is not one of the keys"))
                .fence;
    }

    @Override
    public boolean isValid() {
        return all.stream().allMatch(grant -> grant.validity.isValid());
    }

    @Override
    public Duration remaining() {
        return Duration.ofNanos(all.stream()
                .mapToLong(grant -> grant.validity.remainingNanos())
                .min()
                .orElse(0));
    }

    @Override
    public void renew(Duration lease) {
        long leaseMs = Settings.positiveMillis("The lease", lease);
        Blocking.checkThread();
        Blocking.join(forEach((grant, then) -> grant.renew(leaseMs, session.commandDeadline(), then)));
    }

    @Override
    public void onLost(Consumer<? super LockLostException> listener) {
        Objects.requireNonNull(listener, "listener");
        AtomicBoolean isTold = new AtomicBoolean();
        session.loop.execute(() -> all.forEach(grant -> grant.onLost(loss -> {
            if (!isTold.getAndSet(true)) {
                listener.accept(loss);
            }
        })));
    }

    @Override
    public @Nullable Object call(String command, String target, String... arguments) {
        session.servers.requireOnePrimary("guarded call");
        Blocking.checkThread();
        List<String> words = new ArrayList<>(List.of(command, target));
        words.addAll(List.of(arguments));
        Grant guard = all.stream()
                .filter(grant -> slot(grant.claim.key()) == slot(target))
                .findFirst()
                .orElse(all.get(0));
        if (!guard.mode.isExclusive()) {
            throw new IllegalStateException("A guarded call needs an exclusive hold");
        }
        for (Grant grant : all) {
            if (!grant.validity.isValid()) {
                throw grant.lossException();
            }
        }
        CompletableFuture<Reply> result = new CompletableFuture<>();
        session.loop.execute(() -> guard.call(words, (reply, error) -> {
            if (error == null) {
                result.complete(reply);
            } else {
                result.completeExceptionally(error);
            }
        }));
        return Blocking.join(result).value();
    }

    /** Runs a step on every grant at once. When all are done, it fails with the first error, if there is one. */
    final CompletableFuture<Boolean> forEach(BiConsumer<Grant, Consumer<@Nullable RuntimeException>> step) {
        CompletableFuture<Boolean> result = new CompletableFuture<>();
        session.loop.execute(() -> {
            List<RuntimeException> errors = new ArrayList<>(0);
            Runnable countDown = Session.afterAll(all.size(), () -> {
                if (errors.isEmpty()) {
                    result.complete(true);
                } else {
                    result.completeExceptionally(errors.get(0));
                }
            });
            all.forEach(grant -> step.accept(grant, error -> {
                if (error != null) {
                    errors.add(error instanceof LockLostException ? 0 : errors.size(), error);
                }
                countDown.run();
            }));
        });
        return result;
    }

    private static int slot(String key) {
        return SlotHash.getSlot(key.getBytes(UTF_8));
    }
}
