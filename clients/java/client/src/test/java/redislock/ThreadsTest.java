package redislock;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.locks.Lock;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledForJreRange;
import org.junit.jupiter.api.condition.JRE;

class ThreadsTest extends WithServer {
    @Test
    void userCodeRunsOffTheEventLoopAndMayBlock() throws Exception {
        takeAsRival("k");
        CompletableFuture<String> listener = new CompletableFuture<>();
        CompletableFuture<String> callback = locks.request("k").acquireAsync().thenApply(hold -> {
            hold.onLost(loss -> listener.complete(Thread.currentThread().getName()));
            server.call("DEL", "k");
            assertThatThrownBy(() -> hold.call("GET", "n")).isInstanceOf(LockLostException.class);
            return Thread.currentThread().getName();
        });
        server.call("DEL", "k");
        assertThat(List.of(callback.get(), listener.get())).containsOnly("redis-lock-worker");
    }

    @Test
    void blockingTheEventLoopIsRefused() {
        try (var connection = client.connect()) {
            var callback = connection
                    .async()
                    .blpop(0, "list")
                    .thenApply(item -> locks.getLock("k").tryLock());
            server.call("RPUSH", "list", "item");
            assertThatThrownBy(callback.toCompletableFuture()::get).hasMessageContaining("event loop");
        }
    }

    /** If a waiting thread kept its carrier, only as many as there are carriers could join the queue. */
    @Test
    @EnabledForJreRange(min = JRE.JAVA_21, disabledReason = "virtual threads need Java 21")
    void aThousandVirtualThreadsWaitAndTakeTurns() throws Exception {
        ExecutorService threads = (ExecutorService)
                Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
        takeAsRival("k");
        Lock lock = locks.getLock("k");
        int[] count = {0};
        Callable<Integer> turn = () -> {
            lock.lock();
            try {
                return ++count[0];
            } finally {
                lock.unlock();
            }
        };
        List<Future<Integer>> turns =
                Stream.generate(() -> threads.submit(turn)).limit(1000).toList();
        awaitWaiters("k", 1000);
        server.call("DEL", "k");
        for (Future<Integer> each : turns) {
            each.get();
        }
        assertThat(count[0]).isEqualTo(1000);
    }
}
