package redislock.spring.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.fail;
import static redislock.spring.test.Apps.onAnotherThread;
import static redislock.spring.test.Apps.until;

import java.io.IOException;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.FutureTask;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.scheduling.annotation.Async;
import org.springframework.scheduling.annotation.EnableAsync;
import org.springframework.stereotype.Component;
import redislock.Hold;
import redislock.LockException;
import redislock.LockLostException;
import redislock.RedisLocks;
import redislock.spring.LockBusyException;
import redislock.spring.Locked;
import redislock.testing.TestServer;

class LockedTest {
    record Item(Long id) {}

    @Locked("'composed'")
    @Retention(RetentionPolicy.RUNTIME)
    @interface Composed {}

    interface Store<T> {
        @Locked("'store:' + #nameInInterface")
        Object put(T nameInInterface);
    }

    static class TextStore implements Store<String> {
        @Override
        public Object put(String anotherName) {
            return held();
        }
    }

    @Component("names")
    public static class Names {
        public String orGuest(String user) {
            return user == null ? "guest" : user;
        }
    }

    @EnableAsync
    static class Service {
        @Locked("'order:' + #user")
        public <T> T order(Object user, Supplier<T> work) {
            return work.get();
        }

        @Locked("#first + ':' + (#second ?: 'none') + ':' + (#number + 1)")
        public Object joined(Object first, Object second, Integer number) {
            return held();
        }

        @Locked(value = "#key", waitTime = "0")
        public void once(String key) {}

        @Locked("#p0")
        public Object any(Object keys) {
            return held();
        }

        @Locked({"'account:' + #from", "'account:' + #to"})
        public Object transfer(long from, long to) {
            return held();
        }

        @Locked("#items.!['item:' + id]")
        public Object cart(List<Item> items) {
            return held();
        }

        @Locked("'${test.prefix}:' + @names.orGuest(#user)")
        public Object viaBean(String user) {
            return held();
        }

        @Locked(value = "'k'", waitTime = "${test.wait}")
        public void impatient() {
            fail("It ran");
        }

        @Locked(value = "'k'", waitTime = "0", onBusy = Locked.OnBusy.SKIP)
        public Optional<String> skipping() {
            return Optional.of("ran");
        }

        @Locked(value = "'k'", waitTime = "0", onBusy = Locked.OnBusy.SKIP)
        public void skipping(Runnable work) {
            work.run();
        }

        @Locked(value = "'k'", mode = Locked.Mode.SHARED, waitTime = "0")
        public <T> T read(Supplier<T> work) {
            return work.get();
        }

        @Locked(value = "'k'", lease = "6s")
        public void leased(Runnable work) {
            work.run();
        }

        @Locked("'k'")
        public void failing() throws IOException {
            throw new IOException("its own");
        }

        @Async
        @Locked("'k'")
        public CompletableFuture<Object> later() {
            return CompletableFuture.completedFuture(held());
        }

        @Composed
        public Object composed() {
            return held();
        }

        public Object callsThis() {
            return composed();
        }
    }

    @AutoClose
    static TestServer redis;

    @AutoClose
    static ConfigurableApplicationContext app;

    static Service service;
    static RedisLocks locks;

    @BeforeAll
    static void start() {
        redis = TestServer.start();
        app = Apps.on(redis, Service.class, TextStore.class, Names.class)
                .properties("test.prefix=user", "test.wait=200ms", "redis-lock.wait-time=1m")
                .properties("redis-lock.lease=100s", "redis-lock.label=shop")
                .run();
        service = app.getBean(Service.class);
        locks = app.getBean(RedisLocks.class);
    }

    @AfterEach
    void nothingStaysLocked() {
        Object left = held();
        redis.call("FLUSHALL");
        assertThat(left).isEqualTo(List.of());
    }

    static Object held() {
        return ((List<?>) redis.call("KEYS", "*")).stream().sorted().toList();
    }

    static long leaseLeft(String key) {
        return (Long) redis.call("PTTL", key);
    }

    @Test
    void keysComeFromArgumentsBeansAndProperties() {
        assertThat(service.order(7, LockedTest::held)).isEqualTo(List.of("order:7"));
        assertThat(service.order(List.of(1, new TreeSet<>(Set.of(3, 2))), LockedTest::held))
                .isEqualTo(List.of("order:[1, [2, 3]]"));
        assertThat(service.any(42)).isEqualTo(List.of("42"));
        assertThat(service.viaBean(null)).isEqualTo(List.of("user:guest"));
        assertThat(service.joined(Optional.of('a'), null, 1)).isEqualTo(List.of("a:none:2"));
    }

    @Test
    void severalKeysAreHeldTogether() {
        assertThat(service.transfer(2, 1)).isEqualTo(List.of("account:1", "account:2"));
        assertThat(service.transfer(1, 1)).isEqualTo(List.of("account:1"));
        assertThat(service.cart(List.of(new Item(1L), new Item(2L)))).isEqualTo(List.of("item:1", "item:2"));
        assertThat(service.any(new long[] {1, 2})).isEqualTo(List.of("1", "2"));
    }

    @Test
    @SuppressWarnings("unchecked")
    void theAnnotationMayBeInheritedOrComposed() {
        assertThat(app.getBean(Store.class).put("a")).isEqualTo(List.of("store:a"));
        assertThat(service.composed()).isEqualTo(List.of("composed"));
    }

    @Test
    void aKeyThatNamesNoLockIsAnErrorThatNamesTheMethod() {
        for (Object key : Arrays.asList(
                null, "", List.of(), Arrays.asList("a", null), Optional.empty(), new Object(), new byte[1])) {
            assertThatIllegalArgumentException()
                    .isThrownBy(() -> service.any(key))
                    .withMessageContaining("Service.any");
        }
    }

    @Test
    void soIsABadPartOfAKey() {
        assertThatIllegalArgumentException()
                .isThrownBy(() -> service.order(null, () -> fail("It ran")))
                .withMessageContainingAll("Service.order", "null");
        assertThatIllegalArgumentException()
                .isThrownBy(() -> service.cart(List.of(new Item(null))))
                .withMessageContainingAll("Service.cart", "null");
        assertThatIllegalArgumentException()
                .isThrownBy(() -> service.order(new Object(), () -> fail("It ran")))
                .withMessageContainingAll("Service.order", "toString()");
        for (Object part : List.of(Set.of(1, 2), Map.of(1, 2), List.of(new Object()), List.of(Set.of(1, 2)))) {
            assertThatIllegalArgumentException().isThrownBy(() -> service.order(part, () -> fail("It ran")));
        }
        assertThatIllegalArgumentException().isThrownBy(() -> service.joined(null, "b", 1));
        assertThatIllegalArgumentException().isThrownBy(() -> service.joined(Optional.empty(), "b", 1));
        assertThatIllegalArgumentException().isThrownBy(() -> service.joined("a", "b", null));
    }

    @Test
    void aCallWaitsForItsTurn() throws Exception {
        FutureTask<Object> call = new FutureTask<>(() -> service.any("k"));
        try (Hold other = locks.request("k").acquire()) {
            new Thread(call).start();
            until(() -> redis.lockInfo("k", "waiters").equals(1L));
            assertThat(call).isNotDone();
        }
        assertThat(call.get()).isEqualTo(List.of("k"));
    }

    @Test
    void aBusyLockFailsOrSkips() throws Exception {
        try (Hold other = locks.request("k").acquire()) {
            assertThatThrownBy(service::impatient)
                    .hasMessageContainingAll("Service.impatient", "200 ms")
                    .isInstanceOfSatisfying(
                            LockBusyException.class,
                            busy -> assertThat(busy.getKeys()).containsExactly("k"));
            assertThat(service.skipping()).isEmpty();
            service.skipping(() -> fail("It ran"));
        }
        assertThat(service.skipping()).contains("ran");
    }

    @Test
    void aKeyCannotForgeALineOfTheLog() throws Exception {
        try (Hold other = locks.request("a\nb$1").acquire()) {
            assertThatThrownBy(() -> service.once("a\nb$1")).hasMessageContaining("[a\\u000ab$1]");
        }
    }

    @Test
    void readersShareAndKeepAWriterOut() {
        assertThat(service.read(() -> onAnotherThread(() -> service.read(() -> redis.lockInfo("k", "holder_count")))))
                .isEqualTo(2L);
        assertThat(service.read(() -> onAnotherThread(() -> service.skipping())))
                .isEmpty();
    }

    @Test
    void theThreadReentersAndHasTheFence() {
        service.order(1, () -> {
            long fence = locks.getLock("order:1").fence();
            assertThat(service.order(1, () -> locks.getLock("order:1").fence())).isEqualTo(fence);
            assertThat(redis.lockInfo("order:1", "holders").toString()).contains("shop", "" + fence);
            return null;
        });
    }

    @Test
    void theLeaseIsTheAnnotationsOrThePropertysAndRenewsItself() {
        assertThat(service.order(1, () -> leaseLeft("order:1"))).isBetween(30_001L, 100_000L);
        service.leased(() -> {
            assertThat(leaseLeft("k")).isBetween(1L, 6_000L);
            Object firstEnd = redis.call("PEXPIRETIME", "k");
            until(() -> (Long) redis.call("PEXPIRETIME", "k") > (Long) firstEnd);
        });
    }

    @Test
    void theMethodsOwnExceptionComesThroughEvenAfterALoss() {
        assertThatThrownBy(service::failing).isInstanceOf(IOException.class);
        assertThatThrownBy(() -> service.leased(() -> {
                    redis.call("DEL", "k");
                    throw new ArithmeticException();
                }))
                .isInstanceOf(ArithmeticException.class)
                .satisfies(e -> assertThat(e.getSuppressed()).hasExactlyElementsOfTypes(LockLostException.class));
    }

    @Test
    void aLossIsReported() {
        assertThatThrownBy(() -> service.leased(() -> redis.call("DEL", "k"))).isInstanceOf(LockLostException.class);
    }

    @Test
    void anInterruptEndsTheWaitAndStaysSet() throws Exception {
        FutureTask<Boolean> call = new FutureTask<>(() -> {
            assertThatThrownBy(() -> service.any("k"))
                    .isInstanceOf(LockException.class)
                    .hasCauseInstanceOf(InterruptedException.class);
            return Thread.interrupted();
        });
        try (Hold other = locks.request("k").acquire()) {
            Thread caller = new Thread(call);
            caller.start();
            until(() -> redis.lockInfo("k", "waiters").equals(1L));
            caller.interrupt();
            assertThat(call.get()).isTrue();
            until(() -> redis.lockInfo("k", "waiters").equals(0L));
        }
    }

    @Test
    void anAsyncMethodLocksOnTheThreadThatWorks() throws Exception {
        CompletableFuture<Object> result;
        try (Hold other = locks.request("k").acquire()) {
            result = service.later();
            until(() -> redis.lockInfo("k", "waiters").equals(1L));
        }
        assertThat(result.get()).isEqualTo(List.of("k"));
    }

    @Test
    void unfinishedWorkBehindAVagueReturnTypeIsAnError() {
        for (Object result : List.of(new CompletableFuture<>(), Stream.of(1), Optional.of(Stream.of(1)))) {
            assertThatIllegalStateException()
                    .isThrownBy(() -> service.order(1, () -> result))
                    .withMessageContainingAll("Service.order", "released before");
        }
    }

    @Test
    void aCallOnThisTakesNoLockAsTheManualWarns() {
        assertThat(service.callsThis()).isEqualTo(List.of());
    }
}
