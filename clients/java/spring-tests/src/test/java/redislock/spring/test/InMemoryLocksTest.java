package redislock.spring.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static redislock.spring.test.Apps.onAnotherThread;

import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.test.context.junit.jupiter.SpringJUnitConfig;
import redislock.Hold;
import redislock.RedisLocks;
import redislock.spring.LockBusyException;
import redislock.spring.Locked;
import redislock.spring.testing.InMemoryLocks;

@InMemoryLocks
@SpringJUnitConfig(InMemoryLocksTest.Service.class)
class InMemoryLocksTest {
    static class Service {
        @Locked(value = "'k'", waitTime = "0")
        public <T> T locked(Supplier<T> work) {
            return work.get();
        }

        @Locked(value = "'hot'", passLocally = 1)
        public <T> T hot(Supplier<T> work) {
            return work.get();
        }
    }

    @Autowired
    Service service;

    @Autowired
    RedisLocks locks;

    @Test
    void aLockedMethodExcludesOtherThreadsWithNoServer() {
        service.locked(() -> onAnotherThread(
                () -> assertThatThrownBy(() -> service.locked(() -> "entered")).isInstanceOf(LockBusyException.class)));
        assertThat(locks.getLock("k").isLocked()).isFalse();
    }

    @Test
    void theAnnotationCanAskForItsHoldToBePassed() throws Exception {
        record Turn(long fence, CompletableFuture<Hold> next) {}
        Turn turn = service.hot(() -> new Turn(
                locks.getLock("hot").fence(),
                locks.request("hot").passLocally(1).acquireAsync()));
        try (Hold hold = turn.next().get()) {
            assertThat(hold.fence()).isEqualTo(turn.fence());
        }
    }
}
