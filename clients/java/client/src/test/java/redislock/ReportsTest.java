package redislock;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.Test;

class ReportsTest extends WithServer {
    @Test
    void theObserverHearsEachWaitAndHoldOnce() throws Exception {
        BlockingQueue<String> events = new LinkedBlockingQueue<>();
        LockObserver observer = new LockObserver() {
            @Override
            public void waitEnded(List<String> keys, Outcome outcome, Duration waited) {
                events.add(keys + " " + outcome);
            }

            @Override
            public void holdEnded(String key, boolean wasLost, Duration held) {
                events.add(key + (wasLost ? " lost" : " released"));
            }
        };
        try (RedisLocks observed = RedisLocks.builder().observer(observer).build(client)) {
            LockRequest request = observed.request("k");
            request.acquire().close();
            Hold hold = request.acquire();
            assertThat(request.tryAcquire(Duration.ZERO)).isEmpty();
            request.acquireAsync().cancel(false);
            server.call("SET", "k", "data");
            assertThatThrownBy(hold::close).isInstanceOf(LockLostException.class);
            assertThatThrownBy(request::acquire).hasMessageContaining("WRONGTYPE");
        }
        eventually(() -> events.contains("[k] FAILED"));
        assertThat(events)
                .containsExactly(
                        "[k] ACQUIRED",
                        "k released",
                        "[k] ACQUIRED",
                        "[k] BUSY",
                        "[k] CANCELLED",
                        "k lost",
                        "[k] FAILED");
    }

    @Test
    void aKeyStaysDataInAMessage() {
        assertThatThrownBy(locks.getLock("é'\nWARNING")::unlock)
                .hasMessage("This thread does not hold the lock 'é\\'\\x{a}WARNING'");
    }
}
