package redislock;

import io.lettuce.core.RedisChannelHandler;
import io.lettuce.core.RedisCommandTimeoutException;
import io.lettuce.core.RedisConnectionStateListener;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.protocol.Command;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * One physical connection. It ends when its socket does, before Lettuce can reconnect and resend: a guarded call must not
 * run twice, and a WAIT on a new socket vouches for anything.
 */
final class Link {
    private final Loop loop;
    private final Settings settings;
    private final StatefulRedisConnection<byte[], byte[]> connection;
    private final Consumer<Link> onEnd;
    private final Set<Exchange> pending = new LinkedHashSet<>();
    private final Loop.Alarm watchdog;
    private List<Exchange> unflushed = new ArrayList<>();
    /** Writes that the next WAIT will cover, each to be told its fault, if any. */
    private List<Consumer<@Nullable Fault>> unconfirmed = new ArrayList<>();

    private boolean isConfirming;
    private boolean isEnded;
    private long silentSince;

    Link(Loop loop, Settings settings, StatefulRedisConnection<byte[], byte[]> connection, Consumer<Link> onEnd) {
        this.loop = loop;
        this.settings = settings;
        this.connection = connection;
        this.onEnd = onEnd;
        this.watchdog = loop.new Alarm(this::checkProgress);
        connection.setTimeout(Duration.ZERO);
        connection.addListener(new RedisConnectionStateListener() {
            @Override
            public void onRedisDisconnected(RedisChannelHandler<?, ?> handler) {
                close(loop, connection);
                loop.execute(() -> end("The connection was closed"));
            }
        });
        if (!connection.isOpen()) {
            loop.execute(() -> end("The connection was closed"));
        }
    }

    /** For any thread. Lettuce logs a warning if a connection is closed twice. */
    static void close(Loop loop, StatefulRedisConnection<?, ?> connection) {
        if (!(connection instanceof RedisChannelHandler<?, ?> handler && handler.isClosed())) {
            loop.track(connection.closeAsync());
        }
    }

    boolean isEnded() {
        return isEnded;
    }

    /** Calls back once, in a later step. A lease is reported only when the replicas have it. */
    void send(Call call, Consumer<Reply> then) {
        exchange(call, settings.replicas() > 0 && call.givesLease() ? reply -> confirm(reply, then) : then);
    }

    void end(String reason) {
        if (isEnded) {
            return;
        }
        isEnded = true;
        watchdog.clear();
        close(loop, connection);
        Reply reply = Reply.of(new Fault(Fault.Kind.UNANSWERED, reason, null));
        pending.forEach(exchange -> loop.execute(() -> exchange.then.accept(reply)));
        pending.clear();
        onEnd.accept(this);
    }

    private void exchange(Call call, Consumer<Reply> then) {
        if (isEnded) {
            loop.execute(
                    () -> then.accept(Reply.of(new Fault(Fault.Kind.UNANSWERED, "The connection was closed", null))));
            return;
        }
        Exchange exchange = new Exchange(call, then);
        if (pending.isEmpty()) {
            silentSince = Loop.plusMillis(exchange.sentAt, call.blockMs);
            watchdog.set(settings.timeoutAfter(silentSince));
        }
        pending.add(exchange);
        unflushed.add(exchange);
        if (unflushed.size() == 1) {
            // After the steps that are already queued, so that their calls share one write.
            loop.execute(this::flush);
        }
    }

    private void flush() {
        List<Exchange> batch = unflushed;
        unflushed = new ArrayList<>();
        try {
            if (!isEnded) {
                connection.dispatch(batch);
            }
        } catch (RuntimeException e) {
            end("The connection failed: " + e);
        }
    }

    /** A long pipeline is not a dead connection, as long as replies keep coming. */
    private void checkProgress() {
        long limit = settings.timeoutAfter(silentSince);
        if (Loop.now() < limit) {
            watchdog.set(limit);
        } else {
            end(Fault.TIMEOUT.text());
        }
    }

    private void confirm(Reply reply, Consumer<Reply> then) {
        if (reply.value() instanceof Long) {
            unconfirmed.add(fault -> then.accept(fault == null ? reply : Reply.of(fault)));
            waitForReplicas();
        } else {
            then.accept(reply);
        }
    }

    /** One WAIT covers every write before it. */
    private void waitForReplicas() {
        if (isConfirming || unconfirmed.isEmpty()) {
            return;
        }
        isConfirming = true;
        List<Consumer<@Nullable Fault>> covered = unconfirmed;
        unconfirmed = new ArrayList<>();
        exchange(new Call(Call.Verb.WAIT).add(settings.replicas()).add(settings.timeoutMs() / 2 + 1), reply -> {
            isConfirming = false;
            Fault fault = shortfall(reply);
            covered.forEach(write -> write.accept(fault));
            waitForReplicas();
        });
    }

    private @Nullable Fault shortfall(Reply reply) {
        if (reply.value() instanceof Long count) {
            String text = "Only " + count + " of " + settings.replicas() + " replicas have the lock";
            return count >= settings.replicas() ? null : new Fault(Fault.Kind.UNREPLICATED, text, null);
        }
        // A primary that was demoted meanwhile refuses WAIT.
        boolean isMistake =
                reply.is(Fault.Kind.REFUSED) && !reply.problem().text().contains("replica instances");
        return isMistake
                ? reply.problem()
                : new Fault(Fault.Kind.UNREPLICATED, reply.problem().text(), null);
    }

    private final class Exchange extends Command<byte[], byte[], @Nullable Object> {
        private final long sentAt = Loop.now();
        private final Consumer<Reply> then;

        Exchange(Call call, Consumer<Reply> then) {
            super(call.verb, new ReplyOutput(), call.arguments);
            this.then = then;
        }

        @Override
        public void complete() {
            super.complete();
            String error = getOutput().getError();
            Reply reply = error == null ? new Reply(getOutput().get(), null, sentAt) : Reply.of(Fault.ofError(error));
            loop.execute(() -> {
                if (pending.remove(this)) {
                    silentSince = Loop.now();
                    if (pending.isEmpty()) {
                        watchdog.clear();
                    }
                    then.accept(reply);
                }
            });
        }

        /** The timeouts of the user's client are for the user's commands, and would cut a BLOCK short. */
        @Override
        public boolean completeExceptionally(Throwable error) {
            if (error instanceof RedisCommandTimeoutException) {
                return false;
            }
            loop.execute(() -> end("The connection failed: " + error.getMessage()));
            return super.completeExceptionally(error);
        }

        @Override
        public void cancel() {
            super.cancel();
            loop.execute(() -> end("The connection was closed"));
        }
    }
}
