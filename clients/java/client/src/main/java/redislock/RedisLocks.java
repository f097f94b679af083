package redislock;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.cluster.RedisClusterClient;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.time.Duration;
import java.util.Arrays;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.BiFunction;
import org.jspecify.annotations.Nullable;

/**
 * The locks of one Redis deployment. Make one for the application, and share it between threads.
 *
 * <pre>{@code
 * DistributedLock lock = locks.getLock("stock:42");
 * if (lock.tryLock(10, TimeUnit.SECONDS)) {
 *     try { sell(lock.fence()); } finally { lock.unlock(); }
 * }
 * }</pre>
 *
 * <p>It opens connections of its own, with the address, credentials and TLS settings of the client that it is given. Keys
 * are sent as they are, in UTF-8.
 */
public final class RedisLocks implements AutoCloseable {
    private static final Comparator<String> BYTE_ORDER =
            Comparator.comparing(key -> key.getBytes(UTF_8), Arrays::compareUnsigned);

    private final Session session;

    @SuppressWarnings("ThreadLocalUsage") // The same key in another deployment is another lock.
    private final ThreadLocal<ThreadHolds> threadHolds = ThreadLocal.withInitial(ThreadHolds::new);

    private RedisLocks(Session session) {
        this.session = session;
        Blocking.join(
                session.onEachPrimary(Node.FIRST_CONNECTION_MS, (node, then) -> node.connect(() -> then.accept(null))));
    }

    /** As {@link Builder#build}, with the default settings. */
    public static RedisLocks create(AbstractRedisClient client) {
        return builder().build(client);
    }

    public static Builder builder() {
        return new Builder();
    }

    public DistributedLock getLock(String key) {
        return request(key).asLock();
    }

    /** Takes all the keys or none, across Cluster slots too. */
    public DistributedLock getMultiLock(String... keys) {
        return request(keys).asLock();
    }

    /** Its write lock is the same lock as {@link #getLock}'s. */
    public DistributedReadWriteLock getReadWriteLock(String key) {
        LockRequest request = request(key);
        return new ThreadLock.Pair(request.shared().asLock(Set.of("shared")), request.asLock(Set.of("exclusive")));
    }

    /** Starts a request for exclusive holds with the default lease. A repeated key counts once. */
    public LockRequest request(String... keys) {
        return request(List.of(keys));
    }

    /** As {@link #request(String...)}. */
    public LockRequest request(Collection<String> keys) {
        if (keys.isEmpty()) {
            throw new IllegalArgumentException("A lock needs at least one key");
        }
        Set<String> sorted = new TreeSet<>(BYTE_ORDER);
        sorted.addAll(keys);
        Terms terms = new Terms(Terms.Mode.EXCLUSIVE, session.settings.leaseMs(), true, 0, 0);
        return new LockRequest(session, threadHolds, List.copyOf(sorted), terms, List.of());
    }

    /**
     * Checks, within one command timeout, that every primary has a module that this library can use. It changes nothing.
     *
     * @throws LockUnavailableException if one does not answer
     * @throws LockException if its module is missing or too old, or the user may not call it
     */
    public void checkModule() {
        Blocking.checkThread();
        Call probe = new Call(Call.Verb.INFO, "lock:module-check").add("COUNT").add(0);
        Optional<Fault> fault = Blocking.join(session.onEachPrimary(
                session.settings.timeoutMs(),
                (node, then) -> node.send(probe, false, reply -> {
                    // Only a command that the server knows is redirected, or has its key checked.
                    boolean isKnown = reply.is(Fault.Kind.MOVED)
                            || reply.is(Fault.Kind.ASK)
                            || (reply.is(Fault.Kind.REFUSED)
                                    && reply.problem().text().matches("NOPERM .* keys?\\b.*"));
                    then.accept(isKnown ? null : reply.fault());
                })));
        if (fault.isPresent()) {
            throw fault.get().toException();
        }
    }

    /**
     * Ends the library's threads and connections, within one command timeout, and leaves the Lettuce client open. Waits end
     * with {@link IllegalStateException}. Holds are lost, but stay on the server until their leases end, since work may
     * still be running under them.
     */
    @Override
    public void close() {
        Blocking.checkThread();
        Blocking.join(session.close());
    }

    /** Settings for all the locks of a {@link RedisLocks}. */
    public static final class Builder {
        private static final int MAX_LABEL_BYTES = 128;

        private long leaseMs = 30_000;
        private long timeoutMs = 2000;
        private int replicas;
        private int connections = 20;
        private String label = "";
        private @Nullable LockObserver observer;

        private Builder() {}

        /** The lease, which is renewed every third of it: how long a lock outlives a crashed holder. 30 seconds by default. */
        public Builder lease(Duration lease) {
            leaseMs = Settings.positiveMillis("The lease", lease);
            return this;
        }

        /** How long the server may take to answer, whatever the Lettuce client's own timeout. 2 seconds by default. */
        public Builder commandTimeout(Duration timeout) {
            timeoutMs = Settings.positiveMillis("The command timeout", timeout);
            return this;
        }

        /** Counts a grant or renewal only when so many replicas have it. None by default. */
        public Builder replicas(int replicas) {
            if (replicas < 0) {
                throw new IllegalArgumentException("The number of replicas is negative: " + replicas);
            }
            this.replicas = replicas;
            return this;
        }

        /** The most connections to one node: 20 by default, and at least 4. All but 4 are for waiters to block on. */
        public Builder connections(int connections) {
            if (connections < WaitingRoom.OTHER_CONNECTIONS) {
                throw new IllegalArgumentException("At least 4 connections are needed, not " + connections);
            }
            this.connections = connections;
            return this;
        }

        /** Up to 128 bytes to put before the {@code host:pid:uuid} by which {@code LOCK.INFO} shows a holder. */
        public Builder label(String label) {
            if (label.getBytes(UTF_8).length > MAX_LABEL_BYTES) {
                throw new IllegalArgumentException("The label is longer than " + MAX_LABEL_BYTES + " bytes");
            }
            this.label = label.isEmpty() ? "" : label + ":";
            return this;
        }

        public Builder observer(LockObserver observer) {
            this.observer = Objects.requireNonNull(observer, "observer");
            return this;
        }

        /**
         * Connects, for up to 10 seconds. A server that cannot be reached is no error until a lock is asked for.
         *
         * @param client a {@link RedisClient} that was created with a URI, which may be Sentinel's, or a {@link
         *     RedisClusterClient}
         */
        public RedisLocks build(AbstractRedisClient client) {
            if (client instanceof RedisClient single) {
                return open((loop, settings) -> new Servers.Routed(new Router.Single(Node.of(loop, settings, single))));
            }
            if (client instanceof RedisClusterClient cluster) {
                return open((loop, settings) -> new Servers.Routed(new ClusterRouter(loop, settings, cluster)));
            }
            throw new IllegalArgumentException("The client is not a RedisClient or a RedisClusterClient: " + client);
        }

        /**
         * As {@link #build}, for Redlock: each lock is held on a majority of these independent primaries. Such locks are
         * exclusive, and fair only within this process. They have no fence, guarded call, maximum hold, {@code isLocked} or
         * {@code forceUnlock}, which throw {@link UnsupportedOperationException}, and deadlocks are not detected.
         */
        public RedisLocks buildRedlock(List<RedisClient> primaries) {
            if (primaries.isEmpty() || Set.copyOf(primaries).size() < primaries.size()) {
                throw new IllegalArgumentException("Redlock needs a client of its own for each primary");
            }
            if (replicas > 0) {
                throw new IllegalArgumentException("Redlock does not wait for replicas");
            }
            return open((loop, settings) -> new Redlock(
                    loop,
                    primaries.stream()
                            .map(client -> Node.of(loop, settings, client))
                            .toList()));
        }

        private RedisLocks open(BiFunction<Loop, Settings, Servers> servers) {
            Blocking.checkThread();
            String prefix = label + hostName() + ":" + ProcessHandle.current().pid() + ":";
            Settings settings = new Settings(leaseMs, timeoutMs, replicas, connections, prefix, observer);
            Loop loop = new Loop();
            return new RedisLocks(new Session(loop, settings, servers.apply(loop, settings)));
        }

        private static String hostName() {
            try {
                return InetAddress.getLocalHost().getHostName();
            } catch (UnknownHostException e) {
                // A name that does not resolve is only to be had from the message.
                return String.valueOf(e.getMessage()).split(":", 2)[0];
            }
        }
    }
}
