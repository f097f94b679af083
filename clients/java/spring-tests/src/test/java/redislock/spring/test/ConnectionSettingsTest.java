package redislock.spring.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static redislock.spring.test.Apps.until;

import io.lettuce.core.ReadFrom;
import io.lettuce.core.RedisClient;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.function.BooleanSupplier;
import java.util.stream.Stream;
import org.aopalliance.intercept.MethodInterceptor;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.core.env.Environment;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.transaction.support.TransactionTemplate;
import redislock.Hold;
import redislock.LockUnavailableException;
import redislock.RedisLocks;
import redislock.spring.Locked;
import redislock.testing.Certificate;
import redislock.testing.TestServer;

class ConnectionSettingsTest {
    static class Service {
        @Locked(value = "#key", waitTime = "${test.wait:0}")
        public boolean locked(String key, BooleanSupplier work) {
            return work.getAsBoolean();
        }
    }

    record LastWords(Service service, RedisLocks locks) implements DisposableBean {
        static volatile boolean spoken;

        @Override
        public void destroy() {
            spoken = service.locked("last", () -> true);
        }
    }

    static class OwnFactory {
        @Bean
        RedisConnectionFactory factory(Environment environment) {
            return new LettuceConnectionFactory(
                    LettuceConnectionFactory.createRedisConfiguration(environment.getRequiredProperty("test.uri")));
        }
    }

    static class StaticReplicas {
        @Bean
        RedisConnectionFactory factory(@Value("${test.replica}") int replica, @Value("${test.primary}") int primary) {
            return new LettuceConnectionFactory(
                    new RedisStaticMasterReplicaConfiguration("127.0.0.1", replica).node("127.0.0.1", primary));
        }
    }

    static class ReadsFromReplicas {
        @Bean
        RedisConnectionFactory factory(@Value("${test.replica}") int replica) {
            return new LettuceConnectionFactory(
                    new RedisStandaloneConfiguration("127.0.0.1", replica),
                    LettuceClientConfiguration.builder()
                            .readFrom(ReadFrom.REPLICA_PREFERRED)
                            .build());
        }
    }

    static final String JEDIS = "spring.data.redis.client-type=jedis";
    static Certificate tls;
    final List<TestServer> servers = new ArrayList<>();

    @BeforeAll
    static void certify(@TempDir Path directory) throws Exception {
        tls = Certificate.in(directory);
    }

    @AfterEach
    void stop() {
        servers.forEach(TestServer::close);
    }

    TestServer keep(TestServer server) {
        servers.add(server);
        return server;
    }

    static void assertLocksWhereTheDataIs(SpringApplicationBuilder builder) {
        try (var app = builder.sources(Service.class).run()) {
            assertLocksWhereTheDataIs(app);
        }
    }

    static void assertLocksWhereTheDataIs(ApplicationContext app) {
        StringRedisTemplate data = app.getBean(StringRedisTemplate.class);
        // In a Cluster of three, each of these is on another node.
        for (String key : List.of("a", "b", "c")) {
            assertThat(app.getBean(Service.class).locked(key, () -> data.hasKey(key)))
                    .isTrue();
            assertThat(data.hasKey(key)).isFalse();
        }
        app.getBean(RedisLocks.class).checkModule();
    }

    @Test
    void standaloneWithAPasswordAndADatabase() {
        assertLocksWhereTheDataIs(Apps.on(keep(TestServer.start("requirepass secret")))
                .properties("spring.data.redis.password=secret", "spring.data.redis.database=3"));
    }

    @Test
    void aUrlWithAUser() {
        TestServer redis = keep(TestServer.start("user default off", "user app on >secret ~* &* +@all"));
        assertLocksWhereTheDataIs(
                Apps.on(redis).properties("spring.data.redis.url=redis://app:secret@127.0.0.1:" + redis.port()));
    }

    @Test
    void standaloneWithMutualTls() {
        int port = TestServer.freePort();
        assertLocksWhereTheDataIs(Apps.on(keep(TestServer.start(tls.serving(port))))
                .properties("spring.data.redis.port=" + port)
                .properties(tls.properties()));
    }

    @Test
    void sentinel() {
        TestServer sentinel = keep(TestServer.sentinel("main", keep(TestServer.start())));
        assertLocksWhereTheDataIs(Apps.on(sentinel)
                .properties(
                        "spring.data.redis.database=2",
                        "spring.data.redis.sentinel.master=main",
                        "spring.data.redis.sentinel.nodes=127.0.0.1:" + sentinel.port()));
    }

    @Test
    void sentinelWithTlsAndTwoPasswords() {
        int primaryPort = TestServer.freePort();
        TestServer primary = keep(TestServer.start(tls.serving(primaryPort), "requirepass data"));
        int sentinelPort = TestServer.freePort();
        TestServer sentinel = keep(TestServer.sentinel(
                "plain",
                primary,
                tls.serving(sentinelPort),
                "tls-replication yes",
                "requirepass watch",
                "sentinel monitor secure 127.0.0.1 " + primaryPort + " 1",
                "sentinel auth-pass secure data"));
        assertLocksWhereTheDataIs(Apps.on(sentinel)
                .properties(tls.properties())
                .properties(
                        "spring.data.redis.password=data",
                        "spring.data.redis.sentinel.password=watch",
                        "spring.data.redis.sentinel.master=secure",
                        "spring.data.redis.sentinel.nodes=127.0.0.1:" + sentinelPort));
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void clusterWithAPassword(boolean secure) {
        int port = 0;
        for (int index = 0; index < 3; index++) {
            String bus = "" + TestServer.freePort();
            port = TestServer.freePort();
            TestServer node = TestServer.start(
                    "cluster-enabled yes",
                    "cluster-port " + bus,
                    secure ? tls.serving(port) + "\ntls-cluster yes" : "");
            port = secure ? port : node.port();
            node.call("CLUSTER", "ADDSLOTSRANGE", "" + 16384 * index / 3, "" + (16384 * (index + 1) / 3 - 1));
            for (TestServer other : servers) {
                other.call("CLUSTER", "MEET", "127.0.0.1", "" + port, bus);
            }
            keep(node);
        }
        for (TestServer node : servers) {
            until(() -> node.call("CLUSTER", "INFO").toString().contains("cluster_state:ok"));
            assertThat(node.call("CONFIG", "SET", "requirepass", "secret")).isEqualTo("OK");
        }
        assertLocksWhereTheDataIs(Apps.on(servers.get(0))
                .properties(secure ? tls.properties() : new String[0])
                .properties("spring.data.redis.password=secret", "spring.data.redis.cluster.nodes=127.0.0.1:" + port));
    }

    @Test
    void theApplicationsOwnFactoryOutranksTheProperties() {
        TestServer its = keep(TestServer.start());
        assertLocksWhereTheDataIs(
                Apps.on(keep(TestServer.withoutModule()), OwnFactory.class).properties("test.uri=" + its.uri()));
    }

    @ParameterizedTest
    @ValueSource(classes = {StaticReplicas.class, ReadsFromReplicas.class})
    void anApplicationThatReadsFromReplicasLocksOnThePrimary(Class<?> factory) {
        TestServer primary = keep(TestServer.start());
        TestServer replica = keep(TestServer.start("replicaof 127.0.0.1 " + primary.port()));
        until(() -> replica.call("INFO", "replication").toString().contains("master_link_status:up"));
        try (var app = Apps.on(replica, factory, Service.class)
                .properties("test.primary=" + primary.port(), "test.replica=" + replica.port())
                .run()) {
            assertThat(app.getBean(Service.class)
                            .locked("k", () -> primary.call("EXISTS", "k").equals(1L)))
                    .isTrue();
        }
    }

    @Test
    void anApplicationOnJedisLocksWhereItsDataIs() {
        int port = TestServer.freePort();
        assertLocksWhereTheDataIs(Apps.on(keep(TestServer.start(tls.serving(port), "requirepass secret")))
                .properties(
                        JEDIS,
                        "spring.data.redis.port=" + port,
                        "spring.data.redis.password=secret",
                        "spring.data.redis.database=3")
                .properties(tls.properties()));
        TestServer sentinel = keep(TestServer.sentinel("main", keep(TestServer.start())));
        assertLocksWhereTheDataIs(Apps.on(sentinel)
                .properties(
                        JEDIS,
                        "spring.data.redis.sentinel.master=main",
                        "spring.data.redis.sentinel.nodes=127.0.0.1:" + sentinel.port()));
        TestServer node = keep(TestServer.cluster(1).get(0));
        assertLocksWhereTheDataIs(
                Apps.on(node).properties(JEDIS, "spring.data.redis.cluster.nodes=127.0.0.1:" + node.port()));
    }

    /** As Redisson's starter declares one. */
    static class ForeignFactory {
        @Bean
        RedisConnectionFactory redisConnectionFactory() {
            return ProxyFactory.getProxy(RedisConnectionFactory.class, (MethodInterceptor) call -> null);
        }
    }

    @Test
    void besideAnyOtherFactoryThePropertiesGiveTheAddress() {
        TestServer redis = keep(TestServer.start());
        try (var app = Apps.on(redis, ForeignFactory.class, Service.class)
                .properties("redis-lock.key-prefix=app:")
                .run()) {
            assertThat(app.getBean(Service.class)
                            .locked("k", () -> redis.call("EXISTS", "app:k").equals(1L)))
                    .isTrue();
        }
    }

    @Test
    void aHoldOutlivesAReconnectionWhileTheFirstSentinelIsFrozen() throws Exception {
        TestServer primary = keep(TestServer.start());
        TestServer first = keep(TestServer.sentinel("main", primary));
        TestServer second = keep(TestServer.sentinel("main", primary));
        try (var app = Apps.on(primary)
                        .properties(
                                "redis-lock.command-timeout=2s",
                                "spring.data.redis.sentinel.master=main",
                                "spring.data.redis.sentinel.nodes=127.0.0.1:%d,127.0.0.1:%d"
                                        .formatted(first.port(), second.port()))
                        .run();
                Hold hold = app.getBean(RedisLocks.class).request("k").acquire()) {
            first.freeze();
            long end = (Long) primary.call("PEXPIRETIME", "k");
            primary.call("CLIENT", "KILL", "TYPE", "normal");
            until(() -> (Long) primary.call("PEXPIRETIME", "k") != end);
            assertThat(hold.isValid()).isTrue();
        }
    }

    @Test
    void theApplicationsOwnRedlockServesTheAnnotation() {
        List<RedisClient> clients = Stream.generate(
                        () -> RedisClient.create(keep(TestServer.start()).uri()))
                .limit(3)
                .toList();
        try (RedisLocks own = RedisLocks.builder()
                        .commandTimeout(Duration.ofSeconds(20))
                        .buildRedlock(clients);
                var app = Apps.on(keep(TestServer.withoutModule()), Service.class)
                        .initializers(context -> context.getBeanFactory().registerSingleton("own", own))
                        .run()) {
            BooleanSupplier isOnAMajority = () -> servers.stream()
                            .filter(server -> server.call("EXISTS", "k").equals(1L))
                            .count()
                    >= 2;
            Boolean held = app.getBean(TransactionTemplate.class)
                    .execute(status -> app.getBean(Service.class).locked("k", isOnAMajority));
            assertThat(held).isTrue();
        } finally {
            clients.forEach(RedisClient::shutdown);
        }
    }

    @Test
    void replicasAreWaitedFor() {
        try (var app = Apps.on(keep(TestServer.start()), Service.class)
                .properties("redis-lock.replicas=1", "redis-lock.command-timeout=1s")
                .run()) {
            assertThatThrownBy(() -> app.getBean(Service.class).locked("k", () -> true))
                    .isInstanceOf(LockUnavailableException.class);
        }
    }

    @Test
    void locksOutliveAStopOfTheContextAndEndWithIt() {
        TestServer redis = keep(TestServer.start());
        try (var app = Apps.start(redis, Service.class, LastWords.class)) {
            app.stop();
            app.start();
            assertLocksWhereTheDataIs(app);
        }
        assertThat(LastWords.spoken).isTrue();
        until(() -> redis.call("INFO", "clients").toString().contains("connected_clients:1\r"));
    }
}
