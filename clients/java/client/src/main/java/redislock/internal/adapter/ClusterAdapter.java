package redislock.internal.adapter;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.RedisChannelHandler;
import io.lettuce.core.RedisConnectionStateListener;
import io.lettuce.core.RedisURI;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.cluster.ClusterClientOptions;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.SlotHash;
import io.lettuce.core.cluster.StatefulRedisClusterConnectionImpl;
import io.lettuce.core.cluster.models.partitions.ClusterPartitionParser;
import io.lettuce.core.cluster.models.partitions.Partitions;
import io.lettuce.core.cluster.models.partitions.RedisClusterNode;
import io.lettuce.core.codec.ByteArrayCodec;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import redislock.internal.loop.Clock;
import redislock.internal.loop.Loop;

/** Two of Lettuce's Cluster connections, which route each command and follow its redirections. */
@SuppressWarnings("FutureReturnValueIgnored") // What fails here is tried again while commands keep failing.
public final class ClusterAdapter implements Adapter {
    private static final long REFRESH_INTERVAL_MS = 500;
    private static final int NODES_ASKED = 3;

    private final Loop loop;
    private final RedisClusterClient client;
    private final Link<StatefulRedisClusterConnectionImpl<byte[], byte[]>> commands;
    private final Link<StatefulRedisClusterConnectionImpl<byte[], byte[]>> polls;
    /** The nodes that have yet to say what the topology is. */
    private final Set<String> asked = new HashSet<>();

    private @Nullable Partitions latest;
    private Runnable onBreak = () -> {};
    private long nextRefreshAt;

    /** Only the client hears of the sockets under a Cluster connection. One of the user's costs a needless renewal. */
    private final RedisConnectionStateListener listener = new RedisConnectionStateListener() {
        @Override
        public void onRedisDisconnected(RedisChannelHandler<?, ?> connection) {
            if (!connection.isClosed()) {
                loop.execute(() -> onBreak.run());
            }
        }
    };

    public ClusterAdapter(Loop loop, long timeoutMs, RedisClusterClient client) {
        this.loop = loop;
        this.client = client;
        this.commands = new Link<>(loop, timeoutMs, new Slots());
        this.polls = new Link<>(loop, Command.POLL_MS + timeoutMs, new Slots());
    }

    @Override
    public CompletableFuture<?> open(Runnable onBreak) {
        this.onBreak = onBreak;
        client.addListener(listener);
        // The first loads the client's topology.
        return commands.reconnect()
                .thenCompose(unused -> polls.reconnect())
                .thenCompose(unused -> connectToPrimaries());
    }

    @Override
    public void send(Command command, Consumer<Reply> then) {
        (command.verb == Command.Verb.POLL ? polls : commands).send(command, then);
    }

    /** The client's own refresh asks every node, and waits a minute for one that is frozen. */
    @Override
    public void refresh(Fault cause) {
        refresh();
    }

    private void refresh() {
        var connection = commands.connection();
        if (connection == null || Clock.now() < nextRefreshAt) {
            return;
        }
        nextRefreshAt = Clock.inMillis(REFRESH_INTERVAL_MS);
        List<RedisClusterNode> nodes = new ArrayList<>(connection.getPartitions());
        Collections.shuffle(nodes);
        nodes.stream()
                .filter(node -> asked.add(node.getNodeId()))
                .limit(NODES_ASKED)
                .forEach(node -> socketTo(node, connection)
                        .thenCompose(member -> member.async().clusterNodes())
                        .whenCompleteAsync(
                                (text, error) -> {
                                    asked.remove(node.getNodeId());
                                    if (error == null) {
                                        adopt(ClusterPartitionParser.parse(text), node.getUri());
                                    }
                                },
                                loop));
    }

    @Override
    public List<String> keyOnEachPrimary(String beginning) {
        var connection = commands.connection();
        if (connection == null) {
            return List.of(beginning);
        }
        long primaries = connection.getPartitions().stream()
                .filter(node -> !node.hasNoSlots())
                .count();
        Map<String, String> keys = new HashMap<>();
        // A hash tag in the beginning keeps every key on one node.
        for (int number = 0; keys.size() < primaries && number < SlotHash.SLOT_COUNT; number++) {
            keys.putIfAbsent(nodeOf(connection.getPartitions(), beginning + number), beginning + number);
        }
        return List.copyOf(keys.values());
    }

    @Override
    public CompletableFuture<?> close() {
        client.removeListener(listener);
        return CompletableFuture.allOf(commands.close(), polls.close());
    }

    private void adopt(Partitions view, RedisURI source) {
        for (RedisClusterNode node : view) {
            if (node.getUri() == null && node.is(RedisClusterNode.NodeFlag.MYSELF)) {
                node.setUri(source);
            }
        }
        var isAllowed = ((ClusterClientOptions) client.getOptions()).getNodeFilter();
        view.removeAll(view.stream()
                .filter(node -> node.getUri() == null || !isAllowed.test(node))
                .toList());
        view.updateCache();
        // A primary that has been replaced may not know it yet.
        if (view.isEmpty() || (latest != null && epochOf(view) < epochOf(latest))) {
            return;
        }
        latest = view;
        for (var link : List.of(commands, polls)) {
            var connection = link.connection();
            if (connection != null && !connection.isClosed()) {
                connection.setPartitions(view);
            }
        }
        connectToPrimaries();
    }

    /** Lettuce would connect at a node's first command, but a renewal must not need a new connection. */
    private CompletableFuture<?> connectToPrimaries() {
        return CompletableFuture.allOf(Stream.of(commands.connection(), polls.connection())
                .filter(Objects::nonNull)
                .flatMap(connection -> connection.getPartitions().stream()
                        .filter(node -> !node.hasNoSlots())
                        .map(node -> socketTo(node, connection)))
                .toArray(CompletableFuture<?>[]::new));
    }

    /** Lettuce throws some of its failures at once. */
    private static CompletableFuture<StatefulRedisConnection<byte[], byte[]>> socketTo(
            RedisClusterNode node, StatefulRedisClusterConnectionImpl<byte[], byte[]> connection) {
        return CompletableFuture.completedFuture(node.getUri())
                .thenCompose(uri -> connection.getConnectionAsync(uri.getHost(), uri.getPort()));
    }

    private static long epochOf(Partitions view) {
        return view.stream().mapToLong(RedisClusterNode::getConfigEpoch).max().orElse(0);
    }

    private static String nodeOf(Partitions view, String key) {
        RedisClusterNode owner = view.getMasterBySlot(SlotHash.getSlot(key.getBytes(UTF_8)));
        return owner == null ? "" : owner.getNodeId();
    }

    private final class Slots implements Link.Topology<StatefulRedisClusterConnectionImpl<byte[], byte[]>> {
        private final Set<String> probed = new HashSet<>();

        /** The interface of the connection lacks setPartitions. */
        @Override
        public StatefulRedisClusterConnectionImpl<byte[], byte[]> connect() {
            return (StatefulRedisClusterConnectionImpl<byte[], byte[]>) client.connect(ByteArrayCodec.INSTANCE);
        }

        @Override
        public void onOpen(
                Link<StatefulRedisClusterConnectionImpl<byte[], byte[]>> link,
                StatefulRedisClusterConnectionImpl<byte[], byte[]> connection) {
            if (latest != null) {
                connection.setPartitions(latest);
            }
            connectToPrimaries();
        }

        @Override
        public String nodeOf(StatefulRedisClusterConnectionImpl<byte[], byte[]> connection, String key) {
            return ClusterAdapter.nodeOf(connection.getPartitions(), key);
        }

        /** One by one, since Lettuce blocks in a batch until it has connected to each node. */
        @Override
        public void write(StatefulRedisClusterConnectionImpl<byte[], byte[]> connection, List<Exchange> batch) {
            batch.forEach(connection::dispatch);
        }

        /**
         * Lettuce opens a second socket to a node that is asked for by its id. If that works while the first is silent, the
         * first is dead, or waits to be reconnected. Only a new Cluster connection gets rid of it.
         */
        @Override
        public void onStall(
                Link<StatefulRedisClusterConnectionImpl<byte[], byte[]>> link,
                StatefulRedisClusterConnectionImpl<byte[], byte[]> connection,
                String node) {
            refresh();
            if (probed.add(node)) {
                CompletableFuture.completedFuture(node)
                        .thenCompose(connection::getConnectionAsync)
                        .whenCompleteAsync(
                                (socket, error) -> {
                                    probed.remove(node);
                                    boolean isReachable = error == null
                                            ? socket.isOpen()
                                            : !Fault.ofConnecting(error).isTransient();
                                    if (isReachable && link.isStalled()) {
                                        link.reconnect();
                                    }
                                },
                                loop);
            }
        }

        @Override
        public void onDetour() {
            refresh();
        }
    }
}
