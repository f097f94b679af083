package redislock;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** One token's hold on one key: renews it, notices its loss, and ends it. Only its fields are for other threads. */
final class Grant {
    final Claim claim;
    /** 0 under Redlock. */
    final long fence;

    final Validity validity;
    volatile Terms.Mode mode;

    private final Session session;
    private final Runnable onEnd;
    private final Loop.Alarm renewal;
    private final Loop.Alarm expiry;
    private final List<Consumer<LockLostException>> listeners = new ArrayList<>(0);
    private volatile @Nullable String lossReason;
    private @Nullable Fault renewalFault;
    private @Nullable Thread owner;
    private long handedOverAt = Loop.NEVER;
    private boolean isRenewed = true;
    private volatile boolean isOver;

    Grant(Session session, Claim claim, long fence, Validity validity, Runnable onEnd) {
        this.session = session;
        this.claim = claim;
        this.fence = fence;
        this.validity = validity;
        this.onEnd = onEnd;
        this.mode = claim.terms().mode();
        this.renewal = session.loop.new Alarm(this::renewInBackground);
        this.expiry = session.loop.new Alarm(this::checkExpiry);
        session.grants.add(this);
        expiry.set(Math.max(0, validity.until()));
        planRenewal(Loop.now() - Math.max(0, leaseNanos() - validity.remainingNanos()));
    }

    /** Until now even a fixed lease was renewed, while other keys were waited for. */
    void handOver(@Nullable Thread owner) {
        this.owner = owner;
        handedOverAt = Loop.now();
        isRenewed = claim.terms().isRenewed();
        if (!isRenewed) {
            renewal.clear();
        }
    }

    /** For any thread. */
    LockLostException lossException() {
        String reason = Objects.requireNonNullElse(lossReason, isOver ? "it was released" : "its lease ran out");
        return new LockLostException("The lock " + Text.quote(claim.key()) + " was lost: " + reason);
    }

    void onLost(Consumer<LockLostException> listener) {
        if (!isOver) {
            listeners.add(listener);
        } else if (lossReason != null) {
            session.loop.offload(() -> listener.accept(lossException()));
        }
    }

    void lose(String reason) {
        if (!isOver) {
            lossReason = reason;
            end();
            listeners.forEach(this::onLost);
        }
    }

    void renew(long leaseMs, long answerBy, Consumer<@Nullable RuntimeException> then) {
        ask(renewCall(leaseMs), answerBy, (reply, error) -> then.accept(extend(reply, error)));
    }

    void reenter(int depth, long leaseMs, long answerBy, Consumer<@Nullable RuntimeException> then) {
        Call call = claim.call(Call.Verb.ACQUIRE)
                .add(leaseMs)
                .add("DEPTH")
                .add(depth)
                .addAll(mode.words());
        ask(call, answerBy, (reply, error) -> {
            if (fence != 0 && reply.value() instanceof Long other && other != fence) {
                // ACQUIRE has no FENCE option, and a late copy of the first call can have begun another hold.
                lose("its token has a later hold");
                then.accept(lossException());
                return;
            }
            // Only RENEW says how much a maximum hold has left.
            if (reply.value() instanceof Long && claim.terms().maxHoldMs() == 0) {
                validity.extend(reply.sentAt(), leaseMs);
            }
            then.accept(checkInteger(reply, error));
        });
    }

    void downgrade(Consumer<@Nullable RuntimeException> then) {
        // From now on it may be shared, whatever the reply.
        mode = Terms.Mode.SHARED;
        ask(fenced(claim.call(Call.Verb.DOWNGRADE)), (reply, error) -> then.accept(error));
    }

    void call(List<String> words, BiConsumer<Reply, @Nullable RuntimeException> then) {
        ask(claim.call(Call.Verb.CALL).add(fence).addAll(words), then);
    }

    /** Lowers the depth. A lost hold is released too, since the server may still have it. */
    void release(int depth, long minHoldMs, Consumer<@Nullable RuntimeException> then) {
        Call call = fenced(claim.call(Call.Verb.RELEASE).add("DEPTH").add(depth));
        call.endsHold = depth == 0;
        if (depth == 0 && minHoldMs > 0) {
            call.add("MINHOLD").add(minHoldMs);
        }
        checkExpiry();
        long giveUpAt = Loop.plusMillis(
                Math.max(Loop.now(), validity.until()), claim.terms().ttlMs());
        boolean wasValid = !isOver;
        if (depth == 0) {
            stop();
        }
        Errand.start(session, call, session.commandDeadline(), () -> Loop.now() < giveUpAt, reply -> {
            if (wasValid && isRefusal(reply)) {
                lose(reply.problem().text());
                lossReason = reply.problem().text();
            }
            if (wasValid && depth == 0) {
                observeEnd();
            }
            if (!wasValid || isRefusal(reply)) {
                then.accept(lossException());
            } else if (reply.isTransient()) {
                session.warn("The release of " + Text.quote(claim.key()) + " is not confirmed: "
                        + reply.problem().text());
                then.accept(null);
            } else {
                then.accept(checkInteger(reply, null));
            }
        });
    }

    /** For a hold under which no work has run, or will. */
    void giveBack(Runnable then) {
        if (!isOver) {
            end();
        }
        session.cancel(claim, claim.terms().ttlMs(), then);
    }

    private void ask(Call call, BiConsumer<Reply, @Nullable RuntimeException> then) {
        ask(call, session.commandDeadline(), then);
    }

    private void ask(Call call, long answerBy, BiConsumer<Reply, @Nullable RuntimeException> then) {
        checkExpiry();
        if (isOver) {
            then.accept(Reply.of(Fault.CLOSED), lossException());
            return;
        }
        Errand.start(session, call, answerBy, () -> !isOver && Loop.now() < answerBy, reply -> {
            // A guarded command has errors of its own, and one without an answer may have run.
            boolean isGuarded = call.verb == Call.Verb.CALL;
            if (isGuarded ? reply.is(Fault.Kind.NOT_HELD) : isRefusal(reply)) {
                lose(reply.problem().text());
                then.accept(reply, lossException());
            } else if (!isGuarded && !validity.isValid()) {
                then.accept(reply, lossException());
            } else {
                then.accept(
                        reply, reply.fault() == null ? null : reply.problem().toException());
            }
        });
    }

    private static boolean isRefusal(Reply reply) {
        return reply.is(Fault.Kind.NOT_HELD) || reply.is(Fault.Kind.WRONG_TYPE);
    }

    private static @Nullable RuntimeException checkInteger(Reply reply, @Nullable RuntimeException error) {
        return error != null || reply.value() instanceof Long
                ? error
                : reply.problem().toException();
    }

    private @Nullable RuntimeException extend(Reply reply, @Nullable RuntimeException error) {
        if (reply.value() instanceof Long leftMs) {
            validity.extend(reply.sentAt(), leftMs);
        }
        return checkInteger(reply, error);
    }

    private Call fenced(Call call) {
        return fence == 0 ? call : call.add("FENCE").add(fence);
    }

    private Call renewCall(long leaseMs) {
        return fenced(claim.call(Call.Verb.RENEW).add(leaseMs));
    }

    private long leaseNanos() {
        return MILLISECONDS.toNanos(claim.terms().ttlMs());
    }

    private void planRenewal(long from) {
        if (isRenewed && !isOver) {
            renewal.set(Loop.plus(Math.max(0, from), leaseNanos() / 3));
        }
    }

    private void renewInBackground() {
        if (owner != null && !owner.isAlive()) {
            session.warn("The thread " + Text.quote(owner.getName()) + " ended without unlocking "
                    + Text.quote(claim.key()));
            return;
        }
        long startedAt = Loop.now();
        // A slow answer still counts. It is given up just before the lease ends, so that the loss can name the fault.
        long answerBy = Loop.plus(startedAt, Math.max(leaseNanos() / 3, validity.remainingNanos() / 10 * 9));
        ask(renewCall(claim.terms().ttlMs()), answerBy, (reply, error) -> {
            renewalFault = extend(reply, error) == null ? null : reply.problem();
            planRenewal(startedAt);
        });
    }

    private void checkExpiry() {
        if (isOver) {
            return;
        }
        if (validity.isValid()) {
            expiry.set(Math.max(0, validity.until()));
        } else {
            lose("its lease ran out" + (renewalFault == null ? "" : " (" + renewalFault.text() + ")"));
        }
    }

    private void end() {
        stop();
        observeEnd();
    }

    private void stop() {
        if (!isOver) {
            isOver = true;
            validity.end();
            renewal.clear();
            expiry.clear();
            session.grants.remove(this);
            onEnd.run();
        }
    }

    private void observeEnd() {
        if (handedOverAt != Loop.NEVER) {
            long held = Loop.now() - handedOverAt;
            boolean wasLost = lossReason != null;
            session.observe(observer -> observer.holdEnded(claim.key(), wasLost, Duration.ofNanos(held)));
        }
    }
}
