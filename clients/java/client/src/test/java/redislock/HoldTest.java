package redislock;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.codec.RedisCodec;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicReference;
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
        DistributedLock lock = locks.getLock("k");
        assertThat(lock.tryLock()).isTrue();
        CompletableFuture<Hold> waiter = locks.request("k").acquireAsync();
        awaitWaiters("k", 1);
        CompletableFuture<Void> ended = locks.closeAsync();
        assertThatThrownBy(waiter::get).hasCauseInstanceOf(IllegalStateException.class);
        awaitWaiters("k", 0);
        assertThatThrownBy(locks.getLock("other")::tryLock).isInstanceOf(IllegalStateException.class);
        assertThat(lock.isLocked() && lock.tryLock()).isTrue();
        lock.unlock();
        assertThat(ended).isNotDone();
        lock.unlock();
        ended.get();
        assertThat(server.lockInfo("k", "mode")).isEqualTo("free");
    }

    @Test
    void closingWaitsForAConnectionThatIsBeingOpened() throws Exception {
        AtomicReference<CompletableFuture<Boolean>> mayConnect =
                new AtomicReference<>(CompletableFuture.completedFuture(true));
        List<StatefulConnection<?, ?>> opened = new CopyOnWriteArrayList<>();
        try (RedisClient slow = new RedisClient(client.getResources(), RedisURI.create(server.uri())) {
            @Override
            public <K, V> StatefulRedisConnection<K, V> connect(RedisCodec<K, V> codec) {
                mayConnect.get().join();
                StatefulRedisConnection<K, V> connection = super.connect(codec);
                opened.add(connection);
                return connection;
            }
        }) {
            RedisLocks closing =
                    RedisLocks.builder().commandTimeout(Duration.ofSeconds(20)).build(slow);
            Hold hold = closing.request("k").acquire();
            mayConnect.set(new CompletableFuture<>());
            opened.get(0).close();
            eventually(() -> mayConnect.get().getNumberOfDependents() == 1);
            CompletableFuture<Void> released = hold.closeAsync();
            mayConnect.get().completeOnTimeout(true, 300, MILLISECONDS);
            closing.close();
            assertThat(opened).hasSizeGreaterThan(2).noneMatch(StatefulConnection::isOpen);
            released.get();
        }
    }

    @Test
    void aMinimumHoldThatTheServerWouldRefuseFailsTheWait() {
        LockRequest request = locks.request("k").minHold(Duration.ofDays(100_000));
        assertThatThrownBy(request::acquire).isInstanceOf(LockException.class).hasMessageContaining("MINHOLD");
        assertThatThrownBy(request.asLock()::lock).isInstanceOf(LockException.class);
        assertThat(server.lockInfo("k", "mode")).isEqualTo("free");
    }

    @Test
    void aSemaphoreSaysWhatIsFree() throws Exception {
        LockRequest three = locks.request("k").permits(3, 10);
        LockRequest oneOfTwo = locks.request("k").limit(2);
        assertThat(three.availablePermits()).isEqualTo(10);
        try (Hold hold = three.acquire()) {
            assertThat(List.of(three.availablePermits(), oneOfTwo.availablePermits()))
                    .containsExactly(7, 0);
        }
        try (Hold hold = oneOfTwo.acquire()) {
            assertThat(List.of(three.availablePermits(), oneOfTwo.availablePermits()))
                    .containsExactly(0, 1);
        }
        assertThatThrownBy(locks.request("k")::availablePermits).isInstanceOf(IllegalStateException.class);
    }

    @Test
    void thePrefixGoesOnTheLockAndNotOnItsTarget() throws Exception {
        try (RedisLocks prefixed = RedisLocks.builder().keyPrefix("app:").build(client);
                Hold hold = prefixed.request("k").acquire()) {
            hold.call("SET", "data", "1");
            assertThat(hold.keys()).containsExactly("k");
            assertThat(server.call("EXISTS", "app:k", "data")).isEqualTo(2L);
            assertThat(prefixed.request("k").isLocked()).isTrue();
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
