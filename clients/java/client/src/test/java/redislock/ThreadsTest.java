package redislock;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lettuce.core.RedisClient;
import java.lang.ref.WeakReference;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.locks.Lock;
import java.util.stream.IntStream;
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
        assertThat(List.of(callback.get(), listener.get())).containsExactly("redis-lock-worker", "redis-lock-listener");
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

    @Test
    void fiveThousandCallbacksThatBlockShareAFewThreads() throws Exception {
        Set<Thread> threads = ConcurrentHashMap.newKeySet();
        CompletableFuture<?>[] calls = IntStream.range(0, 5000)
                .mapToObj(index -> locks.request("k" + index).acquireAsync().thenAccept(hold -> {
                    threads.add(Thread.currentThread());
                    hold.closeAsync().join();
                }))
                .toArray(CompletableFuture<?>[]::new);
        CompletableFuture.allOf(calls).get();
        // The caller runs a callback whose future is already complete.
        assertThat(threads).hasSizeLessThanOrEqualTo(7);
    }

    /** It is loaded by a class loader of its own, as a web application is. */
    public record WebApplication(RedisClient client) implements Runnable {
        @Override
        public void run() {
            try (RedisLocks locks = RedisLocks.create(client)) {
                Lock lock = locks.getLock("k");
                assertThat(lock.tryLock()).isTrue();
                lock.unlock();
            }
        }
    }

    @Test
    void aContainersThreadDoesNotKeepAnUndeployedApplication() throws Exception {
        // Netty's threads keep the class loaders of the code that starts them.
        client.getResources().eventExecutorGroup().forEach(thread -> thread.execute(() -> {}));
        IntStream.range(0, client.getResources().ioThreadPoolSize())
                .forEach(index -> client.connect().close());
        WeakReference<ClassLoader> undeployed = deployAndRun();
        eventually(() -> {
            System.gc();
            return undeployed.get() == null;
        });
    }

    private static WeakReference<ClassLoader> deployAndRun() throws Exception {
        try (URLClassLoader loader = new OwnClassesFirst("redislock.", List.of(RedisLocks.class, ThreadsTest.class))) {
            Class<?> application = loader.loadClass(WebApplication.class.getName());
            assertThat(application).isNotSameAs(WebApplication.class);
            ((Runnable) application.getConstructor(RedisClient.class).newInstance(client)).run();
            return new WeakReference<>(loader);
        }
    }

    private static final class OwnClassesFirst extends URLClassLoader {
        private final String prefix;

        OwnClassesFirst(String prefix, List<Class<?>> samples) {
            super(samples.stream()
                    .map(type -> type.getProtectionDomain().getCodeSource().getLocation())
                    .toArray(URL[]::new));
            this.prefix = prefix;
        }

        @Override
        protected synchronized Class<?> loadClass(String name, boolean resolve) throws ClassNotFoundException {
            Class<?> loaded = findLoadedClass(name);
            return loaded != null ? loaded : name.startsWith(prefix) ? findClass(name) : super.loadClass(name, resolve);
        }
    }
}
