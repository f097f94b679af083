package redislock.internal.adapter;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.masterreplica.MasterReplica;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import redislock.internal.loop.Clock;

/** Has Lettuce connect to a user's URI under the library's timeout, in place of the URI's minute. */
public final class Uris {
    private Uris() {}

    /** After an attempt that was slow or failed, the next asks another Sentinel first. */
    public static Supplier<StatefulRedisConnection<byte[], byte[]>> primary(
            RedisClient client, RedisURI uri, long timeoutMs) {
        AtomicInteger firstSentinel = new AtomicInteger();
        return () -> {
            List<RedisURI> sentinels = new ArrayList<>(uri.getSentinels());
            Collections.rotate(sentinels, -firstSentinel.getAndIncrement());
            // This builder leaves out the Sentinels, and later gives them its own timeout.
            RedisURI.Builder builder = RedisURI.builder(uri).withTimeout(Duration.ofMillis(timeoutMs));
            sentinels.forEach(sentinel -> builder.withSentinel(copy(sentinel, timeoutMs)));
            RedisURI copy = builder.build();
            copy.setSentinelMasterId(uri.getSentinelMasterId());
            copy.getSentinels().forEach(sentinel -> sentinel.setTimeout(Duration.ofMillis(timeoutMs / 2 + 1)));
            long slowAt = Clock.inMillis(timeoutMs / 2);
            StatefulRedisConnection<byte[], byte[]> connection = client.connect(ByteArrayCodec.INSTANCE, copy);
            if (Clock.now() < slowAt) {
                firstSentinel.decrementAndGet();
            }
            return connection;
        };
    }

    /** Lettuce finds the primary among several nodes by their roles, and from a single one by asking it. */
    public static Supplier<StatefulRedisConnection<byte[], byte[]>> primaryAmong(
            RedisClient client, List<RedisURI> nodes, long timeoutMs) {
        return () -> {
            // The connections to the nodes keep this timeout for their commands, so it must outlast a poll.
            List<RedisURI> copies = nodes.stream()
                    .map(node -> copy(node, Command.POLL_MS + timeoutMs))
                    .toList();
            return copies.size() == 1
                    ? MasterReplica.connect(client, ByteArrayCodec.INSTANCE, copies.get(0))
                    : MasterReplica.connect(client, ByteArrayCodec.INSTANCE, copies);
        };
    }

    private static RedisURI copy(RedisURI uri, long timeoutMs) {
        return RedisURI.builder(uri).withTimeout(Duration.ofMillis(timeoutMs)).build();
    }
}
