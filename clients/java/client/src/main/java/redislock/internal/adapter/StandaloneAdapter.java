package redislock.internal.adapter;

import io.lettuce.core.RedisChannelHandler;
import io.lettuce.core.RedisConnectionStateListener;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.masterreplica.StatefulRedisMasterReplicaConnection;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Supplier;
import redislock.internal.loop.Clock;
import redislock.internal.loop.Loop;

/** One primary at a time. Connecting again is what asks Sentinel, or DNS, where it is now. */
public final class StandaloneAdapter implements Adapter {
    private static final long REFRESH_INTERVAL_MS = 500;

    private final Loop loop;
    private final Supplier<StatefulRedisConnection<byte[], byte[]>> connect;
    private final Link<StatefulRedisConnection<byte[], byte[]>> commands;
    private final Link<StatefulRedisConnection<byte[], byte[]>> polls;
    private Runnable onBreak = () -> {};
    private boolean isReplacing;
    private long nextRefreshAt;

    public StandaloneAdapter(Loop loop, long timeoutMs, Supplier<StatefulRedisConnection<byte[], byte[]>> connect) {
        this.loop = loop;
        this.connect = connect;
        this.commands = new Link<>(loop, timeoutMs, new OnePrimary());
        this.polls = new Link<>(loop, Command.POLL_MS + timeoutMs, new OnePrimary());
    }

    @Override
    public CompletableFuture<?> open(Runnable onBreak) {
        this.onBreak = onBreak;
        return commands.reconnect()
                .thenCompose(unused -> polls.connection() == null && commands.connection() != null
                        ? polls.reconnect()
                        : CompletableFuture.completedFuture(null));
    }

    @Override
    public void send(Command command, Consumer<Reply> then) {
        (command.verb == Command.Verb.POLL ? polls : commands).send(command, then);
    }

    @Override
    public void refresh(Fault cause) {
        // The new primary may lack some holds. A server that stays a replica must not have them renewed each time.
        isReplacing |= cause.isDemotion() && commands.hasServed();
        refresh();
    }

    @SuppressWarnings("FutureReturnValueIgnored") // The link adopts the connection.
    private void refresh() {
        if (Clock.now() >= nextRefreshAt) {
            nextRefreshAt = Clock.inMillis(REFRESH_INTERVAL_MS);
            commands.reconnect();
        }
    }

    @Override
    public CompletableFuture<?> close() {
        return CompletableFuture.allOf(commands.close(), polls.close());
    }

    private final class OnePrimary implements Link.Topology<StatefulRedisConnection<byte[], byte[]>> {
        @Override
        public StatefulRedisConnection<byte[], byte[]> connect() {
            return connect.get();
        }

        @Override
        @SuppressWarnings("FutureReturnValueIgnored") // The link adopts the connection.
        public void onOpen(
                Link<StatefulRedisConnection<byte[], byte[]>> link,
                StatefulRedisConnection<byte[], byte[]> connection) {
            connection.setTimeout(Duration.ZERO);
            // Lettuce's own reconnection waits longer and longer, and for a minute on a frozen Sentinel.
            Runnable drop = () -> {
                if (link.drop(connection)) {
                    onBreak.run();
                }
            };
            connection.addListener(new RedisConnectionStateListener() {
                @Override
                public void onRedisDisconnected(RedisChannelHandler<?, ?> handler) {
                    loop.execute(drop);
                }
            });
            if (!connection.isOpen()) {
                loop.execute(drop);
            }
            if (link == commands) {
                // Polls must reach the same server.
                polls.reconnect();
                if (isReplacing) {
                    isReplacing = false;
                    loop.execute(onBreak);
                }
            }
        }

        @Override
        public String nodeOf(StatefulRedisConnection<byte[], byte[]> connection, String key) {
            return "primary";
        }

        @Override
        public void write(StatefulRedisConnection<byte[], byte[]> connection, List<Exchange> batch) {
            connection.dispatch(batch);
        }

        @Override
        public void onStall(
                Link<StatefulRedisConnection<byte[], byte[]>> link,
                StatefulRedisConnection<byte[], byte[]> connection,
                String node) {
            isReplacing = true;
            refresh();
        }

        /** Only a connection to a primary and its replicas has no socket of its own, whose end would be noticed. */
        @Override
        public void onDetour() {
            if (commands.connection() instanceof StatefulRedisMasterReplicaConnection) {
                refresh();
            }
        }
    }
}
