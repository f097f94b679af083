package redislock;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.codec.RedisCodec;
import io.lettuce.core.pubsub.StatefulRedisPubSubConnection;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.locks.LockSupport;
import org.junit.jupiter.api.Test;
import redislock.testing.TestServer;

class HoldTest extends WithServer {
    @Test
    void anyThreadCanCloseItOnce() throws Exception {
        Hold hold = locks.request("b", "a", "b").acquire();
        assertThat(hold.keys()).containsExactly("a", "b");
        assertThat(locks.request("a").tryAcquire(Duration.ZERO)).isEmpty();
        CompletableFuture.runAsync(hold::close).get();
        hold.close();
        assertThat(server.call("DBSIZE")).isEqualTo(0L);
    }

    @Test
    void aTimedOutFutureLeavesNoPlace() {
        takeAsRival("k");
        CompletableFuture<Hold> future = locks.request("k").acquireAsync();
        awaitWaiters("k", 1);
        assertThatThrownBy(future.orTimeout(1, MILLISECONDS)::get).hasCauseInstanceOf(TimeoutException.class);
        awaitWaiters("k", 0);
    }

    /** Some of these come between the grant and the thread that would complete the future. */
    @Test
    void aFutureThatIsCancelledAtAnyMomentLeavesNoHold() throws Exception {
        for (int round = 0; round < 1000; round++) {
            CompletableFuture<Hold> future = locks.request("k" + round).acquireAsync();
            LockSupport.parkNanos(round % 100 * 5000L);
            if (!future.cancel(false)) {
                future.get().close();
            }
        }
        // Its reply follows those of the calls before it.
        assertThat(locks.getLock("k").isLocked()).isFalse();
        eventually(() -> server.call("DBSIZE").equals(0L));
    }

    @Test
    void aGuardedCallGivesAnyReply() throws Exception {
        try (Hold hold = locks.request("k").acquire()) {
            assertThat(hold.call("HSET", "h", "é", "ü")).isEqualTo(1L);
            assertThat(hold.call("HMGET", "h", "é", "none")).isEqualTo(Arrays.asList("ü", null));
            assertThat(hold.call("HSCAN", "h", "0")).isEqualTo(List.of("0", List.of("é", "ü")));
        }
    }

    @Test
    void aFixedLeaseCanBeRenewedAndLeftClosed() throws Exception {
        Hold hold = locks.request("k").fixedLease(Duration.ofSeconds(30)).acquire();
        hold.renew(Duration.ofMinutes(10));
        assertThat(hold.remaining()).isGreaterThan(Duration.ofMinutes(9));
        hold.close(Duration.ofMinutes(2));
        assertThat((Long) server.call("PTTL", "k")).isBetween(60_000L, 120_000L);
    }

    @Test
    void closingEndsWaitsAndFreesNothingUnderRunningWork() throws Exception {
        Hold hold = locks.request("k").acquire();
        CompletableFuture<Hold> waiter = locks.request("k").acquireAsync();
        awaitWaiters("k", 1);
        locks.close();
        assertThatThrownBy(waiter::get).hasCauseInstanceOf(IllegalStateException.class);
        assertThat(server.lockInfo("k", "waiters")).isEqualTo(0L);
        assertThatThrownBy(hold::close).isInstanceOf(LockLostException.class);
        assertThat(server.lockInfo("k", "mode")).isEqualTo("exclusive");
        assertThatThrownBy(locks.getLock("other")::tryLock).isInstanceOf(IllegalStateException.class);
    }

    @Test
    void closingWaitsForAConnectionThatIsBeingOpened() throws Exception {
        takeAsRival("k");
        CompletableFuture<Boolean> mayConnect = new CompletableFuture<>();
        CompletableFuture<StatefulConnection<?, ?>> opened = new CompletableFuture<>();
        try (RedisClient slow = new RedisClient(client.getResources(), RedisURI.create(server.uri())) {
            @Override
            public <K, V> StatefulRedisPubSubConnection<K, V> connectPubSub(RedisCodec<K, V> codec) {
                mayConnect.join();
                StatefulRedisPubSubConnection<K, V> connection = super.connectPubSub(codec);
                opened.complete(connection);
                return connection;
            }
        }) {
            RedisLocks closing =
                    RedisLocks.builder().commandTimeout(Duration.ofSeconds(20)).build(slow);
            CompletableFuture<Hold> waiter = closing.request("k").acquireAsync();
            eventually(() -> mayConnect.getNumberOfDependents() == 1);
            CompletableFuture.delayedExecutor(300, MILLISECONDS).execute(() -> mayConnect.complete(true));
            closing.close();
            assertThat(opened).isCompletedWithValueMatching(connection -> !connection.isOpen());
            assertThat(waiter).failsWithin(Duration.ofSeconds(20));
        }
    }

    @Test
    void theModuleCheckNamesAMissingModule() {
        locks.checkModule();
        try (TestServer bare = TestServer.withoutModule();
                RedisClient other = RedisClient.create(bare.uri());
                RedisLocks without = RedisLocks.create(other)) {
            assertThatThrownBy(without::checkModule).hasMessageContaining("does not have the lock module");
        }
    }

    @Test
    void aClientWithoutAUriIsNamed() {
        try (RedisClient nowhere = RedisClient.create();
                RedisLocks without = RedisLocks.create(nowhere)) {
            assertThatThrownBy(without.getLock("k")::lock).hasMessageContaining("RedisURI");
        }
    }
}
