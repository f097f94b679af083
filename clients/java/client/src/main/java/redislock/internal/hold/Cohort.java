package redislock.internal.hold;

import java.util.LinkedHashSet;
import java.util.Set;
import org.jspecify.annotations.Nullable;
import redislock.internal.adapter.Fault;
import redislock.internal.loop.Loop;

/**
 * This process's queue for one key. Only its first member asks the servers, and only while no member holds the lock. A holder
 * passes the hold straight to the next member, as often in a row as its terms allow.
 */
final class Cohort implements Lease.Successors {
    private final Loop loop;
    private final Servers servers;
    private final Runnable onEmpty;
    private final Set<Member> queue = new LinkedHashSet<>();
    private boolean isHeld;
    private int passes;

    Cohort(Loop loop, Servers servers, Runnable onEmpty) {
        this.loop = loop;
        this.servers = servers;
        this.onEmpty = onEmpty;
    }

    Servers.Attempt join(Claim claim, Servers.Outcome outcome) {
        Member member = new Member(claim, outcome);
        queue.add(member);
        member.limit.set(claim.waitUntil());
        advance();
        return member;
    }

    @Override
    public boolean wantHold(Terms terms) {
        return passes < terms.passes()
                && !queue.isEmpty()
                && first().claim.terms().equals(terms);
    }

    @Override
    public void onEnd(@Nullable Lease next) {
        isHeld = false;
        if (next == null) {
            passes = 0;
            advance();
        } else {
            passes++;
            first().finish(next, null);
        }
    }

    private Member first() {
        return queue.iterator().next();
    }

    private void advance() {
        if (!isHeld && queue.isEmpty()) {
            onEmpty.run();
        } else if (!isHeld) {
            first().ask();
        }
    }

    private final class Member implements Servers.Attempt {
        private final Claim claim;
        private final Servers.Outcome outcome;
        /** Behind a member that cannot reach the servers, the lock is not known to be busy. */
        private final Loop.Timer limit = loop.new Timer(() -> finish(null, first().fault()));

        private Servers.@Nullable Attempt attempt;

        Member(Claim claim, Servers.Outcome outcome) {
            this.claim = claim;
            this.outcome = outcome;
        }

        @Override
        public void abandon() {
            if (attempt != null) {
                attempt.abandon();
            }
            leave();
        }

        @Override
        public @Nullable Fault fault() {
            return attempt == null ? null : attempt.fault();
        }

        void ask() {
            if (attempt == null) {
                limit.clear();
                attempt = servers.acquire(claim, this::finish);
            }
        }

        void finish(@Nullable Lease lease, @Nullable Fault fault) {
            if (lease != null) {
                isHeld = true;
                lease.successors = Cohort.this;
            }
            leave();
            outcome.accept(lease, fault);
        }

        private void leave() {
            limit.clear();
            if (queue.remove(this)) {
                advance();
            }
        }
    }
}
