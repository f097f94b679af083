package redislock;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.pubsub.RedisPubSubAdapter;
import io.lettuce.core.pubsub.StatefulRedisPubSubConnection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Hears from one node whose turn has come. A message is only a hint to ask again. */
final class Subscription {
    private static final long RETRY_MS = 1000;

    /** For NOTIFY. A name for each node, or a Cluster would deliver each message once for every node. */
    final String name = UUID.randomUUID().toString();
    /** By token. */
    final Map<String, Waiter> listeners = new LinkedHashMap<>();

    private final Loop loop;
    private final Settings settings;
    private final BooleanSupplier isNeeded;
    private final Dialer<StatefulRedisPubSubConnection<byte[], byte[]>> dialer;
    private final Loop.Alarm retry;
    private @Nullable Link link;
    private long nextDialAt;
    private boolean isClosed;

    Subscription(
            Loop loop,
            Settings settings,
            Supplier<StatefulRedisPubSubConnection<byte[], byte[]>> connect,
            BooleanSupplier isNeeded) {
        this.loop = loop;
        this.settings = settings;
        this.isNeeded = isNeeded;
        this.dialer = new Dialer<>(loop, settings, connect, this::adopt, fault -> retryIn(RETRY_MS));
        this.retry = loop.new Alarm(this::open);
    }

    void open() {
        if (link == null && !isClosed && isNeeded.getAsBoolean() && Loop.now() >= nextDialAt) {
            dialer.dial();
        }
    }

    void reset() {
        if (link != null) {
            link.end("The connection was closed");
        }
    }

    void close() {
        isClosed = true;
        reset();
    }

    private void retryIn(long millis) {
        nextDialAt = Loop.plusMillis(Loop.now(), millis);
        retry.set(nextDialAt);
    }

    @SuppressWarnings("FutureReturnValueIgnored") // The callback has the outcome.
    private void adopt(StatefulRedisPubSubConnection<byte[], byte[]> connection) {
        if (isClosed || link != null) {
            Link.close(loop, connection);
            return;
        }
        link = new Link(loop, settings, connection, ended -> {
            link = null;
            retryIn(RETRY_MS / 10);
        });
        connection.addListener(new RedisPubSubAdapter<byte[], byte[]>() {
            @Override
            public void message(byte[] channel, byte[] token) {
                loop.execute(() -> hint(new String(token, UTF_8)));
            }
        });
        connection.async().subscribe(("__lock__:" + name).getBytes(UTF_8)).whenComplete((done, error) -> {
            if (error == null) {
                // Turns may have come while nobody was listening.
                loop.execute(() -> List.copyOf(listeners.keySet()).forEach(this::hint));
            } else if (String.valueOf(error.getMessage()).startsWith("NOPERM")) {
                loop.offload(() -> Loop.LOG.log(
                        System.Logger.Level.WARNING,
                        "Some waiters will be served late: the user lacks the permissions +subscribe &__lock__:*"));
            } else {
                Link.close(loop, connection);
            }
        });
    }

    private void hint(String token) {
        Waiter waiter = listeners.get(token);
        if (waiter != null) {
            waiter.hint();
        }
    }
}
