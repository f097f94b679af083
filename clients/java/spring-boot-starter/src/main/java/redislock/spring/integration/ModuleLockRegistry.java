package redislock.spring.integration;

import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.locks.Lock;
import org.springframework.integration.support.locks.ExpirableLockRegistry;
import org.springframework.integration.support.locks.RenewableLockRegistry;
import org.springframework.scheduling.TaskScheduler;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;
import redislock.RedisLocks;

/**
 * Spring Integration's registry on the lock module, in place of its {@code RedisLockRegistry}. It has the same keys,
 * {@code registryKey:lockKey}, the same fixed lease, and the same exceptions. From Spring Integration 7 on, its locks are
 * that library's {@code DistributedLock}s.
 */
// The interfaces have a type parameter only from version 7 on, and this class must load on 6 too.
@SuppressWarnings("rawtypes")
public final class ModuleLockRegistry implements ExpirableLockRegistry, RenewableLockRegistry {
    private static final boolean HAS_TTL_LOCKS = ClassUtils.isPresent(
            "org.springframework.integration.support.locks.DistributedLock", ModuleLockRegistry.class.getClassLoader());

    private final RedisLocks locks;
    private final String registryKey;
    private final Duration expireAfter;
    private final Occupants occupants = new Occupants();
    private volatile boolean renewing;

    /** Uses a lease of 60 seconds. */
    public ModuleLockRegistry(RedisLocks locks, String registryKey) {
        this(locks, registryKey, Duration.ofSeconds(60));
    }

    /** Uses a lease of {@code expireAfter} milliseconds. */
    public ModuleLockRegistry(RedisLocks locks, String registryKey, long expireAfter) {
        this(locks, registryKey, Duration.ofMillis(expireAfter));
    }

    /** Uses a lease of {@code expireAfter}. */
    public ModuleLockRegistry(RedisLocks locks, String registryKey, Duration expireAfter) {
        Assert.isTrue(expireAfter.toMillis() > 0, "expireAfter must be at least 1 ms");
        this.locks = Objects.requireNonNull(locks, "locks");
        this.registryKey = Objects.requireNonNull(registryKey, "registryKey");
        this.expireAfter = expireAfter;
    }

    @Override
    public Lock obtain(Object lockKey) {
        RegistryLock.Terms terms = terms(lockKey);
        return HAS_TTL_LOCKS ? TtlRegistryLock.of(terms) : new RegistryLock(terms);
    }

    @Override
    public void renewLock(Object lockKey) {
        renewLock(lockKey, expireAfter);
    }

    /** Makes the current thread's lease at least {@code ttl}. It never shortens one. */
    @Override
    public void renewLock(Object lockKey, Duration ttl) {
        new RegistryLock(terms(lockKey)).renew(ttl);
    }

    /** Makes leases renew themselves. The library's own thread does that, so the scheduler stays unused. */
    @Override
    public void setRenewalTaskScheduler(TaskScheduler renewalTaskScheduler) {
        renewing = true;
    }

    /** Does nothing, since the registry keeps nothing for a lock that is not held. */
    @Override
    public void expireUnusedOlderThan(long age) {}

    private RegistryLock.Terms terms(Object lockKey) {
        Assert.isInstanceOf(String.class, lockKey, "The lock's key");
        return new RegistryLock.Terms(locks, registryKey + ':' + lockKey, expireAfter, () -> renewing, occupants);
    }
}
