package redislock;

import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** What one {@link RedisLocks} has under way. Its state belongs to the {@link Loop}. */
final class Session {
    final Loop loop;
    final Settings settings;
    final Servers servers;
    final Set<Acquisition> acquisitions = new HashSet<>();
    final Set<Grant> grants = new HashSet<>();
    final Set<Errand> errands = new HashSet<>();

    private final CompletableFuture<Boolean> closed = new CompletableFuture<>();
    /** The calls that closing waits for. */
    private int chores;

    private boolean isClosed;
    private boolean isDisconnected;

    Session(Loop loop, Settings settings, Servers servers) {
        this.loop = loop;
        this.settings = settings;
        this.servers = servers;
    }

    /** Gives a step that runs {@code then} when it has itself been run so many times. */
    static Runnable afterAll(int count, Runnable then) {
        if (count == 0) {
            then.run();
        }
        AtomicInteger left = new AtomicInteger(count);
        return () -> {
            if (left.decrementAndGet() == 0) {
                then.run();
            }
        };
    }

    boolean isClosed() {
        return isClosed;
    }

    String newToken() {
        return settings.tokenPrefix() + UUID.randomUUID();
    }

    long commandDeadline() {
        return settings.timeoutAfter(Loop.now());
    }

    /** Removes whatever the claim has on the server, trying for as long as that could last by itself. */
    void cancel(Claim claim, long lifeMs, Runnable then) {
        long giveUpAt = Loop.plusMillis(Loop.now(), lifeMs);
        long answerBy = Math.min(commandDeadline(), claim.answerBy());
        Errand.start(this, claim.call(Call.Verb.CANCEL), answerBy, () -> Loop.now() < giveUpAt, reply -> then.run());
    }

    /** For any thread. Sends a call that concerns no hold. */
    CompletableFuture<Reply> query(Call call) {
        CompletableFuture<Reply> result = new CompletableFuture<>();
        loop.execute(() -> {
            long answerBy = commandDeadline();
            Errand.start(this, call, answerBy, () -> Loop.now() < answerBy, reply -> {
                if (reply.fault() == null) {
                    result.complete(reply);
                } else {
                    result.completeExceptionally(reply.problem().toException());
                }
            });
        });
        return result;
    }

    /** For any thread. Runs a step for each primary, and gives the first fault that one reports, or a timeout. */
    CompletableFuture<Optional<Fault>> onEachPrimary(long limitMs, BiConsumer<Node, Consumer<@Nullable Fault>> step) {
        CompletableFuture<Optional<Fault>> result = new CompletableFuture<>();
        loop.execute(() -> {
            loop.new Alarm(() -> result.complete(Optional.of(Fault.TIMEOUT))).set(Loop.plusMillis(Loop.now(), limitMs));
            servers.primaries((nodes, problem) -> {
                Runnable countDown = afterAll(nodes.size(), () -> result.complete(Optional.ofNullable(problem)));
                nodes.forEach(node -> step.accept(node, fault -> {
                    if (fault != null) {
                        result.complete(Optional.of(fault));
                    }
                    countDown.run();
                }));
            });
        });
        return result;
    }

    void observe(Consumer<LockObserver> event) {
        LockObserver observer = settings.observer();
        if (observer != null) {
            loop.report(() -> event.accept(observer));
        }
    }

    /** A log's appender is user code too. */
    void warn(String message) {
        loop.report(() -> Loop.LOG.log(System.Logger.Level.WARNING, message));
    }

    void beginChore() {
        chores++;
    }

    void endChore() {
        if (--chores == 0 && isClosed) {
            loop.execute(() -> {
                if (chores == 0) {
                    disconnect();
                }
            });
        }
    }

    /** For any thread. Holds are not released, since work may still be running under them. */
    CompletableFuture<Boolean> close() {
        loop.execute(() -> {
            if (!isClosed) {
                isClosed = true;
                beginChore();
                List.copyOf(acquisitions).forEach(acquisition -> acquisition.fail(Fault.CLOSED));
                List.copyOf(grants).forEach(grant -> grant.lose("its RedisLocks was closed"));
                loop.new Alarm(() -> {
                            disconnect();
                            stop();
                        })
                        .set(commandDeadline());
                endChore();
            }
        });
        return closed;
    }

    private void disconnect() {
        if (!isDisconnected) {
            isDisconnected = true;
            servers.close();
            List.copyOf(errands).forEach(errand -> errand.finish(Reply.of(Fault.CLOSED)));
            loop.afterTracked(this::stop);
        }
    }

    private void stop() {
        loop.stop();
        closed.complete(true);
    }
}
