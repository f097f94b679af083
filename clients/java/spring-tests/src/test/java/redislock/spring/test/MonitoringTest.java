package redislock.spring.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static redislock.spring.test.Apps.until;

import io.micrometer.core.instrument.MeterRegistry;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;
import org.springframework.context.ApplicationContext;
import org.springframework.expression.spel.standard.SpelExpressionParser;
import redislock.Hold;
import redislock.LockLostException;
import redislock.RedisLocks;
import redislock.spring.Locked;
import redislock.testing.TestServer;

class MonitoringTest {
    static class Service {
        @Locked("#key")
        public void run(String key, Runnable work) {
            work.run();
        }
    }

    /** What /actuator/health/redisLock shows. By SpEL, since the types differ between the versions of Spring Boot. */
    static Map<?, ?> health(ApplicationContext app) {
        return new SpelExpressionParser()
                .parseExpression("{healthForPath('redisLock')}.![{status: status.code, error: details['error']}][0]")
                .getValue(app.getBean("healthEndpoint"), Map.class);
    }

    @Test
    void healthIsUpWithTheModuleAndDownWithoutTheServer() {
        try (TestServer redis = TestServer.start();
                var app = Apps.on(redis)
                        .properties("redis-lock.command-timeout=1s")
                        .run()) {
            until(() -> health(app).get("status").equals("UP"));
            redis.kill();
            assertThat(health(app).get("status")).isEqualTo("DOWN");
        }
    }

    @Test
    void healthIsDownWhileNoLockCanBeGranted() {
        try (TestServer redis = TestServer.start();
                var app = Apps.start(redis)) {
            redis.call("CONFIG", "SET", "maxmemory", "1");
            assertThat(health(app).get("error")).asString().contains("OOM");
            redis.call("CONFIG", "SET", "maxmemory", "0");
            assertThat(health(app).get("status")).isEqualTo("UP");
            until(() -> redis.call("DBSIZE").equals(0L));
        }
    }

    @Test
    void healthFollowsAClusterFailover() {
        List<TestServer> nodes = new ArrayList<>(TestServer.cluster(2));
        try {
            TestServer failing = nodes.get(1);
            TestServer replica = failing.addClusterReplica();
            nodes.add(replica);
            // Only the failing node can introduce the replica to the other primary.
            until(() -> nodes.get(0).call("CLUSTER", "NODES").toString().contains("slave"));
            try (var app = Apps.on(nodes.get(0))
                    .properties(
                            "redis-lock.command-timeout=1s",
                            "spring.data.redis.cluster.nodes=127.0.0.1:"
                                    + nodes.get(0).port())
                    .run()) {
                until(() -> health(app).get("status").equals("UP"));
                failing.kill();
                assertThat(health(app).get("status")).isEqualTo("DOWN");
                replica.call("CLUSTER", "FAILOVER", "TAKEOVER");
                until(() -> health(app).get("status").equals("UP"));
            }
        } finally {
            nodes.forEach(TestServer::close);
        }
    }

    @Test
    void healthSaysThatTheModuleIsMissing() {
        try (TestServer redis = TestServer.withoutModule();
                var app = Apps.start(redis)) {
            assertThat(health(app).get("status")).isEqualTo("DOWN");
            assertThat(health(app).get("error")).asString().contains("module");
        }
    }

    @Test
    void healthCanBeSwitchedOff() {
        try (TestServer redis = TestServer.start();
                var app = Apps.on(redis)
                        .properties("management.health.redis-lock.enabled=false")
                        .run()) {
            assertThat(app.containsBean("redisLockHealthIndicator")).isFalse();
        }
    }

    @Test
    void metersCountEveryLockAndDoNotGrowWithKeys() throws Exception {
        try (TestServer redis = TestServer.start();
                var app = Apps.start(redis, Service.class)) {
            Service service = app.getBean(Service.class);
            RedisLocks locks = app.getBean(RedisLocks.class);
            MeterRegistry meters = app.getBean(MeterRegistry.class);
            for (int key = 0; key < 20; key++) {
                service.run("key:" + key, () -> {});
            }
            try (Hold hold = locks.request("k").acquire()) {
                assertThat(locks.request("k").tryAcquire(Duration.ofMillis(100)))
                        .isEmpty();
            }
            assertThatThrownBy(() -> service.run("k", () -> redis.call("DEL", "k")))
                    .isInstanceOf(LockLostException.class);

            until(() -> meters.get("redis.lock.lost").counter().count() == 1);
            assertThat(meters.get("redis.lock.released").counter().count()).isEqualTo(21);
            assertThat(meters.get("redis.lock.hold").timer().count()).isEqualTo(22);
            assertThat(meters.get("redis.lock.wait")
                            .tag("outcome", "acquired")
                            .timer()
                            .count())
                    .isEqualTo(22);
            var busy = meters.get("redis.lock.wait").tag("outcome", "busy").timer();
            assertThat(busy.count()).isOne();
            assertThat(busy.totalTime(TimeUnit.MILLISECONDS)).isGreaterThan(90);
            assertThat(meters.getMeters())
                    .filteredOn(meter -> meter.getId().getName().startsWith("redis.lock."))
                    .hasSize(7);
        }
    }
}
