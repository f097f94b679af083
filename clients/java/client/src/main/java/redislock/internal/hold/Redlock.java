package redislock.internal.hold;

import java.util.List;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import redislock.internal.adapter.Command;
import redislock.internal.adapter.Fault;
import redislock.internal.adapter.Reply;
import redislock.internal.call.Call;
import redislock.internal.call.Node;
import redislock.internal.loop.Clock;
import redislock.internal.loop.Loop;

/** Holds each lock on a majority of independent primaries. A {@link Cohort} keeps one process from splitting a vote. */
final class Redlock implements Servers {
    private static final long SLOW_NODE_MS = 50;

    private final Session session;
    private final List<Node> nodes;

    Redlock(Session session, List<Node> nodes) {
        this.session = session;
        this.nodes = nodes;
    }

    @Override
    public Attempt acquire(Claim claim, Outcome outcome) {
        Rounds rounds = new Rounds(claim, outcome);
        rounds.begin();
        return rounds;
    }

    /** The reply is a majority's shortest lease, or else a majority's refusal, or else a fault. */
    @Override
    public void call(Supplier<Command> commands, long answerBy, BooleanSupplier isWanted, Consumer<Reply> then) {
        Vote vote = new Vote(false, then);
        nodes.forEach(
                node -> node.call(commands, answerBy, () -> !vote.hasMajority && isWanted.getAsBoolean(), vote::count));
    }

    private final class Vote {
        private final long startedAt = Clock.now();
        private final int majority = nodes.size() / 2 + 1;
        private final boolean isForGrant;
        private final Consumer<Reply> then;
        private final Loop.Timer slowNodes = session.loop.new Timer(() -> decide(Reply.NIL));
        private Reply shortest = Reply.NIL;
        private int successes;
        private int refusals;
        private int faults;
        private int mistakes;
        private Fault fault = Fault.TIMEOUT;
        private boolean hasMajority;
        private boolean isDecided;

        Vote(boolean isForGrant, Consumer<Reply> then) {
            this.isForGrant = isForGrant;
            this.then = then;
        }

        void count(Reply reply) {
            if (isDecided) {
                return;
            }
            if (reply.value() instanceof Long) {
                shortest = successes++ == 0 || reply.validUntil() < shortest.validUntil() ? reply : shortest;
            } else if (reply.isNil() || reply.is(Fault.Kind.NOT_HELD)) {
                refusals++;
            } else {
                faults++;
                mistakes += reply.isTransient() ? 0 : 1;
                fault = reply.problem();
            }
            int spare = nodes.size() - majority;
            boolean isComplete = successes + refusals + faults == nodes.size();
            if (successes >= majority || refusals > spare || mistakes > spare) {
                hasMajority = true;
                decide(successes >= majority ? shortest : reply);
            } else if (isForGrant && successes + refusals >= majority) {
                // Losing a split vote is harmless, so a node that is frozen is not waited for.
                long now = Clock.now();
                slowNodes.set(isComplete ? now : Clock.plusMillis(now + (now - startedAt), SLOW_NODE_MS));
            } else if (isComplete) {
                decide(Reply.of(new Fault(Fault.Kind.UNANSWERED, "No majority: " + fault.text(), fault.cause())));
            }
        }

        private void decide(Reply reply) {
            isDecided = true;
            slowNodes.clear();
            then.accept(reply);
        }
    }

    /** Asks all the nodes, again and again, until a majority grants the lock. */
    private final class Rounds implements Attempt {
        private final Claim claim;
        private final Outcome outcome;
        private final Loop.Timer next = session.loop.new Timer(this::begin);
        /** Each round has its own token, which a late CANCEL of an earlier one cannot reach. */
        private @Nullable Claim round;

        private List<Call> calls = List.of();
        private @Nullable Fault lastFault;
        private int rounds;
        private int lateGrants;

        Rounds(Claim claim, Outcome outcome) {
            this.claim = claim;
            this.outcome = outcome;
        }

        @Override
        public void abandon() {
            next.clear();
            if (round != null) {
                // An ACQUIRE that has not been written must not follow the CANCEL.
                calls.forEach(call -> call.abandon(() -> {}));
                session.cancel(round, () -> {});
                round = null;
            }
        }

        @Override
        public @Nullable Fault fault() {
            return lastFault;
        }

        void begin() {
            Claim current = claim.withToken(session.newToken());
            round = current;
            Vote vote = new Vote(true, reply -> {
                if (current.equals(round)) {
                    settle(current, reply);
                }
            });
            long answerBy = Math.min(claim.answerBy(), session.commandDeadline());
            calls = nodes.stream()
                    .map(node -> node.call(current::acquire, answerBy, () -> false, vote::count))
                    .toList();
        }

        private void settle(Claim current, Reply reply) {
            Fault fault = reply.fault();
            if (reply.value() != null) {
                Validity validity = new Validity(reply.validUntil());
                if (validity.isValid()) {
                    round = null;
                    outcome.accept(new Lease(session, current, 0, validity), null);
                    return;
                }
                fault = Validity.tooShort(lateGrants++);
            }
            abandon();
            lastFault = fault;
            // The pause is random, so that rivals do not split the vote for ever.
            long retryAt = Clock.retryTime(Math.min(++rounds + 1, fault == null ? 4 : 8));
            if (fault == null
                    ? Clock.now() >= claim.waitUntil()
                    : !fault.isTransient() || retryAt >= claim.answerBy()) {
                outcome.accept(null, fault);
            } else {
                next.set(fault == null ? Math.min(retryAt, claim.waitUntil()) : retryAt);
            }
        }
    }
}
