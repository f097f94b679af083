package redislock.spring;

import io.lettuce.core.ClientOptions;
import io.lettuce.core.SslOptions;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.autoconfigure.data.redis.RedisConnectionDetails;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.data.redis.autoconfigure.DataRedisConnectionDetails;
import org.springframework.boot.ssl.SslBundle;
import org.springframework.core.env.Environment;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.RedisConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisNode;
import org.springframework.data.redis.connection.RedisPassword;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.util.ClassUtils;

/** Reads Spring Boot's connection details, twice: version 4 moved their types. */
final class BootDetails {
    private static final boolean IS_BOOT_3 = ClassUtils.isPresent(
            "org.springframework.boot.autoconfigure.data.redis.RedisConnectionDetails",
            BootDetails.class.getClassLoader());

    private final ConfigurableListableBeanFactory beans;
    private final Environment environment;

    private BootDetails(ConfigurableListableBeanFactory beans, Environment environment) {
        this.beans = beans;
        this.environment = environment;
    }

    static Optional<Endpoint> find(ConfigurableListableBeanFactory beans, Environment environment) {
        BootDetails reader = new BootDetails(beans, environment);
        return IS_BOOT_3 ? reader.new Boot3().read() : reader.new Boot4().read();
    }

    /** With no address set, the details say localhost, wherever a factory of the application's own may lead. */
    private <T> Optional<T> details(Class<T> type) {
        return Optional.ofNullable(beans.getBeanProvider(type).getIfUnique())
                .filter(details -> !details.getClass().getSimpleName().startsWith("Properties")
                        || isAddressSet()
                        || Arrays.stream(beans.getBeanNamesForType(RedisConnectionFactory.class))
                                .anyMatch(this::isBoots));
    }

    private boolean isAddressSet() {
        return Stream.of("url", "host", "port", "sentinel.nodes", "cluster.nodes", "masterreplica.nodes")
                .anyMatch(name -> Binder.get(environment)
                        .bind("spring.data.redis." + name, Bindable.listOf(String.class))
                        .isBound());
    }

    private boolean isBoots(String bean) {
        return beans.containsBeanDefinition(bean)
                && String.valueOf(beans.getBeanDefinition(bean).getFactoryBeanName())
                        .startsWith("org.springframework.boot.");
    }

    private <C extends RedisConfiguration & RedisConfiguration.WithAuthentication> Endpoint endpoint(
            C servers, @Nullable String user, @Nullable String password, @Nullable SslBundle bundle) {
        servers.setUsername(user);
        servers.setPassword(RedisPassword.of(password));
        var client = LettuceClientConfiguration.builder();
        if (bundle != null
                || environment.getProperty("spring.data.redis.url", "").startsWith("rediss:")) {
            client.useSsl();
        }
        if (bundle != null) {
            SslOptions.Builder ssl = SslOptions.builder()
                    .keyManager(bundle.getManagers().getKeyManagerFactory())
                    .trustManager(bundle.getManagers().getTrustManagerFactory());
            Optional.ofNullable(bundle.getOptions().getCiphers()).ifPresent(ssl::cipherSuites);
            Optional.ofNullable(bundle.getOptions().getEnabledProtocols()).ifPresent(ssl::protocols);
            client.clientOptions(ClientOptions.builder().sslOptions(ssl.build()).build());
        }
        return new Endpoint(servers, client.build());
    }

    private static RedisStandaloneConfiguration standalone(String host, int port, int database) {
        RedisStandaloneConfiguration server = new RedisStandaloneConfiguration(host, port);
        server.setDatabase(database);
        return server;
    }

    private static RedisSentinelConfiguration sentinels(
            String name, Stream<RedisNode> nodes, int database, @Nullable String user, @Nullable String password) {
        RedisSentinelConfiguration service = new RedisSentinelConfiguration().master(name);
        nodes.forEach(service::addSentinel);
        service.setDatabase(database);
        service.setSentinelUsername(user);
        service.setSentinelPassword(RedisPassword.of(password));
        return service;
    }

    private static RedisClusterConfiguration cluster(Stream<RedisNode> nodes) {
        RedisClusterConfiguration cluster = new RedisClusterConfiguration();
        nodes.forEach(cluster::addClusterNode);
        return cluster;
    }

    private final class Boot3 {
        Optional<Endpoint> read() {
            return details(RedisConnectionDetails.class).map(this::convert);
        }

        private Endpoint convert(RedisConnectionDetails details) {
            String user = details.getUsername();
            String password = details.getPassword();
            var service = details.getSentinel();
            if (service != null) {
                var servers = sentinels(
                        service.getMaster(),
                        nodes(service.getNodes()),
                        service.getDatabase(),
                        service.getUsername(),
                        service.getPassword());
                return endpoint(servers, user, password, service.getSslBundle());
            }
            var cluster = details.getCluster();
            if (cluster != null) {
                return endpoint(cluster(nodes(cluster.getNodes())), user, password, cluster.getSslBundle());
            }
            var server = details.getStandalone();
            return endpoint(
                    standalone(server.getHost(), server.getPort(), server.getDatabase()),
                    user,
                    password,
                    server.getSslBundle());
        }

        private Stream<RedisNode> nodes(List<RedisConnectionDetails.Node> nodes) {
            return nodes.stream().map(node -> new RedisNode(node.host(), node.port()));
        }
    }

    private final class Boot4 {
        Optional<Endpoint> read() {
            return details(DataRedisConnectionDetails.class).map(this::convert);
        }

        private Endpoint convert(DataRedisConnectionDetails details) {
            String user = details.getUsername();
            String password = details.getPassword();
            SslBundle bundle = details.getSslBundle();
            var service = details.getSentinel();
            if (service != null) {
                var servers = sentinels(
                        service.getMaster(),
                        nodes(service.getNodes()),
                        service.getDatabase(),
                        service.getUsername(),
                        service.getPassword());
                return endpoint(servers, user, password, bundle);
            }
            var cluster = details.getCluster();
            if (cluster != null) {
                return endpoint(cluster(nodes(cluster.getNodes())), user, password, bundle);
            }
            var list = details.getMasterReplica();
            if (list != null) {
                var first = list.getNodes().get(0);
                var servers = new RedisStaticMasterReplicaConfiguration(first.host(), first.port());
                list.getNodes().stream().skip(1).forEach(node -> servers.addNode(node.host(), node.port()));
                servers.setDatabase(list.getDatabase());
                return endpoint(servers, user, password, bundle);
            }
            var server = Objects.requireNonNull(details.getStandalone());
            return endpoint(
                    standalone(server.getHost(), server.getPort(), server.getDatabase()), user, password, bundle);
        }

        private Stream<RedisNode> nodes(List<DataRedisConnectionDetails.Node> nodes) {
            return nodes.stream().map(node -> new RedisNode(node.host(), node.port()));
        }
    }
}
