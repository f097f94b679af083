package redislock.internal.hold;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import redislock.internal.adapter.Command;
import redislock.internal.adapter.Fault;
import redislock.internal.adapter.Reply;
import redislock.internal.call.Call;
import redislock.internal.call.Node;
import redislock.internal.loop.Clock;

/** Takes one lock on one primary, normally with one ACQUIRE. */
final class Waiter implements Servers.Attempt {
    private final Session session;
    private final Node node;
    private final Claim claim;
    private final Servers.Outcome outcome;
    private Call call;
    private int copies;
    private int lateGrants;
    private boolean mayHold;
    private boolean isOver;

    Waiter(Session session, Node node, Claim claim, Servers.Outcome outcome) {
        this.session = session;
        this.node = node;
        this.claim = claim;
        this.outcome = outcome;
        this.call = send(this::acquire, this::onAnswer);
    }

    @Override
    public void abandon() {
        if (!isOver) {
            isOver = true;
            call.abandon(() -> session.cancel(claim, () -> {}));
            if (mayHold) {
                session.cancel(claim, () -> {});
            }
        }
    }

    @Override
    public @Nullable Fault fault() {
        return call.lastFault();
    }

    private Call send(Supplier<Command> commands, Consumer<Reply> then) {
        return node.call(commands, claim.answerBy(), () -> Clock.now() < claim.answerBy(), then);
    }

    private Command acquire() {
        Command command = claim.acquire();
        if (copies++ == 0) {
            command.leaseMs = claim.terms().ttlMs();
        }
        long now = Clock.now();
        if (now < claim.waitUntil()) {
            long leftMs = NANOSECONDS.toMillis(claim.waitUntil() - now) + 1;
            command.add("BLOCK").add(leftMs > Integer.MAX_VALUE ? 0 : leftMs);
            claim.holding().forEach(token -> command.add("HOLDING").add(token));
        }
        return command;
    }

    private void onAnswer(Reply reply) {
        if (reply.value() instanceof Long fence) {
            mayHold = true;
            if (isFresh(reply)) {
                grant(fence, reply);
            } else {
                call = send(() -> claim.renew(claim.terms().ttlMs(), fence), renewal -> grant(fence, renewal));
            }
        } else if (reply.isNil() && Clock.plusMillis(Clock.now(), 2) < claim.waitUntil()) {
            // Someone has cancelled the place, or the server's clock has jumped.
            call = send(this::acquire, this::onAnswer);
        } else {
            fail(reply.isNil() ? null : reply.problem());
        }
    }

    /** Whether enough of the lease is left for the work to start on. */
    private boolean isFresh(Reply reply) {
        long lease = MILLISECONDS.toNanos(claim.terms().ttlMs());
        return reply.validUntil() - Clock.now() > lease - lease / (claim.terms().isRenewed() ? 3 : 20);
    }

    private void grant(long fence, Reply reply) {
        Validity validity = new Validity(reply.validUntil());
        if (reply.value() instanceof Long && validity.isValid()) {
            isOver = true;
            outcome.accept(new Lease(session, claim, fence, validity), null);
            return;
        }
        boolean isLate = reply.value() instanceof Long || reply.is(Fault.Kind.NOT_HELD);
        Fault fault = isLate ? Validity.tooShort(lateGrants++) : reply.problem();
        if (isLate && fault.isTransient()) {
            call = send(this::acquire, this::onAnswer);
        } else {
            fail(fault);
        }
    }

    private void fail(@Nullable Fault fault) {
        abandon();
        outcome.accept(null, fault);
    }
}
