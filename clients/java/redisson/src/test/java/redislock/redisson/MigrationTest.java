package redislock.redisson;

import static java.util.concurrent.TimeUnit.SECONDS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lettuce.core.RedisClient;
import java.lang.reflect.Method;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.function.Supplier;
import javax.tools.ToolProvider;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.redisson.api.RLock;
import org.redisson.api.RPermitExpirableSemaphore;
import org.redisson.api.RedissonClient;
import redislock.DistributedLock;
import redislock.Hold;
import redislock.LockRequest;
import redislock.RedisLocks;
import redislock.testing.TestServer;

/** "From Redisson" in docs/migrating.md, against Redisson itself. */
@Timeout(60)
@SuppressWarnings("LockNotBeforeTry")
class MigrationTest {
    private static TestServer server;
    private static RedisClient client;
    private static RedisLocks locks;
    private static RedissonClient redisson;

    @BeforeAll
    static void start() {
        server = TestServer.start("lock.string-keys held");
        client = RedisClient.create(server.uri());
        locks = RedisLocks.create(client);
        redisson = Contender.redisson(server.uri());
    }

    @AfterAll
    static void stop() {
        redisson.shutdown(0, 2, SECONDS);
        locks.close();
        client.shutdown();
        server.close();
    }

    @Test
    void methodsOfTheSameNameGiveTheSameResults() throws Exception {
        List<Object> ours = trace(locks.getLock("ours"), DistributedLock.class);
        assertThat(ours)
                .isEqualTo(trace(redisson.getLock("theirs"), RLock.class))
                .contains(2, true, false);
    }

    @Test
    void readAndWriteLocksGiveTheSameResults() throws Exception {
        assertThat(trace(locks.getReadWriteLock("our-pair"), DistributedLock.class))
                .isEqualTo(trace(redisson.getReadWriteLock("their-pair"), RLock.class));
    }

    @Test
    void semaphoresCountTheSame() throws Exception {
        RPermitExpirableSemaphore theirs = redisson.getPermitExpirableSemaphore("their-permits");
        theirs.trySetPermits(5);
        theirs.acquire(3);
        LockRequest ours = locks.request("our-permits").permits(3, 5);
        try (Hold hold = ours.acquire()) {
            assertThat(ours.availablePermits()).isEqualTo(theirs.availablePermits());
        }
    }

    @Test
    void oneKeyCannotServeBoth() {
        redisson.getLock("old").lock();
        assertThatThrownBy(locks.getLock("old")::tryLock).hasMessageContaining("WRONGTYPE");
        locks.getLock("new").lock();
        assertThatThrownBy(redisson.getLock("new")::tryLock).hasMessageContaining("WRONGTYPE");
    }

    @Test
    void onlyRedissonShortensALeaseOnReentry() {
        for (long seconds : new long[] {600, 60}) {
            redisson.getLock("old-lease").lock(seconds, SECONDS);
            locks.getLock("new-lease").lock(seconds, SECONDS);
        }
        assertThat((Long) server.call("PTTL", "old-lease")).isLessThanOrEqualTo(60_000);
        assertThat((Long) server.call("PTTL", "new-lease")).isGreaterThan(60_000);
    }

    @Test
    void theFirstDeploymentExcludesBothOthers(@TempDir Path directory) throws Exception {
        String manual = Files.readString(Path.of("../../../docs/migrating.md"));
        int start = manual.indexOf("```java\n", manual.indexOf("## From Redisson")) + "```java\n".length();
        Path source = Files.writeString(
                directory.resolve("Both.java"), """
                import java.util.concurrent.locks.Lock;
                public class Both {
                    public static void run(org.redisson.api.RedissonClient redisson, redislock.RedisLocks locks, Runnable work) { %s }
                }
                """.formatted(manual.substring(start, manual.indexOf("```", start))));
        assertThat(ToolProvider.getSystemJavaCompiler().run(null, null, null, source.toString()))
                .isZero();
        Supplier<List<Boolean>> othersTry = () -> CompletableFuture.supplyAsync(() -> List.of(
                        redisson.getLock("order:42").tryLock(),
                        locks.getLock("lock:order:42").tryLock()))
                .join();
        List<Boolean> meanwhile = new ArrayList<>();
        try (URLClassLoader loader =
                new URLClassLoader(new URL[] {directory.toUri().toURL()})) {
            loader.loadClass("Both")
                    .getMethod("run", RedissonClient.class, RedisLocks.class, Runnable.class)
                    .invoke(null, redisson, locks, (Runnable) () -> meanwhile.addAll(othersTry.get()));
        }
        assertThat(meanwhile).containsExactly(false, false);
        assertThat(othersTry.get()).containsExactly(true, true);
    }

    private static List<Object> trace(ReadWriteLock pair, Class<?> type) throws Exception {
        List<Object> results = new ArrayList<>();
        String steps = "read.lock write.tryLock write.forceUnlock read.forceUnlock write.lock read.forceUnlock"
                + " read.lock write.unlock read.unlock write.lock write.forceUnlock";
        for (String step : steps.split(" ", -1)) {
            Lock lock = step.startsWith("read") ? pair.readLock() : pair.writeLock();
            results.add(step + " "
                    + type.getMethod(step.substring(step.indexOf('.') + 1)).invoke(lock));
            for (String question : List.of("isLocked", "isHeldByCurrentThread", "getHoldCount")) {
                Method ask = type.getMethod(question);
                results.add(question + " " + ask.invoke(pair.readLock()) + " " + ask.invoke(pair.writeLock()));
            }
        }
        return results;
    }

    private static List<Object> trace(Lock lock, Class<?> type) throws Exception {
        List<Object> results = new ArrayList<>();
        results.add(type.getMethod("tryLock", long.class, long.class, TimeUnit.class)
                .invoke(lock, 1, 60, SECONDS));
        for (String step : List.of("tryLock", "unlock", "unlock", "lock", "forceUnlock", "forceUnlock")) {
            for (String name : List.of(step, "isLocked", "isHeldByCurrentThread", "getHoldCount")) {
                results.add(type.getMethod(name).invoke(lock));
            }
        }
        assertThatThrownBy(lock::unlock).isInstanceOf(IllegalMonitorStateException.class);
        return results;
    }
}
