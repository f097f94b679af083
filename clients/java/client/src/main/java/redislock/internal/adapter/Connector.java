package redislock.internal.adapter;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import java.util.function.Supplier;
import redislock.internal.loop.Clock;
import redislock.internal.loop.Loop;

/** Opens connections, on threads of its own, since Lettuce connects to a client's own URI only by blocking. */
final class Connector<C> {
    private static final int MAX_ATTEMPTS = 3;
    private static final long STUCK_MS = 3000;

    private final Loop loop;
    private final Executor threads;
    private final Supplier<C> connect;
    private final Consumer<C> onOpen;
    private final Consumer<C> onTooLate;
    private final Consumer<Fault> onFailure;
    private CompletableFuture<?> idle = CompletableFuture.completedFuture(true);
    private int running;
    private int failures;
    private long startedAt;
    private long latestSuccess;
    private long pausedUntil;

    Connector(Loop loop, Supplier<C> connect, Consumer<C> onOpen, Consumer<C> onTooLate, Consumer<Fault> onFailure) {
        this.loop = loop;
        this.threads = loop.newPool("connector", MAX_ATTEMPTS);
        this.connect = connect;
        this.onOpen = onOpen;
        this.onTooLate = onTooLate;
        this.onFailure = onFailure;
    }

    /**
     * Starts an attempt, unless one is running or has just failed. One on a frozen server can last as long as the user's
     * client lets it, while Sentinel may know a better server. So up to two more follow it, at growing intervals.
     */
    void connect() {
        long dueAt = running == 0 ? pausedUntil : Clock.plusMillis(startedAt, STUCK_MS * running * running);
        if (running == MAX_ATTEMPTS || Clock.now() < dueAt) {
            return;
        }
        if (running++ == 0) {
            idle = new CompletableFuture<>();
        }
        long attempt = Clock.now();
        startedAt = attempt;
        threads.execute(() -> {
            try {
                C connection = connect.get();
                finish(() -> {
                    failures = 0;
                    // An attempt that a later one has overtaken may lead to a former primary.
                    latestSuccess = Math.max(latestSuccess, attempt);
                    (attempt == latestSuccess ? onOpen : onTooLate).accept(connection);
                });
            } catch (RuntimeException | LinkageError e) {
                finish(() -> {
                    pausedUntil = Clock.retryTime(++failures + 3);
                    onFailure.accept(Fault.ofConnecting(e));
                });
            }
        });
    }

    /** Completes, in a step, when no attempt is running. */
    CompletableFuture<?> idle() {
        return idle;
    }

    private void finish(Runnable step) {
        loop.execute(() -> {
            CompletableFuture<?> done = idle;
            boolean isLast = --running == 0;
            step.run();
            if (isLast) {
                done.complete(null);
            }
        });
    }
}
