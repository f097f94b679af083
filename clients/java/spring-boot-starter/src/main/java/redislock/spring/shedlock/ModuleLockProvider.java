package redislock.spring.shedlock;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import net.javacrumbs.shedlock.core.AbstractSimpleLock;
import net.javacrumbs.shedlock.core.ExtensibleLockProvider;
import net.javacrumbs.shedlock.core.LockConfiguration;
import net.javacrumbs.shedlock.core.SimpleLock;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import redislock.Hold;
import redislock.LockException;
import redislock.LockLostException;
import redislock.LockUnavailableException;
import redislock.RedisLocks;

/**
 * ShedLock's provider on the lock module, in place of its {@code RedisLockProvider}, and with the same keys: {@code
 * keyPrefix:environment:name}. {@code lockAtMostFor} is a fixed lease, and {@code lockAtLeastFor} a minimum hold, which
 * the server counts from its grant.
 */
public final class ModuleLockProvider implements ExtensibleLockProvider {
    private static final Log LOG = LogFactory.getLog(ModuleLockProvider.class);
    /** A shorter lease could end before its grant has arrived. The lock is then released by a timer. */
    private static final Duration SHORTEST_LEASE = Duration.ofSeconds(1);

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
                    .fixedLease(leaseFor(configuration))
                    .tryAcquire(Duration.ZERO)
                    .map(hold -> new JobLock(configuration, hold, System.nanoTime(), Duration.ZERO));
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            throw new LockException("Interrupted while asking for " + key, e);
        }
    }

    private static Duration leaseFor(LockConfiguration configuration) {
        return Collections.max(List.of(configuration.getLockAtMostFor(), SHORTEST_LEASE));
    }

    private static final class JobLock extends AbstractSimpleLock {
        private final Hold hold;
        private final long grantedNanos;
        // An extension's lockAtLeastFor counts from the extension, and the server's from the grant.
        private final Duration extendedAfter;
        private final long startedNanos = System.nanoTime();
        /** Completes with whether lockAtMostFor has ended the lock. */
        private final CompletableFuture<Boolean> expiry = new CompletableFuture<>();

        @SuppressWarnings("FutureReturnValueIgnored") // If the release fails, the lease ends soon after.
        JobLock(LockConfiguration configuration, Hold hold, long grantedNanos, Duration extendedAfter) {
            super(configuration);
            this.hold = hold;
            this.grantedNanos = grantedNanos;
            this.extendedAfter = extendedAfter;
            // The lease can outlast lockAtMostFor, since an extension never shortens it.
            expiry.thenAccept(hasExpired -> {
                if (hasExpired) {
                    hold.closeAsync();
                }
            });
            if (configuration.getLockAtMostFor().compareTo(SHORTEST_LEASE) < 0) {
                expiry.completeOnTimeout(true, configuration.getLockAtMostFor().toNanos(), NANOSECONDS);
            }
        }

        @Override
        protected void doUnlock() {
            Duration atLeast = lockConfiguration.getLockAtLeastFor();
            // ShedLock unlocks in a `finally`, where an exception would hide the job's own.
            try {
                if (hasExpired()) {
                    throw new LockLostException("lockAtMostFor has passed");
                }
                hold.close(atLeast.toMillis() > 0 ? extendedAfter.plus(atLeast) : Duration.ZERO);
            } catch (LockLostException e) {
                LOG.warn("The job " + lockConfiguration.getName() + " outlasted its lock, so it may have run twice", e);
            } catch (LockException e) {
                LOG.warn("The job " + lockConfiguration.getName() + " may stay locked until lockAtMostFor", e);
            }
        }

        /** KeepAliveLockProvider never extends again after an exception, so this tries for as long as the lease lasts. */
        @Override
        protected Optional<SimpleLock> doExtend(LockConfiguration extension) {
            while (!hasExpired() && hold.isValid()) {
                try {
                    hold.renew(leaseFor(extension));
                    Duration age = Duration.ofNanos(System.nanoTime() - grantedNanos);
                    return Optional.of(new JobLock(extension, hold, grantedNanos, age));
                } catch (LockUnavailableException | LockLostException e) {
                    LOG.warn("The lock of the job " + lockConfiguration.getName() + " is not extended: "
                            + e.getMessage());
                }
            }
            return Optional.empty();
        }

        /** Also stops the timer, unless that is due. */
        private boolean hasExpired() {
            expiry.complete(
                    System.nanoTime() - startedNanos >= NANOSECONDS.convert(lockConfiguration.getLockAtMostFor()));
            return expiry.join();
        }
    }
}
