package redislock.spring.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.lang.reflect.InvocationTargetException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.LongConsumer;
import javax.tools.ToolProvider;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.data.redis.core.StringRedisTemplate;
import redislock.testing.TestServer;

/** Compiles and runs the Java in docs/clients.md, which uses Spring Data Redis without the library. */
class PlainCommandsTest {
    static final String IMPORTS = """
            import static java.nio.charset.StandardCharsets.UTF_8;
            import io.lettuce.core.codec.ByteArrayCodec;
            import io.lettuce.core.output.IntegerOutput;
            import java.time.Instant;
            import java.util.UUID;
            import java.util.concurrent.TimeoutException;
            import java.util.function.LongConsumer;
            import java.util.stream.Stream;
            import org.springframework.data.redis.connection.lettuce.LettuceConnection;
            import org.springframework.data.redis.core.StringRedisTemplate;
            """;

    @AutoClose
    static TestServer redis;

    @AutoClose
    static ConfigurableApplicationContext app;

    static Object locks;

    @BeforeAll
    static void start(@TempDir Path directory) throws Exception {
        List<String> snippets = ManualTest.blocks("clients.md", "java");
        assertThat(snippets).hasSize(1);
        Path source = Files.writeString(directory.resolve("PlainLocks.java"), IMPORTS + snippets.get(0));
        assertThat(ToolProvider.getSystemJavaCompiler().run(null, null, null, "-proc:none", source.toString()))
                .isZero();
        redis = TestServer.start();
        app = Apps.start(redis);
        locks = new URLClassLoader(new URL[] {directory.toUri().toURL()})
                .loadClass("PlainLocks")
                .getConstructor(StringRedisTemplate.class)
                .newInstance(app.getBean(StringRedisTemplate.class));
    }

    static Object withLock(String key, LongConsumer work) throws Exception {
        try {
            return locks.getClass()
                    .getMethod("withLock", String.class, LongConsumer.class)
                    .invoke(locks, key, work);
        } catch (InvocationTargetException e) {
            throw (Exception) e.getCause();
        }
    }

    @Test
    void itWaitsItsTurnAndWorksUnderAHigherFence() throws Exception {
        long rivals = (Long) redis.call("LOCK.ACQUIRE", "turn", "rival", "600000");
        List<Object> seen = new ArrayList<>();
        FutureTask<Object> task = new FutureTask<>(() ->
                withLock("turn", fence -> seen.addAll(List.of(fence > rivals, redis.lockInfo("turn", "mode")))));
        new Thread(task).start();
        Apps.until(() -> redis.lockInfo("turn", "waiters").equals(1L));
        assertThat(redis.call("LOCK.RELEASE", "turn", "rival")).isEqualTo(0L);
        task.get(1, TimeUnit.MINUTES);
        assertThat(seen).containsExactly(true, "exclusive");
        assertThat(redis.lockInfo("turn", "mode")).isEqualTo("free");
    }

    @Test
    void itGivesUpWithoutLeavingAPlace() {
        redis.call("LOCK.ACQUIRE", "busy", "rival", "600000");
        assertThatThrownBy(() -> withLock("busy", fence -> {})).isInstanceOf(TimeoutException.class);
        assertThat(redis.lockInfo("busy", "waiters")).isEqualTo(0L);
    }

    @Test
    void workThatFailsFreesTheLock() {
        RuntimeException failure = new IllegalStateException();
        LongConsumer work = fence -> {
            throw failure;
        };
        assertThatThrownBy(() -> withLock("failing", work)).isSameAs(failure);
        assertThat(redis.lockInfo("failing", "mode")).isEqualTo("free");
    }

    @Test
    void aLostLockIsAnError() {
        assertThatThrownBy(() -> withLock("lost", fence -> redis.call("DEL", "lost")))
                .hasStackTraceContaining("NOTHELD");
    }
}
