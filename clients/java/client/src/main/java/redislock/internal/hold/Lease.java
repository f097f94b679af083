package redislock.internal.hold;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import redislock.internal.adapter.Command;
import redislock.internal.adapter.Fault;
import redislock.internal.adapter.Reply;
import redislock.internal.loop.Clock;
import redislock.internal.loop.Loop;

/**
 * One owner's hold on one key: renews it, notices its loss, and ends it. Its fields and the methods that return a value are
 * for any thread, and the others for steps of the loop.
 */
public final class Lease {
    /** Those who wait in this process for the lease to end. */
    interface Successors {
        boolean wantHold(Terms terms);

        /** Is given the lease that continues the hold, if they wanted it. */
        void onEnd(@Nullable Lease next);
    }

    /** 0 under Redlock. */
    public final long fence;

    public final Validity validity;

    final Claim claim;

    @Nullable
    Successors successors;

    private final Session session;
    private final Loop.Timer timer;
    private final List<Consumer<Fault>> listeners = new ArrayList<>(0);
    private volatile Terms.Mode mode;
    private volatile @Nullable String lossReason;
    private volatile boolean isOver;
    private @Nullable Fault renewalFault;
    private @Nullable Owner owner;
    private long handedOverAt;
    private long renewAt;
    private boolean isRenewed = true;
    private boolean isRenewing;
    /** The guarded calls that could still run. */
    private int openCalls;

    Lease(Session session, Claim claim, long fence, Validity validity) {
        this.session = session;
        this.claim = claim;
        this.fence = fence;
        this.validity = validity;
        this.mode = claim.terms().mode();
        this.timer = session.loop.new Timer(this::onTimer);
        this.renewAt = Clock.plus(Clock.now(), Math.max(0, validity.remainingNanos() - leaseNanos() / 3 * 2));
        session.add(this);
        setTimer();
    }

    public String key() {
        return claim.key();
    }

    public String token() {
        return claim.token();
    }

    public Terms terms() {
        return claim.terms();
    }

    public Terms.Mode mode() {
        return mode;
    }

    public Fault loss() {
        String reason = Objects.requireNonNullElse(lossReason, isOver ? "it was released" : "its lease ran out");
        return new Fault(Fault.Kind.LOST, "The lock " + Text.quote(key()) + " was lost: " + reason);
    }

    public void onLost(Consumer<Fault> listener) {
        if (!isOver) {
            listeners.add(listener);
        } else if (lossReason != null) {
            session.listeners.execute(() -> listener.accept(loss()));
        }
    }

    public void lose(String reason) {
        if (!isOver) {
            lossReason = reason;
            stop(null);
            listeners.forEach(this::onLost);
            reportEnd();
        }
    }

    public void renew(long leaseMs, long answerBy, Consumer<Reply> then) {
        ask(() -> claim.renew(leaseMs, fence), answerBy, reply -> then.accept(extend(reply)));
    }

    /** Asks whether the server still has the hold. So short a renewal lengthens nothing. */
    public void verify(long answerBy, Consumer<Reply> then) {
        renew(1, answerBy, then);
    }

    public void reenter(int depth, long leaseMs, long answerBy, Consumer<Reply> then) {
        ask(() -> claim.acquire(leaseMs, depth, mode), answerBy, reply -> {
            if (fence != 0 && reply.value() instanceof Long other && other != fence) {
                // ACQUIRE has no FENCE option, and a late copy of the first call can have begun another hold.
                lose("its token has a later hold");
                session.cancel(claim, () -> {});
                then.accept(Reply.of(loss()));
            } else {
                then.accept(extend(reply));
            }
        });
    }

    public void downgrade(Consumer<Reply> then) {
        // From now on it may be shared, whatever the reply.
        mode = Terms.Mode.SHARED;
        ask(() -> Claim.fenced(claim.command(Command.Verb.DOWNGRADE), fence), session.commandDeadline(), then);
    }

    public void call(List<String> words, Consumer<Reply> then) {
        if (!isLive()) {
            then.accept(Reply.of(loss()));
            return;
        }
        openCalls++;
        long answerBy = session.commandDeadline();
        session.servers.call(
                () -> claim.command(Command.Verb.CALL).add(fence).addAll(words),
                answerBy,
                () -> !isOver && Clock.now() < answerBy,
                reply -> {
                    openCalls -= reply.isTransient() ? 0 : 1;
                    // WRONGTYPE can be the guarded command's own error.
                    if (reply.is(Fault.Kind.NOT_HELD)) {
                        lose(reply.problem().text());
                        then.accept(Reply.of(loss()));
                    } else {
                        then.accept(reply);
                    }
                });
    }

    /** Lowers the depth. A lost hold is released too, since the server may still have it. */
    public void release(int depth, long minHoldMs, Consumer<Reply> then) {
        boolean wasValid = isLive();
        boolean isLast = depth == 0;
        long giveUpAt = Clock.inMillis(terms().ttlMs() + validity.remainingNanos() / 1_000_000);
        if (isLast && minHoldMs == 0 && wasValid && canPass()) {
            stop(new Lease(session, claim, fence, new Validity(validity.until())));
            reportEnd();
            then.accept(Reply.NIL);
            return;
        }
        Supplier<Command> commands = () -> {
            Command command = claim.command(Command.Verb.RELEASE).add("DEPTH").add(depth);
            command.endsHold = isLast;
            return Claim.fenced(isLast && minHoldMs > 0 ? command.add("MINHOLD").add(minHoldMs) : command, fence);
        };
        session.servers.call(commands, session.commandDeadline(), () -> Clock.now() < giveUpAt, reply -> {
            if (wasValid && isRefusal(reply)) {
                lose(reply.problem().text());
                lossReason = reply.problem().text();
            }
            if (wasValid && isLast) {
                reportEnd();
            }
            if (!wasValid || isRefusal(reply)) {
                then.accept(Reply.of(loss()));
            } else if (reply.isTransient() || reply.is(Fault.Kind.CLOSED)) {
                String text = "The release of " + Text.quote(key()) + " is not confirmed: "
                        + reply.problem().text();
                session.warn(text);
                // The work was protected. But a minimum hold is a promise about the time after it.
                then.accept(isLast && minHoldMs > 0 ? Reply.of(new Fault(Fault.Kind.UNANSWERED, text)) : Reply.NIL);
            } else {
                then.accept(requireInteger(reply));
            }
        });
        if (isLast) {
            stop(null);
        }
    }

    /** Until now even a fixed lease was renewed, while other keys were waited for. */
    void handOver(Owner owner) {
        this.owner = owner;
        handedOverAt = Clock.now();
        isRenewed = terms().isRenewed();
        if (!isRenewed && !isOver) {
            setTimer();
        }
    }

    /** For a hold under which no work has run, or will. */
    void giveBack(Runnable then) {
        session.cancel(claim, then);
        if (!isOver) {
            stop(null);
            reportEnd();
        }
    }

    /** A connection has broken, so the server may be another, or may have restarted. */
    void recheck() {
        if (isRenewing || isOver) {
            return;
        }
        renewAt = Clock.now();
        if (isRenewed) {
            onTimer();
        } else {
            isRenewing = true;
            verify(Math.max(0, validity.until()), reply -> isRenewing = false);
        }
    }

    /**
     * A guarded call of this owner must not run in the next one's turn. Nor is a lease passed on that is due for renewal,
     * or is being renewed: the next one would not hear of a loss that the renewal finds.
     */
    private boolean canPass() {
        return successors != null
                && mode.isExclusive()
                && openCalls == 0
                && !isRenewing
                && validity.remainingNanos() > leaseNanos() / 3 * 2
                && successors.wantHold(terms());
    }

    private void ask(Supplier<Command> commands, long answerBy, Consumer<Reply> then) {
        if (!isLive()) {
            then.accept(Reply.of(loss()));
            return;
        }
        session.servers.call(commands, answerBy, () -> !isOver && Clock.now() < answerBy, reply -> {
            if (isRefusal(reply)) {
                lose(reply.problem().text());
            }
            then.accept(isLive() ? reply : Reply.of(loss()));
        });
    }

    private static boolean isRefusal(Reply reply) {
        return reply.is(Fault.Kind.NOT_HELD) || reply.is(Fault.Kind.WRONG_TYPE);
    }

    private static Reply requireInteger(Reply reply) {
        return reply.value() instanceof Long ? reply : Reply.of(reply.problem());
    }

    private Reply extend(Reply reply) {
        if (reply.value() instanceof Long) {
            validity.extend(reply.validUntil());
        }
        return requireInteger(reply);
    }

    private long leaseNanos() {
        return MILLISECONDS.toNanos(terms().ttlMs());
    }

    private void setTimer() {
        timer.set(Math.min(Math.max(0, validity.until()), isRenewed && !isRenewing ? renewAt : Clock.NEVER));
    }

    private void onTimer() {
        if (isLive() && isRenewed && !isRenewing && Clock.now() >= renewAt) {
            Optional<String> abandoned = owner == null ? Optional.empty() : owner.whyGone();
            if (abandoned.isPresent()) {
                isRenewed = false;
                session.warn("The lock " + Text.quote(key()) + " is no longer renewed: " + abandoned.get());
            } else {
                renewInBackground();
            }
        }
        if (!isOver) {
            setTimer();
        }
    }

    private void renewInBackground() {
        isRenewing = true;
        long startedAt = Clock.now();
        // A slow answer still counts. It is given up just before the lease ends, so that the loss can name the fault.
        long answerBy = Clock.plus(startedAt, Math.max(leaseNanos() / 3, validity.remainingNanos() / 10 * 9));
        renew(terms().ttlMs(), answerBy, reply -> {
            isRenewing = false;
            renewalFault = reply.fault();
            renewAt = Clock.plus(startedAt, leaseNanos() / 3);
            if (!isOver) {
                setTimer();
            }
        });
    }

    /** Ends the lease if its time is up. */
    private boolean isLive() {
        if (!isOver && !validity.isValid()) {
            lose("its lease ran out" + (renewalFault == null ? "" : " (" + renewalFault.text() + ")"));
        }
        return !isOver;
    }

    private void stop(@Nullable Lease next) {
        if (!isOver) {
            isOver = true;
            validity.end();
            timer.clear();
            session.remove(this);
            if (successors != null) {
                successors.onEnd(next);
            }
        }
    }

    private void reportEnd() {
        if (owner == null) {
            return;
        }
        boolean wasLost = lossReason != null;
        if (wasLost) {
            session.warn(loss().text());
        }
        Settings.HoldObserver observer = session.settings.observer();
        if (observer != null) {
            long held = Clock.now() - handedOverAt;
            session.reporter.execute(() -> observer.holdEnded(key(), wasLost, held));
        }
    }
}
