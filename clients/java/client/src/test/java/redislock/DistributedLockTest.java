package redislock;

import static java.util.concurrent.TimeUnit.SECONDS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.Test;

@SuppressWarnings("LockNotBeforeTry")
class DistributedLockTest extends WithServer {
    @Test
    void onlyTheHoldingThreadCanUnlock() throws Exception {
        DistributedLock lock = locks.getLock("k");
        lock.lock();
        locks.getLock("k").lock();
        assertThat(lock.getHoldCount()).isEqualTo(2);
        FutureTask<Boolean> other = new FutureTask<>(() -> {
            assertThatThrownBy(lock::unlock).isExactlyInstanceOf(IllegalMonitorStateException.class);
            return lock.isLocked() && !lock.isHeldByCurrentThread() && !lock.tryLock();
        });
        inThread(other);
        assertThat(other.get()).isTrue();
        lock.unlock();
        lock.unlock();
        assertThat(lock.isLocked()).isFalse();
        assertThatThrownBy(lock::unlock).isExactlyInstanceOf(IllegalMonitorStateException.class);
        assertThatThrownBy(lock::newCondition).isInstanceOf(UnsupportedOperationException.class);
    }

    @Test
    void anInterruptOnEntryIsThrownAndCleared() {
        DistributedLock lock = locks.getLock("k");
        Thread.currentThread().interrupt();
        assertThatThrownBy(lock::lockInterruptibly).isInstanceOf(InterruptedException.class);
        assertThat(Thread.interrupted()).isFalse();
        Thread.currentThread().interrupt();
        assertThatThrownBy(() -> lock.tryLock(0, SECONDS)).isInstanceOf(InterruptedException.class);
        assertThat(lock.isLocked()).isFalse();
    }

    @Test
    void lockAndUnlockOutlastAnInterruptAndKeepIt() throws Exception {
        takeAsRival("k");
        FutureTask<Boolean> waiter = new FutureTask<>(() -> {
            locks.getLock("k").lock();
            locks.getLock("k").unlock();
            return Thread.interrupted();
        });
        Thread thread = inThread(waiter);
        awaitWaiters("k", 1);
        thread.interrupt();
        server.call("DEL", "k");
        assertThat(waiter.get()).isTrue();
        assertThat(server.lockInfo("k", "mode")).isEqualTo("free");
    }

    @Test
    void aWriterDowngradesAndAReaderCannotUpgrade() {
        DistributedReadWriteLock lock = locks.getReadWriteLock("k");
        lock.writeLock().lock();
        lock.readLock().lock();
        assertThat(lock.readLock().isLocked()).isFalse();
        lock.writeLock().unlock();
        assertThat(server.lockInfo("k", "mode")).isEqualTo("shared");
        assertThat(lock.writeLock().tryLock()).isFalse();
        assertThatThrownBy(lock.writeLock()::lock).isInstanceOf(DeadlockException.class);
        lock.readLock().unlock();
        assertThat(server.lockInfo("k", "mode")).isEqualTo("free");
    }

    @Test
    void onlyTheLastUnlockOfTheWriteLockLetsReadersIn() {
        DistributedReadWriteLock lock = locks.getReadWriteLock("k");
        lock.writeLock().lock();
        lock.writeLock().lock();
        lock.readLock().lock();
        lock.writeLock().unlock();
        lock.readLock().unlock();
        assertThat(server.lockInfo("k", "mode")).isEqualTo("exclusive");
    }

    @Test
    void aFixedLeaseThatRanOutIsAcquiredAnew() throws Exception {
        DistributedLock lock = locks.getLock("k");
        assertThat(lock.tryLock(0, 1, SECONDS)).isTrue();
        long fence = lock.fence();
        eventually(() -> !lock.isValid());
        lock.lock();
        assertThat(lock.fence()).isGreaterThan(fence);
        assertThat(lock.getHoldCount()).isEqualTo(1);
    }

    @Test
    void reenteringALostHoldFailsUntilTheThreadKnows() {
        DistributedLock lock = locks.getLock("k");
        lock.lock();
        server.call("DEL", "k");
        assertThatThrownBy(lock::lock).isInstanceOf(LockLostException.class);
        assertThat(lock.isHeldByCurrentThread()).isFalse();
        assertThat(lock.tryLock()).isTrue();
    }

    @Test
    void aFailedMultiLockLeavesTheHoldCountsAlone() {
        takeAsRival("b");
        locks.getLock("a").lock();
        assertThat(locks.getMultiLock("a", "b").tryLock()).isFalse();
        locks.getLock("a").unlock();
        assertThat(server.lockInfo("a", "mode")).isEqualTo("free");
    }

    @Test
    void forceUnlockFreesALockAndSparesData() {
        takeAsRival("k");
        assertThat(locks.getLock("k").forceUnlock()).isTrue();
        assertThat(locks.getLock("k").forceUnlock()).isFalse();
        server.call("RPUSH", "data", "item");
        assertThatThrownBy(locks.getLock("data")::forceUnlock).hasMessageContaining("WRONGTYPE");
        assertThat(server.call("EXISTS", "data")).isEqualTo(1L);
    }

    @Test
    void aThreadThatEndsIsNoLongerRenewed() throws Exception {
        inThread(new FutureTask<>(
                        locks.request("k").lease(Duration.ofSeconds(1)).asLock()::lock, null))
                .join();
        eventually(() -> server.lockInfo("k", "mode").equals("free"));
    }
}
