package redislock.spring.test;

import static org.awaitility.Awaitility.await;

import java.time.Duration;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import org.springframework.boot.Banner;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.core.env.StandardEnvironment;
import redislock.testing.TestServer;

/** Applications as users have them: the starter is found on the class path. */
final class Apps {
    @EnableAutoConfiguration
    static class Base {}

    private Apps() {}

    /** The port is always a test server's, so that no mistake can lead to the default one. */
    static SpringApplicationBuilder on(TestServer redis, Class<?>... beans) {
        // A developer's SPRING_DATA_REDIS_URL would outrank it.
        StandardEnvironment environment = new StandardEnvironment();
        environment.getPropertySources().remove(StandardEnvironment.SYSTEM_ENVIRONMENT_PROPERTY_SOURCE_NAME);
        return new SpringApplicationBuilder(beans)
                .environment(environment)
                .sources(Base.class)
                .bannerMode(Banner.Mode.OFF)
                .registerShutdownHook(false)
                .properties(
                        "spring.data.redis.host=127.0.0.1",
                        "spring.data.redis.port=" + redis.port(),
                        "spring.data.redis.repositories.enabled=false",
                        // Spring Boot 3 would start Hibernate for every test.
                        "spring.autoconfigure.exclude="
                                + "org.springframework.boot.autoconfigure.orm.jpa.HibernateJpaAutoConfiguration",
                        "redis-lock.command-timeout=20s");
    }

    static ConfigurableApplicationContext start(TestServer redis, Class<?>... beans) {
        return on(redis, beans).run();
    }

    static void until(Callable<Boolean> condition) {
        await().pollInSameThread()
                .pollInterval(Duration.ofMillis(10))
                .atMost(Duration.ofMinutes(1))
                .until(condition);
    }

    static <T> T onAnotherThread(Callable<T> work) {
        FutureTask<T> task = new FutureTask<>(work);
        new Thread(task).start();
        try {
            return task.get(1, TimeUnit.MINUTES);
        } catch (Exception e) {
            throw new AssertionError(e);
        }
    }
}
