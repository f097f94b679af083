package redislock.spring;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.ClusterClientOptions;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.resource.ClientResources;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.RedisConfiguration;
import org.springframework.data.redis.connection.RedisNode;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.data.redis.connection.RedisSocketConfiguration;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.RedisCredentialsProviderFactory;
import redislock.RedisLocks;

/**
 * The locks, on a Lettuce client and threads of their own. The application's client is shut down whenever its context stops,
 * and its threads when it closes, while work may still be running under a lock.
 */
final class LockClient implements DisposableBean {
    private static final RedisCredentialsProviderFactory FIXED_CREDENTIALS = new RedisCredentialsProviderFactory() {};

    private final RedisConfiguration servers;
    private final LettuceClientConfiguration settings;
    private final Duration timeout;
    private final ClientResources resources;
    private final AbstractRedisClient client;
    private final RedisLocks locks;

    LockClient(Endpoint endpoint, Duration timeout, RedisLocks.Builder builder) {
        this.servers = endpoint.servers();
        this.settings = endpoint.client();
        this.timeout = timeout;
        ClientResources.Builder own =
                ClientResources.builder().ioThreadPoolSize(2).computationThreadPoolSize(2);
        settings.getClientResources()
                .ifPresent(theirs -> own.addressResolverGroup(theirs.addressResolverGroup())
                        .socketAddressResolver(theirs.socketAddressResolver())
                        .nettyCustomizer(theirs.nettyCustomizer()));
        resources = own.build();
        ClientOptions options = settings.getClientOptions().orElseGet(ClientOptions::create);
        if (servers instanceof RedisClusterConfiguration nodes) {
            RedisClusterClient cluster = RedisClusterClient.create(
                    resources, nodes.getClusterNodes().stream().map(this::uri).toList());
            cluster.setOptions(
                    options instanceof ClusterClientOptions same
                            ? same
                            : ClusterClientOptions.builder(options).build());
            client = cluster;
            locks = builder.build(cluster);
        } else {
            RedisClient single = RedisClient.create(resources);
            single.setOptions(options);
            client = single;
            locks = build(builder, single);
        }
    }

    RedisLocks locks() {
        return locks;
    }

    /** If work still holds a lock, the client ends after that, and the context does not wait for it. */
    @Override
    @SuppressWarnings("FutureReturnValueIgnored") // The threads end by themselves.
    public void destroy() {
        locks.closeAsync()
                .thenCompose(ended -> client.shutdownAsync(0, 2, SECONDS))
                .thenRun(() -> resources.shutdown(0, 2, SECONDS))
                .copy()
                .completeOnTimeout(null, 1, SECONDS)
                .join();
    }

    private RedisLocks build(RedisLocks.Builder builder, RedisClient single) {
        if (servers instanceof RedisSentinelConfiguration service) {
            RedisURI.Builder uri = RedisURI.builder()
                    .withSentinelMasterId(
                            Objects.requireNonNull(service.getMaster()).getName());
            for (RedisNode node : service.getSentinels()) {
                RedisURI sentinel = uri(node);
                sentinel.setCredentialsProvider(credentials().createSentinelCredentialsProvider(service));
                uri.withSentinel(sentinel);
            }
            return builder.build(single, finish(uri));
        }
        if (servers instanceof RedisSocketConfiguration socket) {
            return builder.build(single, finish(RedisURI.Builder.socket(socket.getSocket())));
        }
        if (servers instanceof RedisStaticMasterReplicaConfiguration list) {
            return builder.buildMasterReplica(
                    single, list.getNodes().stream().map(this::uri).toList());
        }
        RedisURI uri = uri((RedisStandaloneConfiguration) servers);
        // An application that reads from replicas may give the address of one.
        return settings.getReadFrom().isPresent()
                ? builder.buildMasterReplica(single, List.of(uri))
                : builder.build(single, uri);
    }

    private RedisURI uri(RedisNode node) {
        return finish(
                RedisURI.Builder.redis(Objects.requireNonNull(node.getHost()), Objects.requireNonNull(node.getPort())));
    }

    private RedisURI uri(RedisStandaloneConfiguration node) {
        return finish(RedisURI.Builder.redis(node.getHostName(), node.getPort()));
    }

    private RedisURI finish(RedisURI.Builder uri) {
        settings.getClientName().ifPresent(uri::withClientName);
        return uri.withAuthentication(credentials().createCredentialsProvider(servers))
                .withDatabase(RedisConfiguration.getDatabaseOrElse(servers, () -> 0))
                .withSsl(settings.isUseSsl())
                .withVerifyPeer(settings.getVerifyMode())
                .withStartTls(settings.isStartTls())
                .withTimeout(timeout)
                .build();
    }

    private RedisCredentialsProviderFactory credentials() {
        return settings.getRedisCredentialsProviderFactory().orElse(FIXED_CREDENTIALS);
    }
}
