package redislock;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * Takes all of some locks, or none. It first tries them all at once. From the first that is busy it goes on one by one,
 * in order, holding only earlier keys: so two acquisitions never wait for each other.
 */
final class Acquisition {
    private static final int MAX_HOLDING = 64;

    /** No grants mean that a lock was busy. */
    final CompletableFuture<List<Grant>> result = new CompletableFuture<>();

    private final Session session;
    private final List<String> keys;
    private final Terms terms;
    private final List<String> holding;
    private final @Nullable Thread owner;
    private final long startedAt = Loop.now();
    private final long waitUntil;
    private final List<Servers.Attempt> attempts = new ArrayList<>();
    private final List<Grant> grants = new ArrayList<>();
    private boolean isOver;

    Acquisition(
            Session session,
            List<String> keys,
            Terms terms,
            long waitUntil,
            List<String> holding,
            @Nullable Thread owner) {
        this.session = session;
        this.keys = keys;
        this.terms = terms;
        this.waitUntil = waitUntil;
        this.holding = holding;
        this.owner = owner;
    }

    /** For any thread. */
    Acquisition start() {
        session.loop.execute(() -> {
            if (session.isClosed()) {
                fail(Fault.CLOSED);
                return;
            }
            session.acquisitions.add(this);
            if (keys.size() == 1) {
                takeNext();
            } else {
                tryAll();
            }
        });
        return this;
    }

    /** For the user's thread. If that is interrupted, nothing is left on the server. */
    <E extends Exception> List<Grant> run(Blocking.Wait<E> wait) throws E {
        try {
            return wait.on(start().result);
        } catch (Exception e) {
            cancel();
            throw e;
        }
    }

    /** For any thread. It gives back the locks even if they have been granted. */
    void cancel() {
        session.loop.execute(() -> {
            finish(LockObserver.Outcome.CANCELLED);
            giveBack(() -> {});
        });
    }

    void fail(Fault fault) {
        if (finish(LockObserver.Outcome.FAILED)) {
            giveBack(() -> {});
            result.completeExceptionally(fault.toException());
        }
    }

    private void tryAll() {
        Map<String, Grant> granted = new HashMap<>();
        List<Fault> faults = new ArrayList<>();
        Runnable countDown = Session.afterAll(keys.size(), () -> keepLeading(granted, faults));
        long answerBy = session.commandDeadline();
        for (String key : keys) {
            attempt(key, List.of(), 0, answerBy, (grant, fault) -> {
                if (grant != null) {
                    granted.put(key, grant);
                } else if (fault != null) {
                    faults.add(fault);
                }
                countDown.run();
            });
        }
    }

    private void keepLeading(Map<String, Grant> granted, List<Fault> faults) {
        attempts.clear();
        boolean mayWait = Loop.now() < waitUntil;
        Optional<Fault> fatal = faults.stream()
                .filter(fault -> !mayWait || !fault.isTransient())
                .findFirst();
        if (fatal.isPresent()) {
            fail(fatal.get());
        } else if (granted.size() < keys.size() && !mayWait) {
            giveUp();
        } else {
            grants.clear();
            keys.stream().takeWhile(granted::containsKey).forEach(key -> grants.add(granted.remove(key)));
            granted.values().forEach(later -> later.giveBack(() -> {}));
            if (grants.size() == keys.size()) {
                succeed();
            } else {
                takeNext();
            }
        }
    }

    private void takeNext() {
        List<String> tokens = new ArrayList<>(holding);
        grants.subList(Math.max(0, grants.size() - MAX_HOLDING), grants.size())
                .forEach(grant -> tokens.add(grant.claim.token()));
        List<String> latest = tokens.subList(Math.max(0, tokens.size() - MAX_HOLDING), tokens.size());
        attempt(
                keys.get(grants.size()),
                latest,
                waitUntil,
                session.settings.timeoutAfter(waitUntil),
                (grant, fault) -> {
                    attempts.clear();
                    if (fault != null) {
                        fail(fault);
                    } else if (grant == null) {
                        giveUp();
                    } else if (grants.size() < keys.size()) {
                        takeNext();
                    } else if (terms.isRenewed() || keys.size() == 1) {
                        succeed();
                    } else {
                        startFixedLeases();
                    }
                });
    }

    private void attempt(String key, List<String> tokens, long until, long answerBy, Servers.Outcome outcome) {
        Claim claim = new Claim(key, session.newToken(), terms, tokens, until, answerBy);
        attempts.add(session.servers.acquire(session, claim, (grant, fault) -> {
            if (grant != null) {
                grants.add(grant);
            }
            if (isOver) {
                giveBack(() -> {});
            } else {
                outcome.accept(grant, fault);
            }
        }));
    }

    /** The earlier keys have used up part of theirs. */
    private void startFixedLeases() {
        long answerBy = Math.min(session.commandDeadline(), session.settings.timeoutAfter(waitUntil));
        Runnable countDown = Session.afterAll(grants.size(), this::succeed);
        List.copyOf(grants).forEach(grant -> grant.renew(terms.ttlMs(), answerBy, error -> countDown.run()));
    }

    private void succeed() {
        if (isOver) {
            return;
        }
        if (keys.size() > 1 && !grants.stream().allMatch(grant -> grant.validity.isValid())) {
            // An earlier key was lost during the wait. No work has run, so it can start again.
            if (Loop.now() < waitUntil) {
                giveBack(() -> {});
                takeNext();
            } else {
                giveUp();
            }
        } else if (finish(LockObserver.Outcome.ACQUIRED)) {
            grants.forEach(grant -> grant.handOver(owner));
            result.complete(List.copyOf(grants));
        }
    }

    private void giveUp() {
        if (finish(LockObserver.Outcome.BUSY)) {
            giveBack(() -> result.complete(List.of()));
        }
    }

    private boolean finish(LockObserver.Outcome outcome) {
        if (isOver) {
            return false;
        }
        isOver = true;
        session.acquisitions.remove(this);
        attempts.forEach(Servers.Attempt::abandon);
        long waited = Loop.now() - startedAt;
        session.observe(observer -> observer.waitEnded(keys, outcome, Duration.ofNanos(waited)));
        return true;
    }

    private void giveBack(Runnable then) {
        List<Grant> taken = List.copyOf(grants);
        grants.clear();
        Runnable countDown = Session.afterAll(taken.size(), then);
        taken.forEach(grant -> grant.giveBack(countDown));
    }
}
