package redislock;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class PassLocallyTest extends WithServer {
    private LockRequest hot() {
        return locks.request("k").passLocally(2);
    }

    @Test
    void theHoldIsPassedInOrderAndThenTheServersQueueGetsATurn() throws Exception {
        Hold first = hot().acquire();
        CompletableFuture<Hold> outsider = locks.request("k").acquireAsync();
        awaitWaiters("k", 1);
        List<CompletableFuture<Hold>> members =
                Stream.generate(hot()::acquireAsync).limit(3).toList();
        first.close();
        assertThat(first.isValid()).isFalse();
        assertThatThrownBy(() -> first.call("SET", "data", "late")).isInstanceOf(LockLostException.class);
        for (CompletableFuture<Hold> member : members.subList(0, 2)) {
            try (Hold hold = member.get()) {
                assertThat(hold.fence()).isEqualTo(first.fence());
                assertThat(outsider).isNotDone();
            }
        }
        try (Hold hold = outsider.get()) {
            assertThat(members.get(2)).isNotDone();
        }
        try (Hold hold = members.get(2).get()) {
            assertThat(hold.fence()).isGreaterThan(outsider.get().fence());
        }
        assertThat(server.call("DBSIZE")).isEqualTo(0L);
    }

    @Test
    void threadsOfTwoClientsNeverOverlap() throws Exception {
        AtomicInteger inside = new AtomicInteger();
        ExecutorService threads = Executors.newCachedThreadPool();
        try (RedisLocks other = RedisLocks.create(client)) {
            List<Callable<Integer>> workers = new ArrayList<>();
            for (RedisLocks each : List.of(locks, other)) {
                DistributedLock lock = each.request("k").passLocally(16).asLock();
                workers.addAll(Collections.nCopies(8, () -> {
                    int most = 0;
                    for (int turn = 0; turn < 100; turn++) {
                        lock.lock();
                        try {
                            most = Math.max(most, inside.incrementAndGet());
                            LockSupport.parkNanos(1000);
                            inside.decrementAndGet();
                        } finally {
                            lock.unlock();
                        }
                    }
                    return most;
                }));
            }
            for (Future<Integer> most : threads.invokeAll(workers)) {
                assertThat(most.get()).isOne();
            }
        } finally {
            threads.shutdown();
        }
        assertThat(server.call("DBSIZE")).isEqualTo(0L);
    }

    @Test
    void aHoldThatIsLostOrDowngradedIsNotPassed() throws Exception {
        Hold lost = hot().acquire();
        CompletableFuture<Hold> second = hot().acquireAsync();
        CompletableFuture<Hold> third = hot().acquireAsync();
        server.call("DEL", "k");
        assertThatThrownBy(() -> lost.call("GET", "data")).isInstanceOf(LockLostException.class);
        assertThat(second.get().fence()).isGreaterThan(lost.fence());
        second.get().downgrade();
        second.get().close();
        assertThat(third.get().fence()).isGreaterThan(second.get().fence());
        third.get().close();
    }

    @Test
    void aHoldIsNotPassedWhileABrokenConnectionLeavesItInDoubt() throws Exception {
        LockRequest request = hot().lease(Duration.ofMinutes(10));
        Hold first = request.acquire();
        CompletableFuture<Hold> second = request.acquireAsync();
        server.call("DEL", "k");
        server.call("CLIENT", "PAUSE", "60000", "WRITE");
        try {
            server.call("CLIENT", "KILL", "TYPE", "normal");
            // The pause holds back the renewal that would find the loss.
            eventually(() -> !server.call("INFO", "clients").toString().contains("blocked_clients:0"));
            var unused = first.closeAsync();
            eventually(() -> !first.isValid());
        } finally {
            server.call("CLIENT", "UNPAUSE");
        }
        try (Hold hold = second.get()) {
            assertThat(hold.fence()).isGreaterThan(first.fence());
        }
    }

    @Test
    void aPassedHoldIsRenewed() throws Exception {
        LockRequest request = hot().lease(Duration.ofSeconds(6));
        Hold first = request.acquire();
        CompletableFuture<Hold> second = request.acquireAsync();
        long end = (Long) server.call("PEXPIRETIME", "k");
        first.close();
        try (Hold hold = second.get()) {
            eventually(() -> (Long) server.call("PEXPIRETIME", "k") > end + 1000);
        }
    }

    @Test
    void membersThatGiveUpLeaveTheOthersTheirTurn() throws Exception {
        takeAsRival("k");
        CompletableFuture<Hold> asking = hot().acquireAsync();
        CompletableFuture<Hold> behind = hot().acquireAsync();
        assertThat(hot().tryAcquire(Duration.ofMillis(50))).isEmpty();
        asking.cancel(false);
        server.call("LOCK.RELEASE", "k", "rival");
        behind.get().close();
        assertThat(server.call("DBSIZE")).isEqualTo(0L);
    }

    @Test
    void aWaiterThatHoldsAnotherLockIsStillToldOfADeadlock() throws Exception {
        try (Hold k = hot().acquire();
                Hold j = locks.request("j").acquire()) {
            CompletableFuture<Hold> waiter =
                    locks.request("j").holding(List.of(k)).acquireAsync();
            awaitWaiters("j", 1);
            assertThatThrownBy(hot().holding(List.of(j))::acquire).isInstanceOf(DeadlockException.class);
            waiter.cancel(false);
        }
    }

    @Test
    void termsThatCannotBePassedAreRefused() {
        Duration second = Duration.ofSeconds(1);
        assertThatIllegalArgumentException().isThrownBy(hot()::shared);
        assertThatIllegalArgumentException().isThrownBy(() -> hot().fixedLease(second));
        assertThatIllegalArgumentException().isThrownBy(() -> hot().maxHold(second));
        assertThatIllegalArgumentException()
                .isThrownBy(() -> locks.request("k").minHold(second).passLocally(1));
        assertThatIllegalArgumentException()
                .isThrownBy(() -> locks.request("a", "b").passLocally(1));
    }
}
