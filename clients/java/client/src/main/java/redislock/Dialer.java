package redislock;

import io.lettuce.core.api.StatefulRedisConnection;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Supplier;

/** Opens connections of one kind, on a worker, since Lettuce connects to a client's own URI only by blocking. */
final class Dialer<C extends StatefulRedisConnection<byte[], byte[]>> {
    private final Loop loop;
    private final Settings settings;
    private final Supplier<C> connect;
    private final Consumer<C> onOpen;
    private final Consumer<Fault> onFailure;
    private int running;
    private long nextTryAt;

    Dialer(Loop loop, Settings settings, Supplier<C> connect, Consumer<C> onOpen, Consumer<Fault> onFailure) {
        this.loop = loop;
        this.settings = settings;
        this.connect = connect;
        this.onOpen = onOpen;
        this.onFailure = onFailure;
    }

    /**
     * Starts an attempt, unless a recent one is still running. One on a frozen server lasts as long as the user's client
     * lets it, while Sentinel may already know a better server; so more follow, at growing intervals.
     */
    void dial() {
        if (running > 0 && Loop.now() < nextTryAt) {
            return;
        }
        running++;
        nextTryAt = Loop.plusMillis(Loop.now(), Math.max(settings.timeoutMs(), 2000) * running);
        CompletableFuture<Boolean> attempt = new CompletableFuture<>();
        loop.track(attempt);
        loop.offload(() -> {
            try {
                C connection = connect.get();
                finish(attempt, () -> onOpen.accept(connection));
            } catch (RuntimeException e) {
                finish(attempt, () -> onFailure.accept(Fault.ofConnecting(e)));
            }
        });
    }

    private void finish(CompletableFuture<Boolean> attempt, Runnable step) {
        loop.execute(() -> {
            running--;
            step.run();
            attempt.complete(true);
        });
    }
}
