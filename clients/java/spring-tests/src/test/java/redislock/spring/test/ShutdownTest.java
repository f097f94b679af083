package redislock.spring.test;

import static org.assertj.core.api.Assertions.assertThat;
import static redislock.spring.test.Apps.until;

import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.springframework.scheduling.annotation.Async;
import org.springframework.scheduling.annotation.EnableAsync;
import org.springframework.scheduling.concurrent.ThreadPoolTaskExecutor;
import org.springframework.transaction.annotation.Transactional;
import redislock.Hold;
import redislock.RedisLocks;
import redislock.spring.Locked;
import redislock.testing.TestServer;

/** SIGTERM has Spring Boot close the context. */
class ShutdownTest {
    @EnableAsync
    static class Jobs {
        @Async
        @Locked("'job'")
        @Transactional
        public CompletableFuture<Boolean> run(Supplier<Boolean> work) {
            return CompletableFuture.completedFuture(work.get());
        }
    }

    @AutoClose
    final TestServer redis = TestServer.start();

    @Test
    void aJobThatTheExecutorWaitsForKeepsItsLockAndCanTakeMore() throws Exception {
        var app = Apps.on(redis, Jobs.class)
                .properties(
                        "spring.task.execution.shutdown.await-termination=true",
                        "spring.task.execution.shutdown.await-termination-period=1m")
                .run();
        RedisLocks locks = app.getBean(RedisLocks.class);
        var executor = app.getBean(ThreadPoolTaskExecutor.class).getThreadPoolExecutor();
        CompletableFuture<Boolean> job = app.getBean(Jobs.class).run(() -> {
            until(executor::isShutdown);
            boolean canTakeMore = locks.getLock("more").tryLock();
            locks.getLock("more").unlock();
            return canTakeMore && locks.getLock("job").isHeldByCurrentThread();
        });
        until(() -> redis.call("EXISTS", "job").equals(1L));
        app.close();
        assertThat(job.get()).isTrue();
        assertThat(redis.call("DBSIZE")).isEqualTo(0L);
    }

    @Test
    void aHoldThatOutlastsTheContextIsRenewedUntilItsRelease() throws Exception {
        Hold hold;
        try (var app = Apps.on(redis).properties("redis-lock.lease=6s").run()) {
            hold = app.getBean(RedisLocks.class).request("job").acquire();
        }
        long end = (Long) redis.call("PEXPIRETIME", "job");
        until(() -> (Long) redis.call("PEXPIRETIME", "job") > end);
        hold.close();
        until(() -> redis.call("INFO", "clients").toString().contains("connected_clients:1\r"));
    }
}
