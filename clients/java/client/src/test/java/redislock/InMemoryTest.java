package redislock;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Each test also runs on a server, which is the specification. */
class InMemoryTest extends WithServer {
    @AutoClose
    private final RedisLocks memory = RedisLocks.builder().buildInMemoryForTests();

    private LockRequest request(boolean isInMemory) {
        return (isInMemory ? memory : locks).request("k");
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void waitersAreServedInOrderAndReadersTogether(boolean isInMemory) throws Exception {
        LockRequest request = request(isInMemory);
        Hold writer = request.acquire();
        CompletableFuture<Hold> cancelled = request.acquireAsync();
        CompletableFuture<Hold> first = request.shared().acquireAsync();
        CompletableFuture<Hold> second = request.shared().acquireAsync();
        CompletableFuture<Hold> last = request.acquireAsync();
        assertThat(request.tryAcquire(Duration.ofMillis(20))).isEmpty();
        cancelled.cancel(false);
        writer.downgrade();
        assertThat(second.get().fence()).isGreaterThan(first.get().fence());
        writer.close();
        first.get().close();
        assertThat(last).isNotDone();
        second.get().close();
        last.get().close();
        assertThat(request.isLocked()).isFalse();
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void semaphoresHaveTheirRoom(boolean isInMemory) throws Exception {
        LockRequest request = request(isInMemory);
        for (LockRequest half : new LockRequest[] {request.permits(2, 5), request.limit(2)}) {
            try (Hold first = half.acquire();
                    Hold second = half.acquire()) {
                assertThat(half.tryAcquire(Duration.ZERO)).isEmpty();
                assertThat(request.shared().tryAcquire(Duration.ZERO)).isEmpty();
                assertThat(half.availablePermits()).isLessThan(2);
            }
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void holdsEndByTimeAndByForce(boolean isInMemory) throws Exception {
        LockRequest request = request(isInMemory);
        Hold fixed = request.fixedLease(Duration.ofMillis(700)).acquire();
        request.minHold(Duration.ofMinutes(1)).acquire().close();
        assertThatThrownBy(fixed::close).isInstanceOf(LockLostException.class);
        DistributedLock lock = request.asLock();
        assertThat(lock.tryLock()).isFalse();
        assertThat(lock.forceUnlock()).isTrue();
        assertThat(lock.tryLock()).isTrue();
        assertThat(lock.tryLock()).isTrue();
        lock.unlock();
        assertThat(lock.isLocked()).isTrue();
        lock.unlock();
        assertThat(lock.isLocked()).isFalse();
    }
}
