package redislock.spring.test;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.MINUTES;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static redislock.spring.test.Apps.onAnotherThread;
import static redislock.spring.test.Apps.until;

import io.lettuce.core.RedisClient;
import java.time.Duration;
import java.util.ConcurrentModificationException;
import java.util.List;
import java.util.concurrent.FutureTask;
import java.util.concurrent.locks.Lock;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.dao.CannotAcquireLockException;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.integration.leader.DefaultCandidate;
import org.springframework.integration.redis.util.RedisLockRegistry;
import org.springframework.integration.redis.util.RedisLockRegistry.RedisLockType;
import org.springframework.integration.support.leader.LockRegistryLeaderInitiator;
import org.springframework.integration.support.locks.RenewableLockRegistry;
import org.springframework.scheduling.concurrent.SimpleAsyncTaskScheduler;
import org.springframework.util.ClassUtils;
import redislock.RedisLocks;
import redislock.spring.integration.ModuleLockRegistry;
import redislock.testing.TestServer;

@SuppressWarnings({"rawtypes", "LockNotBeforeTry"})
class ModuleLockRegistryTest {
    /** What holds for both is tested on both, so that the old one is the specification. */
    enum Kind {
        OLD,
        NEW;

        RenewableLockRegistry registry(long expireAfter) {
            return this == OLD
                    ? new RedisLockRegistry(app.getBean(RedisConnectionFactory.class), "app", expireAfter)
                    : new ModuleLockRegistry(app.getBean(RedisLocks.class), "app", expireAfter);
        }

        Lock lock() {
            return registry(60_000).obtain("k");
        }
    }

    @AutoClose
    static TestServer redis;

    @AutoClose
    static ConfigurableApplicationContext app;

    @AutoClose
    static final SimpleAsyncTaskScheduler scheduler = new SimpleAsyncTaskScheduler();

    @BeforeAll
    static void start() {
        redis = TestServer.start();
        assertThat(redis.call("CONFIG", "SET", "lock.string-keys", "held")).isEqualTo("OK");
        app = Apps.start(redis);
    }

    @BeforeEach
    void reset() {
        redis.call("FLUSHALL");
    }

    static long leaseEnd() {
        return (Long) redis.call("PEXPIRETIME", "app:k");
    }

    static boolean isFree() {
        return redis.call("EXISTS", "app:k").equals(0L);
    }

    @ParameterizedTest
    @EnumSource
    void aThreadOwnsAndReenters(Kind kind) throws Exception {
        RenewableLockRegistry registry = kind.registry(60_000);
        registry.obtain("k").lock();
        registry.obtain("k").lockInterruptibly();
        assertThat(onAnotherThread(() -> registry.obtain("k").tryLock(20, MILLISECONDS)))
                .isFalse();
        onAnotherThread(() -> assertThatIllegalStateException().isThrownBy(registry.obtain("k")::unlock));
        registry.obtain("k").unlock();
        assertThat(isFree()).isFalse();
        registry.obtain("k").unlock();
        assertThat(isFree()).isTrue();
        assertThatIllegalStateException().isThrownBy(registry.obtain("k")::unlock);
    }

    @Test
    void reenteringOutlastsAStall() {
        try (RedisClient client = RedisClient.create(redis.uri());
                RedisLocks impatient = RedisLocks.builder()
                        .commandTimeout(Duration.ofSeconds(1))
                        .build(client)) {
            Lock lock = new ModuleLockRegistry(impatient, "app").obtain("k");
            lock.lock();
            redis.call("CLIENT", "PAUSE", "1500", "WRITE");
            lock.lock();
            lock.unlock();
            assertThat(isFree()).isFalse();
            lock.unlock();
        }
    }

    @ParameterizedTest
    @EnumSource
    void theLeaseIsFixedAndUnlockReportsItsEnd(Kind kind) {
        RenewableLockRegistry registry = kind.registry(1_000);
        Lock lock = registry.obtain("k");
        lock.lock();
        until(ModuleLockRegistryTest::isFree);
        assertThatIllegalStateException().isThrownBy(() -> registry.renewLock("k"));
        assertThatThrownBy(lock::unlock).isInstanceOf(ConcurrentModificationException.class);
    }

    @ParameterizedTest
    @EnumSource
    void aThreadKeepsTheOthersOutAfterItsLeaseHasEnded(Kind kind) throws Exception {
        RenewableLockRegistry registry = kind.registry(1_000);
        Lock lock = registry.obtain("k");
        lock.lock();
        until(ModuleLockRegistryTest::isFree);
        FutureTask<Boolean> waiter = new FutureTask<>(() -> registry.obtain("k").tryLock(1, MINUTES));
        new Thread(waiter).start();
        assertThat(onAnotherThread(() ->
                        registry.obtain("k").tryLock() || registry.obtain("k").tryLock(200, MILLISECONDS)))
                .isFalse();
        assertThat(waiter).isNotDone();
        assertThatThrownBy(lock::unlock).isInstanceOf(ConcurrentModificationException.class);
        assertThat(waiter.get()).isTrue();
    }

    @ParameterizedTest
    @EnumSource
    void renewingAndReenteringLengthenTheLease(Kind kind) {
        RenewableLockRegistry registry = kind.registry(60_000);
        Lock lock = registry.obtain("k");
        lock.lock();
        for (Runnable step : new Runnable[] {() -> registry.renewLock("k"), lock::lock}) {
            long before = leaseEnd();
            until(() -> System.currentTimeMillis() + 60_000 > before + 5);
            step.run();
            assertThat(leaseEnd()).isGreaterThan(before);
        }
        lock.unlock();
        lock.unlock();
    }

    @ParameterizedTest
    @EnumSource
    void aSchedulerMakesTheLeaseRenewItself(Kind kind) {
        RenewableLockRegistry registry = kind.registry(6_000);
        registry.setRenewalTaskScheduler(scheduler);
        Lock lock = registry.obtain("k");
        lock.lock();
        long first = leaseEnd();
        until(() -> leaseEnd() > first + 1_000);
        lock.unlock();
    }

    @Test
    void aLockHasTheInterfacesOfTheOldOneAndTakesItsOwnLease() throws Exception {
        Lock lock = Kind.NEW.lock();
        assertThat(ClassUtils.getAllInterfacesAsSet(lock))
                .containsAll(ClassUtils.getAllInterfacesAsSet(Kind.OLD.lock()));
        var withTtl = lock.getClass().getMethod("tryLock", Duration.class, Duration.class);
        withTtl.setAccessible(true);
        assertThat(withTtl.invoke(lock, Duration.ZERO, Duration.ofMinutes(10))).isEqualTo(true);
        assertThat((Long) redis.call("PTTL", "app:k")).isBetween(60_001L, 600_000L);
        lock.unlock();
    }

    @Test
    void unlockReportsALeaseThatEndedManyLocksAgo() {
        Lock early = Kind.NEW.registry(1_000).obtain("k");
        early.lock();
        until(ModuleLockRegistryTest::isFree);
        RenewableLockRegistry registry = Kind.NEW.registry(60_000);
        List<Lock> later = IntStream.range(0, 300)
                .mapToObj(i -> registry.obtain("later:" + i))
                .toList();
        later.forEach(Lock::lock);
        later.forEach(Lock::unlock);
        assertThatThrownBy(early::unlock).isInstanceOf(ConcurrentModificationException.class);
    }

    @Test
    void aLostHoldCannotBeReentered() {
        Lock lock = Kind.NEW.lock();
        lock.lock();
        redis.call("DEL", "app:k");
        assertThatThrownBy(lock::tryLock).isInstanceOf(CannotAcquireLockException.class);
        assertThatThrownBy(lock::unlock).isInstanceOf(ConcurrentModificationException.class);
        assertThat(lock.tryLock()).isTrue();
        lock.unlock();
    }

    @ParameterizedTest
    @EnumSource
    void oldAndNewExcludeEachOther(RedisLockType type) throws Exception {
        RedisLockRegistry registry = (RedisLockRegistry) Kind.OLD.registry(60_000);
        registry.setRedisLockType(type);
        Lock old = registry.obtain("k");
        Lock fresh = Kind.NEW.lock();

        old.lock();
        assertThat(fresh.tryLock()).isFalse();
        FutureTask<Boolean> waiter = new FutureTask<>(() -> {
            boolean granted = fresh.tryLock(1, MINUTES);
            fresh.unlock();
            return granted;
        });
        new Thread(waiter).start();
        until(() -> redis.lockInfo("app:k", "waiters").equals(1L));
        old.unlock();
        assertThat(waiter.get()).isTrue();

        fresh.lock();
        // Its script reads the key with GET, so it is kept out by an error rather than by a refusal.
        assertThatThrownBy(old::tryLock)
                .isInstanceOf(CannotAcquireLockException.class)
                .hasStackTraceContaining("WRONGTYPE");
        fresh.unlock();
        assertThat(old.tryLock()).isTrue();
        old.unlock();
        registry.destroy();
    }

    @Test
    void aLeaderKeepsItsLeaseAndStepsDownWhenAnotherHasTheLock() {
        var candidate = new LockRegistryLeaderInitiator(Kind.NEW.registry(60_000), new DefaultCandidate("one", "k"));
        candidate.setHeartBeatMillis(50);
        candidate.start();
        try {
            until(() -> candidate.getContext().isLeader());
            long end = leaseEnd();
            until(() -> leaseEnd() > end + 200);
            redis.call("SET", "app:k", "another");
            until(() -> !candidate.getContext().isLeader());
            redis.call("DEL", "app:k");
            until(() -> candidate.getContext().isLeader());
        } finally {
            candidate.stop();
        }
        until(ModuleLockRegistryTest::isFree);
    }
}
