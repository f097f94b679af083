package redislock.internal.adapter;

import io.lettuce.core.RedisChannelHandler;
import io.lettuce.core.api.StatefulConnection;
import io.netty.util.concurrent.FastThreadLocalThread;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;
import redislock.internal.loop.Clock;
import redislock.internal.loop.Loop;

/**
 * One Lettuce connection at a time. It opens one when it has none, notices a node that does not answer, and keeps using a
 * connection until the one that replaces it is open.
 */
final class Link<C extends StatefulConnection<byte[], byte[]>> {
    /** What differs between a Cluster and a single primary. */
    interface Topology<C extends StatefulConnection<byte[], byte[]>> {
        /** Blocks, on a thread that does nothing else. */
        C connect();

        void onOpen(Link<C> link, C connection);

        /** Names the node that a command for this key goes to. */
        String nodeOf(C connection, String key);

        void write(C connection, List<Exchange> batch);

        /** Is called again and again while the node does not answer. */
        void onStall(Link<C> link, C connection, String node);

        /** A command has been redirected, or has found no connection. */
        void onDetour();
    }

    private record Queued(Command command, Consumer<Reply> then, long at) {}

    private static final long TICK_MS = 100;
    /** Time for the commands on a replaced connection to end, a poll too. */
    private static final long RETIREMENT_MS = Command.POLL_MS + 200;

    private final Loop loop;
    private final long timeoutMs;
    private final Topology<C> topology;
    private final Connector<C> connector;
    private final Loop.Timer watchdog;
    private final Set<Connection> connections = new HashSet<>();
    private List<Queued> queue = new ArrayList<>();
    private @Nullable Connection current;
    private CompletableFuture<?> closing = CompletableFuture.completedFuture(true);
    private boolean isClosed;

    Link(Loop loop, long timeoutMs, Topology<C> topology) {
        this.loop = loop;
        this.timeoutMs = timeoutMs;
        this.topology = topology;
        this.connector = new Connector<>(
                loop, topology::connect, this::adopt, late -> new Connection(late).close(), this::failQueue);
        this.watchdog = loop.new Timer(this::watch);
    }

    @Nullable
    C connection() {
        return current == null ? null : current.lettuce;
    }

    boolean isStalled() {
        return current != null && current.stalledNode != null;
    }

    /** Whether the present connection has had a reply that was not an error. */
    boolean hasServed() {
        return current != null && current.hasServed;
    }

    /** Opens a connection, which replaces the present one if there is one. Completes when no attempt is running. */
    CompletableFuture<?> reconnect() {
        if (!isClosed) {
            connector.connect();
        }
        return connector.idle();
    }

    void send(Command command, Consumer<Reply> then) {
        if (isClosed) {
            loop.execute(() -> then.accept(Reply.of(Fault.CLOSED)));
            return;
        }
        if (current == null) {
            queue.add(new Queued(command, then, Clock.now()));
            connector.connect();
        } else {
            current.send(command, then);
        }
        if (!watchdog.isSet()) {
            watchdog.set(Clock.inMillis(TICK_MS));
        }
    }

    /** Closes a connection that has broken, and returns whether it was in use. */
    boolean drop(C broken) {
        boolean wasCurrent = connection() == broken;
        List.copyOf(connections).stream().filter(each -> each.lettuce == broken).forEach(Connection::close);
        return wasCurrent;
    }

    /** Also waits for a connection that is being opened, and closes that. */
    CompletableFuture<?> close() {
        isClosed = true;
        watchdog.clear();
        List.copyOf(connections).forEach(Connection::close);
        failQueue(Fault.CLOSED);
        return connector.idle().thenCompose(unused -> closing);
    }

    private void adopt(C lettuce) {
        Connection opened = new Connection(lettuce);
        if (isClosed) {
            opened.close();
            return;
        }
        Connection replaced = current;
        current = opened;
        connections.add(opened);
        topology.onOpen(this, lettuce);
        if (replaced != null) {
            replaced.retire();
        }
        takeQueue().forEach(queued -> send(queued.command, queued.then));
    }

    private void failQueue(Fault fault) {
        takeQueue().forEach(queued -> loop.execute(() -> queued.then.accept(Reply.of(fault))));
        if (!fault.isTransient() && current != null && current.stalledNode != null) {
            // Its callers would wait for ever, for a replacement that is refused.
            current.close();
        }
    }

    private List<Queued> takeQueue() {
        List<Queued> taken = queue;
        queue = new ArrayList<>();
        return taken;
    }

    private void watch() {
        if (current != null) {
            current.checkProgress();
        } else if (!queue.isEmpty()) {
            connector.connect();
            if (Clock.now() >= Clock.plusMillis(queue.get(0).at, timeoutMs)) {
                failQueue(new Fault(Fault.Kind.UNSENT, "Cannot connect: the server did not answer in time"));
            }
        }
        if (!queue.isEmpty() || (current != null && !current.pending.isEmpty())) {
            watchdog.set(Clock.inMillis(TICK_MS));
        }
    }

    private final class Connection {
        private final C lettuce;
        private final Set<Exchange> pending = new LinkedHashSet<>();
        private final Loop.Timer retirement = loop.new Timer(this::close);
        private List<Exchange> unwritten = new ArrayList<>();
        private @Nullable Command latest;
        private @Nullable Exchange oldest;
        private long oldestSince;
        private boolean hasServed;
        private @Nullable String stalledNode;

        Connection(C lettuce) {
            this.lettuce = lettuce;
        }

        void send(Command command, Consumer<Reply> then) {
            String node = topology.nodeOf(lettuce, command.key);
            if (node.equals(stalledNode)) {
                // Copies would pile up in Lettuce for as long as the node is silent.
                loop.execute(() -> then.accept(Reply.of(Fault.TIMEOUT.as(Fault.Kind.UNSENT))));
                return;
            }
            Exchange exchange =
                    new Exchange(command, node, then, (done, reply) -> loop.execute(() -> onReply(done, reply)));
            pending.add(exchange);
            unwritten.add(exchange);
            if (unwritten.size() == 1) {
                // After the steps that are already queued, so that their commands share one write.
                loop.execute(this::write);
            }
        }

        private void write() {
            // Netty's own thread writes at once, and would overtake what other threads have queued for it.
            if (latest != null && latest.isNew() && Thread.currentThread() instanceof FastThreadLocalThread) {
                loop.executeSoon(this::write);
                return;
            }
            List<Exchange> batch = unwritten;
            latest = batch.get(batch.size() - 1).command;
            unwritten = new ArrayList<>();
            try {
                topology.write(lettuce, batch);
            } catch (RuntimeException e) {
                batch.forEach(exchange -> exchange.completeExceptionally(e));
            }
        }

        private void onReply(Exchange exchange, Reply reply) {
            pending.remove(exchange);
            hasServed |= reply.fault() == null;
            if (exchange == oldest) {
                oldest = null;
                stalledNode = null;
            }
            if (exchange.wasMoved || reply.is(Fault.Kind.UNSENT)) {
                topology.onDetour();
            }
            if (this == current ? isClosed(lettuce) : pending.isEmpty()) {
                close();
            }
            exchange.then.accept(reply);
        }

        /** A long pipeline is not a silent node: one command must have been the oldest for a whole timeout. */
        void checkProgress() {
            if (oldest == null) {
                oldest = pending.isEmpty() ? null : pending.iterator().next();
                oldestSince = Clock.now();
            } else if (Clock.now() >= Clock.plusMillis(oldestSince, timeoutMs)) {
                stalledNode = oldest.node;
                topology.onStall(Link.this, lettuce, oldest.node);
                if (!topology.nodeOf(lettuce, oldest.command.key).equals(stalledNode)) {
                    failWhere(exchange -> exchange.node.equals(stalledNode), Fault.TIMEOUT);
                }
            }
        }

        void retire() {
            failWhere(exchange -> exchange.node.equals(stalledNode), Fault.TIMEOUT);
            retirement.set(Clock.inMillis(pending.isEmpty() ? 0 : RETIREMENT_MS));
        }

        void close() {
            if (this == current) {
                current = null;
            }
            connections.remove(this);
            retirement.clear();
            failWhere(exchange -> true, Fault.BROKEN);
            // Lettuce logs a warning if a connection is closed twice.
            if (!isClosed(lettuce)) {
                closing = CompletableFuture.allOf(closing, lettuce.closeAsync()).exceptionally(error -> null);
            }
        }

        private void failWhere(Predicate<Exchange> condition, Fault fault) {
            pending.stream().filter(condition).forEach(exchange -> exchange.fail(fault));
        }

        private static boolean isClosed(StatefulConnection<?, ?> connection) {
            return connection instanceof RedisChannelHandler<?, ?> handler && handler.isClosed();
        }
    }
}
