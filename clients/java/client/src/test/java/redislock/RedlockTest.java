package redislock;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lettuce.core.RedisClient;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;
import redislock.testing.TestServer;

@SuppressWarnings("LockNotBeforeTry")
class RedlockTest extends WithServer {
    @Test
    void aReentryWaitsForTheSlowNodeOfABareMajority() {
        takeAsRival("k");
        try (TestServer quick = TestServer.start();
                TestServer slow = TestServer.start();
                RedisClient second = RedisClient.create(quick.uri());
                RedisClient third = RedisClient.create(slow.uri());
                RedisLocks majority = RedisLocks.builder()
                        .commandTimeout(Duration.ofSeconds(20))
                        .buildRedlock(List.of(client, second, third))) {
            DistributedLock lock = majority.getLock("k");
            lock.lock();
            slow.call("CLIENT", "PAUSE", "500");
            lock.lock();
            assertThat(lock.getHoldCount()).isEqualTo(2);
        }
    }

    @Test
    void whatItLacksIsNamed() {
        try (RedisLocks majority = RedisLocks.builder().buildRedlock(List.of(client))) {
            DistributedLock lock = majority.getLock("k");
            lock.lock();
            assertThatThrownBy(lock::fence).hasMessage("Redlock has no fence");
            assertThatThrownBy(lock::forceUnlock).hasMessage("Redlock has no forceUnlock");
            assertThatThrownBy(() -> lock.call("GET", "n")).hasMessage("Redlock has no guarded call");
            assertThatThrownBy(majority.request("k")::shared).hasMessage("Redlock has no shared hold");
        }
    }

    @Test
    void oneClientCannotVoteTwice() {
        assertThatThrownBy(() -> RedisLocks.builder().buildRedlock(List.of(client, client)))
                .isInstanceOf(IllegalArgumentException.class);
    }
}
