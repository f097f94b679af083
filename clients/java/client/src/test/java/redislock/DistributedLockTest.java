package redislock;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.FutureTask;
import java.util.stream.IntStream;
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
        assertThat(lock.readLock().isLocked()).isFalse();
        lock.readLock().lock();
        assertThat(lock.readLock().isLocked()).isTrue();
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
    void aDeletedLockThatWasNeverUnlockedIsAcquiredAnew() {
        DistributedReadWriteLock pair = locks.getReadWriteLock("k");
        List<DistributedLock> kinds = List.of(
                locks.getLock("k"),
                pair.readLock(),
                pair.writeLock(),
                locks.request("k").permits(1, 2).asLock());
        for (DistributedLock first : kinds) {
            for (DistributedLock next : kinds) {
                first.lock();
                server.call("DEL", "k");
                if (first.isLocked() && first.isHeldByCurrentThread()) {
                    first.unlock();
                }
                next.lock();
                assertThat(next.getHoldCount()).isOne();
                next.unlock();
                assertThat(server.lockInfo("k", "mode")).isEqualTo("free");
            }
        }
    }

    @Test
    void theOuterUnlockReportsALossThatAnInnerLockGotOver() {
        DistributedLock lock = locks.getLock("k");
        lock.lock();
        long lostFence = lock.fence();
        server.call("DEL", "k");
        lock.lock();
        assertThat(lock.fence()).isGreaterThan(lostFence);
        lock.unlock();
        assertThat(lock.isValid()).isFalse();
        assertThatThrownBy(lock::unlock).isInstanceOf(LockLostException.class);
    }

    @Test
    void aDowngradeAfterALossReportsItAndKeepsTheNewReadHold() {
        DistributedReadWriteLock lock = locks.getReadWriteLock("k");
        lock.writeLock().lock();
        server.call("DEL", "k");
        lock.readLock().lock();
        assertThatThrownBy(lock.writeLock()::unlock).isInstanceOf(LockLostException.class);
        assertThat(lock.readLock().isValid()).isTrue();
        lock.readLock().unlock();
        assertThat(server.lockInfo("k", "holder_count")).isEqualTo(0L);
        assertThatThrownBy(lock.writeLock()::unlock).isExactlyInstanceOf(IllegalMonitorStateException.class);
    }

    @Test
    void forcingOneSideSparesTheOther() {
        DistributedReadWriteLock lock = locks.getReadWriteLock("k");
        lock.readLock().lock();
        server.call("LOCK.ACQUIRE", "k", "reader", "600000", "SHARED");
        assertThat(lock.writeLock().forceUnlock()).isFalse();
        assertThat(lock.readLock().isHeldByCurrentThread()).isTrue();
        assertThat(server.lockInfo("k", "holder_count")).isEqualTo(2L);
        assertThat(lock.readLock().forceUnlock()).isTrue();

        takeAsRival("k");
        assertThat(lock.readLock().forceUnlock()).isFalse();
        assertThat(lock.writeLock().forceUnlock()).isTrue();
        assertThat(server.lockInfo("k", "mode")).isEqualTo("free");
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
    void aMultiLockTakesAgainAKeyThatWasLostWhileItWaitedForAnother() throws Exception {
        takeAsRival("b");
        CountDownLatch lost = new CountDownLatch(1);
        FutureTask<Object> holder = new FutureTask<>(() -> {
            DistributedLock outer =
                    locks.request("a").lease(Duration.ofSeconds(3)).asLock();
            outer.lock();
            outer.onLost(loss -> lost.countDown());
            DistributedLock both = locks.getMultiLock("a", "b");
            both.lock();
            assertThat(both.isValid()).isTrue();
            assertThat(server.lockInfo("a", "mode")).isEqualTo("exclusive");
            both.unlock();
            assertThatThrownBy(outer::unlock).isInstanceOf(LockLostException.class);
            return null;
        });
        inThread(holder);
        awaitWaiters("b", 1);
        server.call("DEL", "a");
        lost.await();
        server.call("LOCK.RELEASE", "b", "rival");
        holder.get();
        assertThat(server.call("EXISTS", "a", "b")).isEqualTo(0L);
    }

    @Test
    void askingAMultiLockThatWasNeverEnteredEndsNoHold() {
        DistributedLock stale = locks.getLock("b");
        stale.lock(200, MILLISECONDS);
        eventually(() -> !stale.isValid());
        DistributedLock live = locks.getLock("a");
        live.lock();
        assertThat(locks.getMultiLock("a", "b").isHeldByCurrentThread()).isFalse();
        live.renew(Duration.ofSeconds(30));
        live.unlock();
    }

    @Test
    void aMultiLockThatIsFoundLostStopsRenewingItsOtherKeys() {
        DistributedLock both = locks.getMultiLock("a", "b");
        both.lock();
        locks.getLock("b").forceUnlock();
        assertThat(both.isHeldByCurrentThread()).isFalse();
        eventually(() -> !locks.getLock("a").isValid());
    }

    @Test
    void itDoesSoAlsoIfTheLostKeyWasTakenAndLostAgain() {
        DistributedLock both = locks.getMultiLock("a", "b");
        both.lock();
        locks.getLock("b").forceUnlock();
        locks.getLock("b").lock();
        locks.getLock("b").forceUnlock();
        assertThat(both.isHeldByCurrentThread()).isFalse();
        eventually(() -> !locks.getLock("a").isValid());
    }

    @Test
    void itSparesAnEnclosingHoldUntilThatIsUnlocked() {
        DistributedLock outer = locks.getLock("a");
        outer.lock();
        DistributedLock both = locks.getMultiLock("a", "b");
        both.lock();
        locks.getLock("b").forceUnlock();
        assertThat(both.isHeldByCurrentThread()).isFalse();
        outer.renew(Duration.ofSeconds(30));
        outer.unlock();
        eventually(() -> !outer.isValid());
    }

    @Test
    void unlockingItAfterAllSparesTheEnclosingHoldToo() {
        DistributedLock outer = locks.getLock("b");
        outer.lock();
        DistributedLock both = locks.getMultiLock("a", "b");
        both.lock();
        locks.getLock("a").forceUnlock();
        assertThat(both.isHeldByCurrentThread()).isFalse();
        locks.getLock("a").lock();
        both.unlock();
        outer.renew(Duration.ofSeconds(30));
        outer.unlock();
    }

    @Test
    void aMultiLockThatWasUnlockedKeyByKeyNoLongerCounts() {
        DistributedLock outer = locks.getLock("a");
        outer.lock();
        DistributedLock both = locks.getMultiLock("a", "b");
        both.lock();
        locks.getLock("a").unlock();
        locks.getLock("b").unlock();
        both.lock();
        locks.getLock("b").forceUnlock();
        assertThat(both.isHeldByCurrentThread()).isFalse();
        outer.renew(Duration.ofSeconds(30));
        outer.unlock();
    }

    @Test
    void aLargeMultiLockThatHasLostAKeyStillReleasesTheOthers() {
        DistributedLock all = locks.getMultiLock(
                IntStream.range(0, 200).mapToObj(number -> "k" + number).toArray(String[]::new));
        all.lock();
        locks.getLock("k5").forceUnlock();
        locks.getLock("other").lock();
        locks.getLock("other").unlock();
        assertThatThrownBy(all::unlock).isInstanceOf(LockLostException.class);
        assertThat(server.call("DBSIZE")).isEqualTo(0L);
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
