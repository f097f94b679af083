package redislock;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import org.jspecify.annotations.Nullable;

/** Takes one lock on one primary, with at most one call under way. */
final class Waiter implements Servers.Attempt {
    /** How long a call blocks, and how often a parked waiter refreshes its place. */
    private static final long ROUND_MS = 2000;

    private static final long MIN_REFRESH_MS = 200;
    private static final long PARKED_PLACE_MS = 3 * ROUND_MS;
    /** Short, since the place of a process that has died holds up the queue. */
    private static final long BLOCKED_PLACE_MS = 1500;

    /** Orders the waiters of a lock. */
    final long number;

    private final Session session;
    private final Router router;
    private final Claim claim;
    private final Servers.Outcome outcome;
    private final Loop.Alarm next;
    private final Loop.Alarm limit;
    private @Nullable WaitingRoom room;
    private Fault lastFault = Fault.TIMEOUT;
    private int failures;
    private int calls;
    private boolean isParked;
    private boolean isCalling;
    private boolean isHinted;
    private boolean mayHaveTrace;
    private boolean isOver;

    Waiter(Session session, Router router, Claim claim, long number, Servers.Outcome outcome) {
        this.session = session;
        this.router = router;
        this.claim = claim;
        this.number = number;
        this.outcome = outcome;
        this.next = session.loop.new Alarm(this::wake);
        this.limit = session.loop.new Alarm(() -> fail(lastFault));
    }

    String key() {
        return claim.key();
    }

    void start() {
        limit.set(claim.answerBy());
        Node node = router.guess(key());
        if (node == null || !mayWait() || !node.room.blockAtOnce(this)) {
            ask();
        }
    }

    @Override
    public void abandon() {
        if (finish()) {
            withdraw(() -> {});
        }
    }

    /** Its turn may have come. */
    void hint() {
        if (isParked) {
            ask();
        } else {
            isHinted = true;
        }
    }

    void block(WaitingRoom lender, Link lane) {
        isParked = false;
        long leftMs = NANOSECONDS.toMillis(claim.waitUntil() - Loop.now()) + 1;
        Call call = keepingPlace(BLOCKED_PLACE_MS).block(Math.max(1, Math.min(ROUND_MS, leftMs)));
        beginCall();
        lane.send(call, reply -> {
            if (endCall(reply)) {
                if (reply.isNil()) {
                    // If the lane goes to another lock, the place needs NOTIFY and a longer life at once.
                    stay(lender, Loop.now());
                } else {
                    settle(reply);
                }
            }
            if (reply.is(Fault.Kind.DEMOTED)) {
                lane.end(reply.problem().text());
            }
            lender.giveBack(key(), lane, reply.value() != null);
        });
    }

    private boolean mayWait() {
        return Loop.now() < claim.waitUntil();
    }

    private void wake() {
        if (isParked && !mayWait()) {
            giveUp();
        } else {
            ask();
        }
    }

    private void ask() {
        unpark();
        Node expected = mayWait() ? router.guess(key()) : null;
        Call call = claim.acquire();
        if (expected != null) {
            listenIn(expected.room);
            call = keepingPlace(PARKED_PLACE_MS).add("NOTIFY").add(expected.room.subscription.name);
        }
        beginCall();
        router.send(call, (reply, node) -> {
            if (!endCall(reply)) {
                return;
            }
            if (!reply.isNil()) {
                settle(reply);
            } else if (node != null && node == expected && !isHinted) {
                long refreshMs = Math.max(
                        MIN_REFRESH_MS, Math.min(ROUND_MS, claim.terms().ttlMs() / 2));
                stay(node.room, Loop.plusMillis(Loop.now(), refreshMs));
            } else if (mayWait()) {
                // Without a node, the slot is on its way to another.
                next.set(Loop.plusMillis(Loop.now(), node == null ? MIN_REFRESH_MS : 0));
            } else {
                giveUp();
            }
        });
    }

    private Call keepingPlace(long millis) {
        mayHaveTrace = true;
        Call call = claim.acquire().add("KEEPPLACE").add(millis);
        claim.holding().forEach(token -> call.add("HOLDING").add(token));
        return call;
    }

    private void stay(WaitingRoom where, long refreshAt) {
        if (!mayWait()) {
            giveUp();
            return;
        }
        failures = 0;
        lastFault = Fault.TIMEOUT;
        isParked = true;
        listenIn(where);
        next.set(Math.min(refreshAt, claim.waitUntil()));
        where.park(this);
    }

    private void beginCall() {
        next.clear();
        isCalling = true;
        isHinted = false;
        calls++;
    }

    /** Returns whether the wait goes on. */
    private boolean endCall(Reply reply) {
        isCalling = false;
        mayHaveTrace |= !reply.isNil() && !reply.is(Fault.Kind.UNSENT);
        if (isOver) {
            // The first CANCEL may have overtaken this call.
            withdraw(() -> {});
            session.endChore();
        }
        return !isOver;
    }

    private void settle(Reply reply) {
        if (!(reply.value() instanceof Long fence)) {
            retryOrFail(reply.problem());
            return;
        }
        Terms terms = claim.terms();
        long age = NANOSECONDS.toMillis(Loop.now() - reply.sentAt());
        // A lease counts from the call, which may have blocked for long. A maximum may count from an earlier call.
        boolean isFresh = age <= terms.ttlMs() / (terms.isRenewed() ? 3 : 20) && (terms.maxHoldMs() == 0 || calls == 1);
        if (isFresh) {
            grant(fence, reply.sentAt(), terms.ttlMs());
            return;
        }
        beginCall();
        router.send(claim.call(Call.Verb.RENEW).add(terms.ttlMs()).add("FENCE").add(fence), (renewal, node) -> {
            if (!endCall(renewal)) {
                return;
            }
            if (renewal.value() instanceof Long leftMs) {
                grant(fence, renewal.sentAt(), leftMs);
            } else {
                retryOrFail(renewal.is(Fault.Kind.NOT_HELD) ? Validity.tooShort(failures) : renewal.problem());
            }
        });
    }

    private void grant(long fence, long sentAt, long leaseMs) {
        Validity validity = new Validity(sentAt, leaseMs);
        if (!validity.isValid()) {
            retryOrFail(Validity.tooShort(failures));
        } else if (finish()) {
            outcome.accept(new Grant(session, claim, fence, validity, () -> {}), null);
        }
    }

    private void retryOrFail(Fault fault) {
        if (fault.isTransient()) {
            lastFault = fault;
            next.set(Loop.retryTime(++failures));
        } else {
            fail(fault);
        }
    }

    private void fail(Fault fault) {
        abandon();
        outcome.accept(null, fault);
    }

    /** Reports only when the place is gone, so that it is not in the way of the caller's next try. */
    private void giveUp() {
        if (finish()) {
            withdraw(() -> outcome.accept(null, null));
        }
    }

    private boolean finish() {
        if (isOver) {
            return false;
        }
        isOver = true;
        unpark();
        listenIn(null);
        next.clear();
        limit.clear();
        if (isCalling) {
            session.beginChore();
        }
        return true;
    }

    private void withdraw(Runnable then) {
        if (mayHaveTrace) {
            session.cancel(claim, Math.max(claim.terms().ttlMs(), PARKED_PLACE_MS), then);
        } else {
            then.run();
        }
    }

    private void unpark() {
        if (isParked && room != null) {
            room.unpark(this);
        }
        isParked = false;
    }

    private void listenIn(@Nullable WaitingRoom where) {
        if (room != where) {
            if (room != null) {
                room.subscription.listeners.remove(claim.token());
            }
            if (where != null) {
                where.subscription.listeners.put(claim.token(), this);
            }
            room = where;
        }
    }
}
