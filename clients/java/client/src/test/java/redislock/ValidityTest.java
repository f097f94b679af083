package redislock;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lettuce.core.RedisClient;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import redislock.testing.TestServer;

/** The rarer ways in which a holder could count on more than the server has given it. */
@SuppressWarnings("LockNotBeforeTry")
class ValidityTest extends WithServer {
    private static final Duration MAXIMUM = Duration.ofSeconds(30);

    private static void assertEndsBeforeTheServers(Guard guard, TestServer at) {
        Duration left = Duration.ofMillis((Long) at.call("PTTL", "k"));
        assertThat(guard.remaining()).isPositive().isLessThan(left);
    }

    @Test
    void aMaximumHoldCountsFromAGrantThatWasNotHeardOf() throws Exception {
        try (TestServer silent = TestServer.start("user default on nopass ~* resetchannels +@all");
                RedisClient deaf = RedisClient.create(silent.uri());
                RedisLocks parked = RedisLocks.builder().connections(4).build(deaf)) {
            silent.call("LOCK.ACQUIRE", "k", "rival", "600000");
            CompletableFuture<Hold> waiter =
                    parked.request("k").maxHold(MAXIMUM).acquireAsync();
            eventually(() -> silent.lockInfo("k", "waiters").equals(1L));
            silent.call("DEL", "k");
            assertEndsBeforeTheServers(waiter.get(), silent);
        }
    }

    @Test
    void aReentryDoesNotLengthenAMaximumHold() {
        DistributedLock lock = locks.request("k").maxHold(MAXIMUM).asLock();
        lock.lock();
        eventually(() -> lock.remaining().compareTo(MAXIMUM.minusSeconds(1)) < 0);
        lock.lock();
        assertEndsBeforeTheServers(lock, server);
    }

    @Test
    void aLaterHoldOfTheSameTokenIsNotReentered() {
        DistributedLock lock = locks.getLock("k");
        lock.lock();
        List<?> holder = (List<?>) ((List<?>) server.lockInfo("k", "holders")).get(0);
        server.call("DEL", "k");
        // As a delayed copy of the first call would.
        server.call("LOCK.ACQUIRE", "k", (String) holder.get(holder.indexOf("token") + 1), "30000", "DEPTH", "1");
        assertThatThrownBy(lock::lock).isInstanceOf(LockLostException.class);
    }

    @Test
    void aKeyThatIsLostDuringTheWaitForAnotherIsTakenAgain() throws Exception {
        takeAsRival("b");
        CompletableFuture<Hold> both =
                locks.request("a", "b").lease(Duration.ofSeconds(3)).acquireAsync();
        awaitWaiters("b", 1);
        server.call("CONFIG", "RESETSTAT");
        server.call("DEL", "a");
        takeAsRival("a");
        eventually(() -> server.call("INFO", "errorstats").toString().contains("NOTHELD"));
        // Its reply follows the renewal's.
        assertThat(locks.getLock("a").isLocked()).isTrue();
        server.call("DEL", "b");
        eventually(() -> both.isDone() || server.lockInfo("a", "waiters").equals(1L));
        assertThat(both).isNotDone();
        server.call("DEL", "a");
        assertThat(both.get().isValid()).isTrue();
    }

    @Test
    void aLateRenewalDoesNotReviveAHold() {
        Validity validity = new Validity(Loop.now(), 10);
        eventually(() -> !validity.isValid());
        validity.extend(Loop.now(), 60_000);
        assertThat(validity.isValid()).isFalse();
    }
}
