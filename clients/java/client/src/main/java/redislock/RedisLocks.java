package redislock;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.codec.ByteArrayCodec;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import redislock.internal.adapter.Adapter;
import redislock.internal.adapter.ClusterAdapter;
import redislock.internal.adapter.InMemoryAdapter;
import redislock.internal.adapter.LettuceVersion;
import redislock.internal.adapter.StandaloneAdapter;
import redislock.internal.adapter.Uris;
import redislock.internal.hold.Probes;
import redislock.internal.hold.Session;
import redislock.internal.hold.Settings;
import redislock.internal.hold.Terms;
import redislock.internal.loop.Loop;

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
 * are sent in UTF-8.
 */
public final class RedisLocks implements AutoCloseable {
    private final Client client;
    private final Session session;

    private RedisLocks(Client client) {
        this.client = client;
        this.session = client.session;
    }

    /** As {@link Builder#build(AbstractRedisClient)}, with the default settings. */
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
        return new ThreadLock.Pair(
                request.shared().asLock(ThreadLock.Side.READ), request.asLock(ThreadLock.Side.WRITE));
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
        Set<String> sorted = new TreeSet<>(Keys.BYTE_ORDER);
        sorted.addAll(keys);
        Terms terms = new Terms(Terms.Mode.EXCLUSIVE, session.settings.leaseMs(), true, 0, 0, 0);
        return new LockRequest(client, List.copyOf(sorted), terms, List.of());
    }

    /**
     * Checks, within one command timeout, that every primary has a module that this library can use. It changes nothing.
     *
     * @throws LockUnavailableException if one does not answer
     * @throws LockException if its module is missing or too old, or the user may not call it
     */
    public void checkModule() {
        Blocking.checkThread();
        Blocking.succeed(new Probes(session).checkModule());
    }

    /**
     * As {@link #checkModule}, and also that every primary grants locks now: it takes and frees one whose key begins with
     * {@code lock:probe:}. Under Redlock a majority is enough.
     *
     * @throws LockUnavailableException if one does not answer, or has stopped granting for a time
     */
    public void checkGrants() {
        Blocking.checkThread();
        Blocking.succeed(new Probes(session).checkGrants());
    }

    /**
     * Ends the waits with {@link IllegalStateException}, and refuses new ones. Holds are renewed until they are released,
     * since work may be running under them, and the library's threads and connections end with the last. If there is none,
     * this waits for that end, for up to one command timeout. The Lettuce client stays open.
     */
    @Override
    public void close() {
        Blocking.checkThread();
        boolean hasHolds = Blocking.join(session.close());
        if (!hasHolds) {
            Blocking.join(session.ended);
        }
    }

    /**
     * As {@link #close}, without blocking. The future completes when the last hold has ended and the connections are closed,
     * which is the time to shut the Lettuce client down.
     */
    public CompletableFuture<Void> closeAsync() {
        return session.close().thenCompose(hasHolds -> session.ended).thenRunAsync(() -> {}, session.callbacks());
    }

    /** Settings for all the locks of a {@link RedisLocks}. */
    public static final class Builder {
        private static final int MAX_LABEL_BYTES = 128;

        private long leaseMs = 30_000;
        private long timeoutMs = 2000;
        private int replicas;
        private String keyPrefix = "";
        private String label = "";
        private @Nullable LockObserver observer;

        private Builder() {}

        /** The lease, which is renewed every third of it: how long a lock outlives a crashed holder. 30 seconds by default. */
        public Builder lease(Duration lease) {
            leaseMs = Durations.positiveMillis("The lease", lease);
            return this;
        }

        /** How long the server may take to answer, whatever the Lettuce client's own timeout. 2 seconds by default. */
        public Builder commandTimeout(Duration timeout) {
            timeoutMs = Durations.positiveMillis("The command timeout", timeout);
            return this;
        }

        /** Counts a grant or renewal only when at least so many replicas have it. The default, 0, leaves that to the server. */
        public Builder replicas(int replicas) {
            if (replicas < 0) {
                throw new IllegalArgumentException("The number of replicas is negative: " + replicas);
            }
            this.replicas = replicas;
            return this;
        }

        /** Goes before the key of every lock on the server. A guarded call's target does not get it. */
        public Builder keyPrefix(String prefix) {
            this.keyPrefix = Objects.requireNonNull(prefix, "prefix");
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
                return open(false, loop -> List.of(adapter(loop, single)));
            }
            if (client instanceof RedisClusterClient cluster) {
                return open(false, loop -> List.of(new ClusterAdapter(loop, timeoutMs, cluster)));
            }
            throw new IllegalArgumentException("The client is not a RedisClient or a RedisClusterClient: " + client);
        }

        /**
         * As {@link #build(AbstractRedisClient)}, for the server or the Sentinels of this URI. Prefer it under Sentinel. A
         * client does not show its URI, and only with that can the library connect under its own timeout, and so get past a
         * Sentinel that is frozen.
         */
        public RedisLocks build(RedisClient client, RedisURI uri) {
            return open(
                    false,
                    loop -> List.of(new StandaloneAdapter(loop, timeoutMs, Uris.primary(client, uri, timeoutMs))));
        }

        /**
         * As {@link #build(AbstractRedisClient)}, for whichever of these nodes is the primary, as Lettuce's {@code
         * MasterReplica} finds it. A single node may be a replica, and is then asked for its primary.
         */
        public RedisLocks buildMasterReplica(RedisClient client, List<RedisURI> nodes) {
            if (nodes.isEmpty()) {
                throw new IllegalArgumentException("At least one node is needed");
            }
            List<RedisURI> copy = List.copyOf(nodes);
            return open(
                    false,
                    loop -> List.of(
                            new StandaloneAdapter(loop, timeoutMs, Uris.primaryAmong(client, copy, timeoutMs))));
        }

        /**
         * For tests with no server: locks that exclude only the users of this one object. They have no guarded call, and a
         * deadlock between owners lasts until a wait ends.
         */
        public RedisLocks buildInMemoryForTests() {
            return open(false, loop -> List.of(new InMemoryAdapter(loop)));
        }

        /**
         * As {@link #build(AbstractRedisClient)}, for Redlock: each lock is held on a majority of these independent primaries. Such locks are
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
            return open(
                    true,
                    loop -> primaries.stream()
                            .map(client -> adapter(loop, client))
                            .toList());
        }

        private Adapter adapter(Loop loop, RedisClient client) {
            return new StandaloneAdapter(loop, timeoutMs, () -> client.connect(ByteArrayCodec.INSTANCE));
        }

        private RedisLocks open(boolean isRedlock, Function<Loop, List<Adapter>> adapters) {
            Blocking.checkThread();
            LettuceVersion.check().ifPresent(tooOld -> {
                throw Errors.of(tooOld);
            });
            String tokenPrefix =
                    label + hostName() + ":" + ProcessHandle.current().pid() + ":";
            LockObserver told = observer;
            Settings.HoldObserver holdObserver = told == null
                    ? null
                    : (key, wasLost, nanos) -> told.holdEnded(key, wasLost, Duration.ofNanos(nanos));
            Settings settings = new Settings(leaseMs, timeoutMs, replicas, keyPrefix, tokenPrefix, holdObserver);
            Loop loop = new Loop();
            Session session = new Session(loop, settings, adapters.apply(loop), isRedlock);
            Blocking.join(session.open());
            return new RedisLocks(new Client(session, told));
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
