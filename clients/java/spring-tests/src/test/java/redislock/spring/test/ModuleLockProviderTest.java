package redislock.spring.test;

import static java.time.Duration.ZERO;
import static java.time.Duration.ofMinutes;
import static java.time.Duration.ofSeconds;
import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;
import static redislock.spring.test.Apps.onAnotherThread;
import static redislock.spring.test.Apps.until;

import io.lettuce.core.RedisClient;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Optional;
import net.javacrumbs.shedlock.core.LockConfiguration;
import net.javacrumbs.shedlock.core.LockProvider;
import net.javacrumbs.shedlock.core.SimpleLock;
import net.javacrumbs.shedlock.provider.redis.spring.RedisLockProvider;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import redislock.RedisLocks;
import redislock.spring.shedlock.ModuleLockProvider;
import redislock.testing.TestServer;

class ModuleLockProviderTest {
    static final String KEY = "job-lock:default:report";

    /** What holds for both is tested on both, so that the old one is the specification. */
    enum Kind {
        OLD,
        NEW;

        Optional<SimpleLock> lock(Duration atMost, Duration atLeast) {
            LockProvider provider = this == OLD
                    ? new RedisLockProvider.Builder(connections)
                            .safeUpdate(true)
                            .build()
                    : new ModuleLockProvider(locks);
            return provider.lock(new LockConfiguration(Instant.now(), "report", atMost, atLeast));
        }

        Optional<SimpleLock> lock() {
            return lock(ofMinutes(10), ZERO);
        }
    }

    @AutoClose
    static TestServer redis;

    @AutoClose
    static ConfigurableApplicationContext app;

    static RedisConnectionFactory connections;
    static RedisLocks locks;

    @BeforeAll
    static void start() {
        redis = TestServer.start();
        assertThat(redis.call("CONFIG", "SET", "lock.string-keys", "held")).isEqualTo("OK");
        app = Apps.start(redis);
        connections = app.getBean(RedisConnectionFactory.class);
        locks = app.getBean(RedisLocks.class);
    }

    @BeforeEach
    void reset() {
        redis.call("FLUSHALL");
    }

    static Duration left() {
        return Duration.ofMillis((Long) redis.call("PTTL", KEY));
    }

    @ParameterizedTest
    @CsvSource({"OLD,NEW", "NEW,OLD", "NEW,NEW"})
    void aJobKeepsOthersOutUntilAnyThreadUnlocks(Kind holder, Kind other) {
        SimpleLock lock = holder.lock().orElseThrow();
        assertThat(left()).isBetween(ofMinutes(9), ofMinutes(10));
        assertThat(other.lock()).isEmpty();
        onAnotherThread(() -> {
            lock.unlock();
            return null;
        });
        other.lock().orElseThrow().unlock();
    }

    @ParameterizedTest
    @CsvSource({"OLD,NEW", "NEW,OLD", "NEW,NEW"})
    void aShortJobKeepsOthersOutForLockAtLeastFor(Kind holder, Kind other) {
        holder.lock(ofMinutes(10), ofMinutes(2)).orElseThrow().unlock();
        assertThat(left()).isBetween(ofMinutes(1), ofMinutes(2));
        assertThat(other.lock()).isEmpty();
    }

    @ParameterizedTest
    @EnumSource
    void aJobThatOutlastsLockAtMostForLosesTheLockAndSparesTheNextHolder(Kind kind) {
        SimpleLock late = kind.lock(ofSeconds(1), ZERO).orElseThrow();
        until(() -> redis.call("EXISTS", KEY).equals(0L));
        SimpleLock next = kind.lock().orElseThrow();
        late.unlock();
        assertThat(kind.lock()).isEmpty();
        next.unlock();
    }

    @Test
    void aRefusedReleaseDoesNotHideTheJobsOwnOutcome() {
        SimpleLock lock = Kind.NEW.lock().orElseThrow();
        redis.call("ACL", "SETUSER", "default", "-lock.release");
        try {
            lock.unlock();
        } finally {
            redis.call("ACL", "SETUSER", "default", "+lock.release");
        }
        assertThat(left()).isPositive();
    }

    @ParameterizedTest
    @EnumSource
    void anExtensionCountsBothTimesFromNow(Kind kind) {
        SimpleLock lock = kind.lock(ofMinutes(1), ZERO).orElseThrow();
        until(() -> left().compareTo(ofSeconds(59)) < 0);
        long before = System.currentTimeMillis();
        SimpleLock extended = lock.extend(ofMinutes(10), ofMinutes(3)).orElseThrow();
        assertThat(left()).isBetween(ofMinutes(9), ofMinutes(10));
        extended.unlock();
        assertThat((Long) redis.call("PEXPIRETIME", KEY) - before).isBetween(179_500L, 240_000L);
    }

    @ParameterizedTest
    @EnumSource
    void aJobThatOutlastsAShorterExtensionLeavesNoLock(Kind kind) {
        SimpleLock lock = kind.lock().orElseThrow().extend(ofSeconds(1), ZERO).orElseThrow();
        long extendedAt = System.nanoTime();
        until(() -> System.nanoTime() - extendedAt > ofSeconds(1).toNanos());
        lock.unlock();
        until(() -> redis.call("EXISTS", KEY).equals(0L));
    }

    @ParameterizedTest
    @EnumSource
    void aLostLockCannotBeExtended(Kind kind) {
        SimpleLock lock = kind.lock().orElseThrow();
        redis.call("DEL", KEY);
        assertThat(lock.extend(ofMinutes(10), ZERO)).isEmpty();
    }

    @Test
    void everyConstructorGivesTheOldKey() {
        LockConfiguration job = new LockConfiguration(Instant.now(), "report", ofMinutes(10), ZERO);
        for (List<LockProvider> pair : List.<List<LockProvider>>of(
                List.of(new ModuleLockProvider(locks), new RedisLockProvider(connections)),
                List.of(new ModuleLockProvider(locks, "prod"), new RedisLockProvider(connections, "prod")),
                List.of(new ModuleLockProvider(locks, "prod", "x"), new RedisLockProvider(connections, "prod", "x")))) {
            SimpleLock lock = pair.get(0).lock(job).orElseThrow();
            assertThat(pair.get(1).lock(job)).isEmpty();
            lock.unlock();
        }
    }

    /** ShedLock's own tests of a provider take locks of 2 and 50 ms. */
    @ParameterizedTest
    @ValueSource(ints = {2, 50})
    void aVeryShortLockIsGrantedAndEnds(int millis) {
        SimpleLock lock = Kind.NEW.lock(Duration.ofMillis(millis), ZERO).orElseThrow();
        until(() -> redis.call("EXISTS", KEY).equals(0L));
        assertThat(lock.extend(ofMinutes(10), ZERO)).isEmpty();
        Kind.NEW.lock().orElseThrow().unlock();
    }

    @Test
    void anExtensionRidesOutAStall() {
        try (RedisClient client = RedisClient.create(redis.uri());
                RedisLocks hasty = RedisLocks.builder()
                        .commandTimeout(Duration.ofMillis(500))
                        .build(client)) {
            LockConfiguration job = new LockConfiguration(Instant.now(), "report", ofMinutes(1), ZERO);
            LockProvider provider = new ModuleLockProvider(hasty);
            SimpleLock lock = await().ignoreExceptions()
                    .until(() -> provider.lock(job), Optional::isPresent)
                    .orElseThrow();
            redis.call("CLIENT", "PAUSE", "1500");
            SimpleLock extended = lock.extend(ofMinutes(10), ZERO).orElseThrow();
            assertThat(left()).isGreaterThan(ofMinutes(9));
            extended.unlock();
            until(() -> redis.call("EXISTS", KEY).equals(0L));
        }
    }
}
