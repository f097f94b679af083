package redislock;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.SlotHash;
import io.lettuce.core.cluster.models.partitions.RedisClusterNode;
import io.lettuce.core.codec.ByteArrayCodec;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Follows a Cluster's redirections, on plain connections with the settings of the user's client. Lettuce's cluster
 * connection resends by itself, and does not say which socket a call took.
 */
final class ClusterRouter implements Router {
    private static final int MAX_REDIRECTS = 5;
    private static final long RELOAD_INTERVAL_MS = 5000;

    private final Loop loop;
    private final Settings settings;
    private final RedisClusterClient cluster;
    private final RedisURI seed;
    private final RedisClient client;
    private final Map<String, Node> nodes = new HashMap<>();
    private final @Nullable Node[] owners = new Node[SlotHash.SLOT_COUNT];
    private final List<Consumer<@Nullable Fault>> awaitingMap = new ArrayList<>();
    /** The members at the latest reload. */
    private List<RedisURI> members = List.of();

    private boolean isLoading;
    private boolean isClosed;
    private long nextReloadAt;
    private int detours;

    ClusterRouter(Loop loop, Settings settings, RedisClusterClient cluster) {
        this.loop = loop;
        this.settings = settings;
        this.cluster = cluster;
        this.seed = firstUri(cluster);
        this.client = RedisClient.create(cluster.getResources());
        client.setOptions(cluster.getOptions());
    }

    @Override
    public void send(Call call, BiConsumer<Reply, @Nullable Node> then) {
        withMap(fault -> {
            if (fault == null) {
                follow(call, route(SlotHash.getSlot(call.key)), false, 0, then);
            } else {
                loop.execute(() -> then.accept(Reply.of(fault), null));
            }
        });
    }

    @Override
    public @Nullable Node guess(String key) {
        return owners[SlotHash.getSlot(key.getBytes(UTF_8))];
    }

    @Override
    public void primaries(BiConsumer<List<Node>, @Nullable Fault> then) {
        withMap(fault -> then.accept(
                Stream.of(owners).filter(Objects::nonNull).distinct().toList(), fault));
    }

    @Override
    @SuppressWarnings("FutureReturnValueIgnored") // It only gives back its share of the user's event loops.
    public void close() {
        isClosed = true;
        nodes.values().forEach(Node::close);
        finishLoading(Fault.CLOSED);
        // Any sooner, it would close the connections again, and Lettuce would log a warning for each.
        loop.afterTracked(() -> loop.offload(() -> client.shutdownAsync()));
    }

    /**
     * Lettuce takes every node's credentials and TLS settings from this URI, and shows it only to subclasses. The URIs of
     * its partitions may lack them.
     */
    private static RedisURI firstUri(RedisClusterClient cluster) {
        try {
            Method getter = RedisClusterClient.class.getDeclaredMethod("getFirstUri");
            getter.setAccessible(true);
            return (RedisURI) getter.invoke(cluster);
        } catch (ReflectiveOperationException e) {
            throw new LockException("This version of Lettuce has no RedisClusterClient.getFirstUri", e);
        }
    }

    /** Round an owner that is not answering, any other member knows the way. */
    private Node route(int slot) {
        Node owner = owners[slot];
        if (owner != null && !owner.isSuspect()) {
            return owner;
        }
        reload();
        RedisURI member = members.get(Math.floorMod(detours++, members.size()));
        return node(member.getHost(), member.getPort());
    }

    private void follow(Call call, Node node, boolean isAsking, int redirects, BiConsumer<Reply, @Nullable Node> then) {
        node.send(call, isAsking, reply -> {
            boolean isAsk = reply.is(Fault.Kind.ASK);
            if ((isAsk || reply.is(Fault.Kind.MOVED)) && redirects < MAX_REDIRECTS && !isClosed) {
                Node next = target(reply.problem().text(), node);
                follow(call, next, isAsk, redirects + 1, then);
                return;
            }
            if (reply.fault() == null && !isAsking) {
                owners[SlotHash.getSlot(call.key)] = node;
            }
            then.accept(reply, isAsking ? null : node);
        });
    }

    /** Reads "MOVED slot host:port". Without a host, it is that of the node which said so. */
    private Node target(String redirection, Node from) {
        String address = redirection.substring(redirection.lastIndexOf(' ') + 1);
        int colon = address.lastIndexOf(':');
        String host = colon > 0 ? address.substring(0, colon) : hostOf(from);
        return node(host, Integer.parseInt(address.substring(colon + 1)));
    }

    private String hostOf(Node node) {
        String address = nodes.entrySet().stream()
                .filter(entry -> entry.getValue() == node)
                .findAny()
                .orElseThrow()
                .getKey();
        return address.substring(0, address.lastIndexOf(':'));
    }

    private Node node(String host, int port) {
        return nodes.computeIfAbsent(host + ":" + port, address -> {
            RedisURI uri = RedisURI.builder(seed).withHost(host).withPort(port).build();
            return new Node(
                    loop,
                    settings,
                    () -> client.connect(ByteArrayCodec.INSTANCE, uri),
                    () -> client.connectPubSub(ByteArrayCodec.INSTANCE, uri));
        });
    }

    private void withMap(Consumer<@Nullable Fault> then) {
        if (isClosed || !members.isEmpty()) {
            then.accept(isClosed ? Fault.CLOSED : null);
        } else {
            awaitingMap.add(then);
            reload();
        }
    }

    /** Finds members that have been added. No call waits for it after the first time, since a frozen node delays it. */
    private void reload() {
        boolean isFirst = members.isEmpty();
        if (isLoading || (!isFirst && Loop.now() < nextReloadAt)) {
            return;
        }
        isLoading = true;
        nextReloadAt = Loop.plusMillis(Loop.now(), RELOAD_INTERVAL_MS);
        loop.offload(() -> {
            try {
                if (!isFirst) {
                    cluster.refreshPartitions();
                }
                List<RedisClusterNode> found = List.copyOf(cluster.getPartitions());
                loop.execute(() -> adopt(found));
            } catch (RuntimeException e) {
                loop.execute(() -> finishLoading(Fault.ofConnecting(e)));
            }
        });
    }

    private void adopt(List<RedisClusterNode> found) {
        if (isClosed || found.isEmpty()) {
            finishLoading(new Fault(Fault.Kind.UNSENT, "The Cluster has no nodes", null));
            return;
        }
        members = found.stream().map(RedisClusterNode::getUri).toList();
        for (RedisClusterNode member : found) {
            Node node = node(member.getUri().getHost(), member.getUri().getPort());
            if (member.is(RedisClusterNode.NodeFlag.UPSTREAM)) {
                member.forEachSlot(slot -> owners[slot] = node);
            }
        }
        finishLoading(null);
    }

    private void finishLoading(@Nullable Fault fault) {
        isLoading = false;
        List<Consumer<@Nullable Fault>> waiting = List.copyOf(awaitingMap);
        awaitingMap.clear();
        waiting.forEach(then -> then.accept(fault));
    }
}
