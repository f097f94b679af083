package redislock.internal.hold;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;
import redislock.internal.adapter.Command;
import redislock.internal.adapter.Fault;
import redislock.internal.loop.Clock;

/**
 * Takes all of some locks, or none. It first tries them all at once. From the first that is busy it goes on one by one,
 * in order, holding only earlier keys: so two acquisitions never wait for each other.
 */
public final class Acquisition {
    /** How many tokens the server takes after HOLDING. */
    public static final int MAX_HOLDING = 64;

    /** With no leases and no fault, a lock was busy. */
    public record Result(List<Lease> leases, @Nullable Fault fault) {}

    public final CompletableFuture<Result> result = new CompletableFuture<>();

    private final Session session;
    private final List<String> keys;
    private final Terms terms;
    private final List<String> holding;
    private final Owner owner;
    private final long waitUntil;
    private final List<Servers.Attempt> attempts = new ArrayList<>();
    private final List<Lease> leases = new ArrayList<>();
    private boolean isOver;

    public Acquisition(
            Session session, List<String> keys, Terms terms, long waitUntil, List<String> holding, Owner owner) {
        this.session = session;
        this.keys = keys;
        this.terms = terms;
        this.waitUntil = waitUntil;
        this.holding = holding;
        this.owner = owner;
    }

    /** For any thread. */
    public void start() {
        session.loop.execute(() -> {
            if (session.isClosed()) {
                fail(Fault.CLOSED);
            } else if (!isOver) {
                session.acquisitions.add(this);
                if (terms.minHoldMs() > 0) {
                    checkMinHold();
                } else {
                    begin();
                }
            }
        });
    }

    /** For any thread. It gives back the locks even if they have been granted. */
    public void cancel() {
        session.loop.execute(() -> {
            fail(new Fault(Fault.Kind.CANCELLED, "The wait was cancelled"));
            giveBack(() -> {});
        });
    }

    void fail(Fault fault) {
        if (finish()) {
            giveBack(() -> {});
            result.complete(new Result(List.of(), fault));
        }
    }

    /** The server's limit would otherwise show only after the work. A release by a token that holds nothing shows it now. */
    private void checkMinHold() {
        String token = session.newToken();
        long answerBy = session.settings.timeoutAfter(waitUntil);
        session.servers.call(
                () -> session.settings
                        .command(Command.Verb.RELEASE, keys.get(0))
                        .add(token)
                        .add("MINHOLD")
                        .add(terms.minHoldMs()),
                answerBy,
                () -> !isOver && Clock.now() < answerBy,
                reply -> {
                    if (!reply.is(Fault.Kind.NOT_HELD)) {
                        fail(reply.problem());
                    } else if (!isOver) {
                        begin();
                    }
                });
    }

    private void begin() {
        if (keys.size() == 1) {
            takeNext();
        } else {
            tryAll();
        }
    }

    private void tryAll() {
        Map<String, Lease> granted = new HashMap<>();
        List<Fault> faults = new ArrayList<>();
        Runnable countDown = Session.afterAll(keys.size(), () -> keepLeading(granted, faults));
        long answerBy = Math.min(session.commandDeadline(), session.settings.timeoutAfter(waitUntil));
        for (String key : keys) {
            attempt(key, List.of(), 0, answerBy, (lease, fault) -> {
                if (lease != null) {
                    granted.put(key, lease);
                } else if (fault != null) {
                    faults.add(fault);
                }
                countDown.run();
            });
        }
    }

    private void keepLeading(Map<String, Lease> granted, List<Fault> faults) {
        attempts.clear();
        boolean mayWait = Clock.now() < waitUntil;
        Optional<Fault> fatal = faults.stream()
                .filter(fault -> !mayWait || !fault.isTransient())
                .findFirst();
        if (fatal.isPresent()) {
            fail(fatal.get());
        } else if (granted.size() < keys.size() && !mayWait) {
            giveUp();
        } else {
            leases.clear();
            keys.stream().takeWhile(granted::containsKey).forEach(key -> leases.add(granted.remove(key)));
            granted.values().forEach(later -> later.giveBack(() -> {}));
            if (leases.size() == keys.size()) {
                succeed();
            } else {
                takeNext();
            }
        }
    }

    private void takeNext() {
        List<String> tokens = new ArrayList<>(holding);
        leases.subList(Math.max(0, leases.size() - MAX_HOLDING), leases.size())
                .forEach(lease -> tokens.add(lease.token()));
        List<String> latest = tokens.subList(Math.max(0, tokens.size() - MAX_HOLDING), tokens.size());
        attempt(
                keys.get(leases.size()),
                latest,
                waitUntil,
                session.settings.timeoutAfter(waitUntil),
                (lease, fault) -> {
                    attempts.clear();
                    if (fault != null) {
                        fail(fault);
                    } else if (lease == null) {
                        giveUp();
                    } else if (leases.size() < keys.size()) {
                        takeNext();
                    } else if (terms.isRenewed() || keys.size() == 1) {
                        succeed();
                    } else {
                        startFixedLeases();
                    }
                });
    }

    private void attempt(String key, List<String> tokens, long until, long answerBy, Servers.Outcome outcome) {
        Claim claim = new Claim(session.settings, key, session.newToken(), terms, tokens, until, answerBy);
        attempts.add(session.acquire(claim, (lease, fault) -> {
            if (lease != null) {
                leases.add(lease);
            }
            outcome.accept(lease, fault);
        }));
    }

    /** The earlier keys have used up part of theirs. */
    private void startFixedLeases() {
        long answerBy = Math.min(session.commandDeadline(), session.settings.timeoutAfter(waitUntil));
        Runnable countDown = Session.afterAll(leases.size(), this::succeed);
        List.copyOf(leases).forEach(lease -> lease.renew(terms.ttlMs(), answerBy, reply -> countDown.run()));
    }

    private void succeed() {
        if (isOver) {
            return;
        }
        if (keys.size() > 1 && !leases.stream().allMatch(lease -> lease.validity.isValid())) {
            // An earlier key was lost during the wait. No work has run, so it can start again.
            if (Clock.now() < waitUntil) {
                giveBack(() -> {});
                takeNext();
            } else {
                giveUp();
            }
        } else if (finish()) {
            leases.forEach(lease -> lease.handOver(owner));
            result.complete(new Result(List.copyOf(leases), null));
        }
    }

    private void giveUp() {
        if (finish()) {
            giveBack(() -> result.complete(new Result(List.of(), null)));
        }
    }

    private boolean finish() {
        if (isOver) {
            return false;
        }
        isOver = true;
        session.acquisitions.remove(this);
        attempts.forEach(Servers.Attempt::abandon);
        return true;
    }

    private void giveBack(Runnable then) {
        List<Lease> taken = List.copyOf(leases);
        leases.clear();
        Runnable countDown = Session.afterAll(taken.size(), then);
        taken.forEach(lease -> lease.giveBack(countDown));
    }
}
