package redislock;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import redislock.internal.hold.Validity;
import redislock.internal.loop.Clock;

/** The rarer ways in which a holder could count on more than the server has given it. */
@SuppressWarnings("LockNotBeforeTry")
class ValidityTest extends WithServer {
    private static final Duration MAXIMUM = Duration.ofSeconds(30);

    private static void assertEndsBeforeTheServers(Guard guard) {
        Duration left = Duration.ofMillis((Long) server.call("PTTL", "k"));
        assertThat(guard.remaining()).isPositive().isLessThan(left);
    }

    @Test
    void aMaximumHoldCountsFromTheGrantAfterAWait() throws Exception {
        takeAsRival("k");
        CompletableFuture<Hold> waiter = locks.request("k").maxHold(MAXIMUM).acquireAsync();
        awaitWaiters("k", 1);
        server.call("DEL", "k");
        assertEndsBeforeTheServers(waiter.get());
    }

    @Test
    void aReentryDoesNotLengthenAMaximumHold() {
        DistributedLock lock = locks.request("k").maxHold(MAXIMUM).asLock();
        lock.lock();
        eventually(() -> lock.remaining().compareTo(MAXIMUM.minusSeconds(1)) < 0);
        lock.lock();
        assertEndsBeforeTheServers(lock);
    }

    @Test
    void aLaterHoldOfTheSameTokenIsNotReentered() {
        DistributedLock lock = locks.getLock("k");
        lock.lock();
        List<?> holder = (List<?>) ((List<?>) server.lockInfo("k", "holders")).get(0);
        server.call("DEL", "k");
        // As a delayed copy of the first call would.
        server.call("LOCK.ACQUIRE", "k", (String) holder.get(holder.indexOf("token") + 1), "30000", "DEPTH", "1");
        lock.lock();
        assertThat(lock.getHoldCount()).isOne();
        lock.unlock();
        assertThatThrownBy(lock::unlock).isInstanceOf(LockLostException.class);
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
        Validity validity = new Validity(Clock.inMillis(10));
        eventually(() -> !validity.isValid());
        validity.extend(Clock.inMillis(60_000));
        assertThat(validity.isValid()).isFalse();
    }
}
