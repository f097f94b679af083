package redislock;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.assertj.core.api.Assertions.assertThat;

import io.lettuce.core.RedisClient;
import java.time.Duration;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;
import org.awaitility.Awaitility;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Timeout;
import redislock.testing.TestServer;

/** One server for a class, and a new {@link RedisLocks} for each test. */
@Timeout(value = 60, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
abstract class WithServer {
    static TestServer server;
    static RedisClient client;
    RedisLocks locks;

    @BeforeAll
    static void startServer() {
        server = TestServer.start();
        client = RedisClient.create(server.uri());
    }

    @AfterAll
    static void stopServer() {
        client.shutdown();
        server.close();
    }

    @BeforeEach
    void open() {
        server.call("FLUSHALL");
        locks = RedisLocks.builder().commandTimeout(Duration.ofSeconds(20)).build(client);
    }

    @AfterEach
    void close() {
        locks.close();
    }

    static void eventually(Callable<Boolean> condition) {
        Awaitility.await()
                .pollInSameThread()
                .pollInterval(5, MILLISECONDS)
                .atMost(25, SECONDS)
                .until(condition);
    }

    static void awaitWaiters(String key, long count) {
        eventually(() -> server.lockInfo(key, "waiters").equals(count));
    }

    static void takeAsRival(String key) {
        assertThat(server.call("LOCK.ACQUIRE", key, "rival", "600000")).isInstanceOf(Long.class);
    }

    static Thread inThread(FutureTask<?> task) {
        Thread thread = new Thread(task);
        thread.start();
        return thread;
    }
}
