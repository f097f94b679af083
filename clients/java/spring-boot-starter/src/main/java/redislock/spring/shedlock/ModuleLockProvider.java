package redislock.spring.shedlock;

import java.time.Duration;
import java.util.Objects;
import java.util.Optional;
import net.javacrumbs.shedlock.core.AbstractSimpleLock;
import net.javacrumbs.shedlock.core.ExtensibleLockProvider;
import net.javacrumbs.shedlock.core.LockConfiguration;
import net.javacrumbs.shedlock.core.SimpleLock;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import redislock.Hold;
import redislock.LockException;
import redislock.LockLostException;
import redislock.RedisLocks;

/**
 * ShedLock's provider on the lock module, in place of its {@code RedisLockProvider}, and with the same keys: {@code
 * keyPrefix:environment:name}. {@code lockAtMostFor} is a fixed lease, and {@code lockAtLeastFor} a minimum hold, which
 * the server counts from its grant.
 */
public final class ModuleLockProvider implements ExtensibleLockProvider {
    private static final Log LOG = LogFactory.getLog(ModuleLockProvider.class);

    private final RedisLocks locks;
    private final String keyStart;

    /** Uses the environment {@code default} and the prefix {@code job-lock}. */
    public ModuleLockProvider(RedisLocks locks) {
        this(locks, "default");
    }

    /** Uses the prefix {@code job-lock}. */
    public ModuleLockProvider(RedisLocks locks, String environment) {
        this(locks, environment, "job-lock");
    }

    /** Uses the keys {@code keyPrefix:environment:name}. */
    public ModuleLockProvider(RedisLocks locks, String environment, String keyPrefix) {
        this.locks = Objects.requireNonNull(locks, "locks");
        keyStart = Objects.requireNonNull(keyPrefix, "keyPrefix")
                + ':'
                + Objects.requireNonNull(environment, "environment")
                + ':';
    }

    @Override
    public Optional<SimpleLock> lock(LockConfiguration configuration) {
        String key = keyStart + configuration.getName();
        try {
            return locks.request(key)
                    .fixedLease(configuration.getLockAtMostFor())
                    .tryAcquire(Duration.ZERO)
                    .map(hold -> new JobLock(configuration, hold, System.nanoTime(), Duration.ZERO));
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            throw new LockException("Interrupted while asking for " + key, e);
        }
    }

    private static final class JobLock extends AbstractSimpleLock {
        private final Hold hold;
        private final long grantedNanos;
        // An extension's lockAtLeastFor counts from the extension, and the server's from the grant.
        private final Duration extendedAfter;

        JobLock(LockConfiguration configuration, Hold hold, long grantedNanos, Duration extendedAfter) {
            super(configuration);
            this.hold = hold;
            this.grantedNanos = grantedNanos;
            this.extendedAfter = extendedAfter;
        }

        @Override
        protected void doUnlock() {
            Duration atLeast = lockConfiguration.getLockAtLeastFor();
            try {
                hold.close(atLeast.toMillis() > 0 ? extendedAfter.plus(atLeast) : Duration.ZERO);
            } catch (LockLostException e) {
                // ShedLock unlocks in a `finally`, where an exception would hide the job's own.
                LOG.warn("The job " + lockConfiguration.getName() + " outlasted its lock, so it may have run twice", e);
            }
        }

        @Override
        protected Optional<SimpleLock> doExtend(LockConfiguration extension) {
            try {
                hold.renew(extension.getLockAtMostFor());
            } catch (LockLostException e) {
                return Optional.empty();
            }
            Duration age = Duration.ofNanos(System.nanoTime() - grantedNanos);
            return Optional.of(new JobLock(extension, hold, grantedNanos, age));
        }
    }
}
