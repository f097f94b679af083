package redislock;

import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** Holds each lock on a majority of independent primaries. */
final class Redlock implements Servers {
    private static final long STRAGGLER_MS = 50;

    private final Loop loop;
    private final List<Node> nodes;
    /** By key. Only the first votes, and it stays first while it holds, so one process never splits a vote. */
    private final Map<String, Set<Candidate>> lines = new HashMap<>();

    Redlock(Loop loop, List<Node> nodes) {
        this.loop = loop;
        this.nodes = nodes;
    }

    @Override
    public Attempt acquire(Session session, Claim claim, Outcome outcome) {
        Candidate candidate = new Candidate(session, claim, outcome);
        Set<Candidate> line = lines.computeIfAbsent(claim.key(), key -> new LinkedHashSet<>());
        line.add(candidate);
        if (line.size() == 1) {
            candidate.stand();
        } else {
            candidate.limit.set(claim.waitUntil());
        }
        return candidate;
    }

    /** The reply is the least number of a majority, or else a majority's refusal, or else a fault. */
    @Override
    public void send(Call call, Consumer<Reply> then) {
        poll(call, new Vote(false, then));
    }

    private void poll(Call call, Vote vote) {
        nodes.forEach(node -> node.send(call, false, vote::count));
    }

    @Override
    public void primaries(BiConsumer<List<Node>, @Nullable Fault> then) {
        then.accept(nodes, null);
    }

    @Override
    public void requireOnePrimary(String feature) {
        throw new UnsupportedOperationException("Redlock has no " + feature);
    }

    @Override
    public void close() {
        nodes.forEach(Node::close);
    }

    private final class Vote {
        private final long sentAt = Loop.now();
        private final int majority = nodes.size() / 2 + 1;
        private final boolean isElection;
        private final Consumer<Reply> then;
        private final Loop.Alarm stragglers = loop.new Alarm(() -> decide(new Reply(null, null, sentAt)));
        private long least = Long.MAX_VALUE;
        private int ayes;
        private int noes;
        private int faults;
        private int mistakes;
        private Fault fault = Fault.TIMEOUT;
        private boolean isDecided;

        Vote(boolean isElection, Consumer<Reply> then) {
            this.isElection = isElection;
            this.then = then;
        }

        void count(Reply reply) {
            if (isDecided) {
                return;
            }
            if (reply.value() instanceof Long number) {
                ayes++;
                least = Math.min(least, number);
            } else if (reply.isNil() || reply.is(Fault.Kind.NOT_HELD)) {
                noes++;
            } else {
                faults++;
                mistakes += reply.isTransient() ? 0 : 1;
                fault = reply.problem();
            }
            int spare = nodes.size() - majority;
            boolean isComplete = ayes + noes + faults == nodes.size();
            if (ayes >= majority) {
                decide(new Reply(least, null, sentAt));
            } else if (noes > spare || mistakes > spare) {
                decide(reply);
            } else if (isElection && ayes + noes >= majority) {
                // Losing a split vote is harmless, so a node that is frozen is not waited for.
                long now = Loop.now();
                stragglers.set(isComplete ? now : Loop.plusMillis(now + (now - sentAt), STRAGGLER_MS));
            } else if (isComplete) {
                decide(Reply.of(new Fault(Fault.Kind.UNANSWERED, "No majority: " + fault.text(), fault.cause())));
            }
        }

        private void decide(Reply reply) {
            isDecided = true;
            stragglers.clear();
            then.accept(reply);
        }
    }

    private final class Candidate implements Attempt {
        private final Session session;
        private final Claim claim;
        private final Outcome outcome;
        private final Loop.Alarm next = loop.new Alarm(this::stand);
        private final Loop.Alarm limit = loop.new Alarm(this::timeOut);
        /** The vote under way. Each has its own token, which a late CANCEL of an earlier one cannot reach. */
        private @Nullable Claim ballot;

        private @Nullable Fault lastFault;
        private int rounds;
        private int lateGrants;
        private boolean isOver;

        Candidate(Session session, Claim claim, Outcome outcome) {
            this.session = session;
            this.claim = claim;
            this.outcome = outcome;
        }

        @Override
        public void abandon() {
            if (!isOver) {
                finish();
                withdraw();
                leaveLine();
            }
        }

        void stand() {
            Claim current = new Claim(
                    claim.key(), session.newToken(), claim.terms(), List.of(), claim.waitUntil(), claim.answerBy());
            ballot = current;
            lastFault = lastFault == null ? Fault.TIMEOUT : lastFault;
            limit.set(claim.answerBy());
            poll(current.acquire(), new Vote(true, reply -> {
                if (!isOver) {
                    settle(current, reply);
                }
            }));
        }

        private void settle(Claim current, Reply reply) {
            Fault fault = reply.fault();
            if (reply.value() != null) {
                Validity validity = new Validity(reply.sentAt(), claim.terms().ttlMs());
                if (validity.isValid()) {
                    finish();
                    // A later step, so that the release is sent before the next candidate's vote.
                    outcome.accept(new Grant(session, current, 0, validity, () -> loop.execute(this::leaveLine)), null);
                    return;
                }
                fault = Validity.tooShort(lateGrants++);
            }
            withdraw();
            lastFault = fault;
            if (fault == null ? Loop.now() >= claim.waitUntil() : !fault.isTransient()) {
                timeOut();
            } else {
                // The pause is random, so that rivals do not split the vote for ever.
                long time = Loop.retryTime(Math.min(++rounds + 1, fault == null ? 4 : 8));
                next.set(fault == null ? Math.min(time, claim.waitUntil()) : time);
            }
        }

        private void timeOut() {
            Candidate first =
                    Objects.requireNonNull(lines.get(claim.key())).iterator().next();
            // Behind a candidate that finds no majority, the lock is not known to be busy.
            Fault fault = first == this || !Fault.TIMEOUT.equals(first.lastFault) ? first.lastFault : null;
            abandon();
            outcome.accept(null, fault);
        }

        private void finish() {
            isOver = true;
            lastFault = null;
            next.clear();
            limit.clear();
        }

        /** Each node takes its calls in order, so this cannot overtake the vote. */
        private void withdraw() {
            if (ballot != null) {
                session.cancel(ballot, claim.terms().ttlMs(), () -> {});
                ballot = null;
            }
        }

        private void leaveLine() {
            Set<Candidate> line = Objects.requireNonNull(lines.get(claim.key()));
            boolean wasFirst = line.iterator().next() == this;
            line.remove(this);
            if (line.isEmpty()) {
                lines.remove(claim.key());
            } else if (wasFirst) {
                line.iterator().next().stand();
            }
        }
    }
}
