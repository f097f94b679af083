package redislock.spring.integration;

import java.time.Duration;
import java.util.ConcurrentModificationException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;
import java.util.function.BooleanSupplier;
import java.util.function.LongSupplier;
import org.springframework.dao.CannotAcquireLockException;
import redislock.DistributedLock;
import redislock.LockException;
import redislock.LockRequest;
import redislock.LockUnavailableException;
import redislock.RedisLocks;

/**
 * A lock of {@link ModuleLockRegistry}. It counts re-entries itself, and makes each a renewal. Leader election re-enters
 * to learn whether it still leads, so a lost hold must fail there rather than begin anew.
 */
class RegistryLock implements Lock {
    record Terms(RedisLocks locks, String key, Duration expireAfter, BooleanSupplier renewing, Occupants occupants) {}

    private interface Attempt {
        boolean on(DistributedLock lock, long waitNanos) throws InterruptedException;
    }

    private final Terms terms;
    private final String key;

    RegistryLock(Terms terms) {
        this.terms = terms;
        key = terms.key();
    }

    @Override
    public void lock() {
        lock(terms.expireAfter());
    }

    public void lock(Duration ttl) {
        enterUninterruptibly(ttl, Long.MAX_VALUE, (lock, unlimited) -> {
            lock.lock();
            return true;
        });
    }

    @Override
    public void lockInterruptibly() throws InterruptedException {
        tryLock(Long.MAX_VALUE, TimeUnit.NANOSECONDS);
    }

    @Override
    public boolean tryLock() {
        return enterUninterruptibly(terms.expireAfter(), 0, (lock, none) -> lock.tryLock());
    }

    @Override
    public boolean tryLock(long time, TimeUnit unit) throws InterruptedException {
        return tryLock(Duration.ofNanos(unit.toNanos(time)), terms.expireAfter());
    }

    public boolean tryLock(Duration waitTime, Duration ttl) throws InterruptedException {
        if (Thread.interrupted()) {
            throw new InterruptedException();
        }
        long waitNanos = Math.max(0, TimeUnit.NANOSECONDS.convert(waitTime));
        return enter(ttl, waitNanos, (lock, left) -> lock.tryLock(left, TimeUnit.NANOSECONDS));
    }

    private boolean enterUninterruptibly(Duration ttl, long waitNanos, Attempt attempt) {
        try {
            return enter(ttl, waitNanos, attempt);
        } catch (InterruptedException e) {
            try {
                return enterUninterruptibly(ttl, waitNanos, attempt);
            } finally {
                Thread.currentThread().interrupt();
            }
        }
    }

    /** It asks the server first, so that the threads of all processes are served in one order. */
    private boolean enter(Duration ttl, long waitNanos, Attempt attempt) throws InterruptedException {
        LockRequest request = terms.locks().request(key);
        DistributedLock lock =
                (terms.renewing().getAsBoolean() ? request.lease(ttl) : request.fixedLease(ttl)).asLock();
        Occupants occupants = terms.occupants();
        long startedAt = System.nanoTime();
        LongSupplier left = () -> waitNanos - (System.nanoTime() - startedAt);
        try {
            if (occupants.isCurrentThread(key)) {
                renewWithin(left, lock, ttl);
                return occupants.tryEnter(key);
            }
            while (attempt.on(lock, left.getAsLong())) {
                if (occupants.tryEnter(key)) {
                    return true;
                }
                // Another thread is still inside, though its lease has ended.
                lock.unlock();
                if (!occupants.awaitVacancy(key, left.getAsLong())) {
                    break;
                }
            }
            return false;
        } catch (LockException | IllegalMonitorStateException e) {
            throw new CannotAcquireLockException("Could not lock: " + e.getMessage(), e);
        }
    }

    /** A re-entry outlasts an outage, as a first entry does. The end of the lease ends it too. */
    private static void renewWithin(LongSupplier nanosLeft, DistributedLock lock, Duration ttl)
            throws InterruptedException {
        while (true) {
            try {
                lock.renew(ttl);
                return;
            } catch (LockUnavailableException e) {
                if (nanosLeft.getAsLong() <= 0) {
                    throw e;
                } else if (Thread.interrupted()) {
                    throw new InterruptedException();
                }
            }
        }
    }

    @Override
    public void unlock() {
        checkOwner();
        if (terms.occupants().leave(key)) {
            try {
                terms.locks().getLock(key).unlock();
            } catch (IllegalMonitorStateException e) {
                // Not only LockLostException: the library may have forgotten a fixed lease that ran out.
                throw new ConcurrentModificationException(e.getMessage(), e);
            }
        }
    }

    void renew(Duration ttl) {
        checkOwner();
        try {
            terms.locks().getLock(key).renew(ttl);
        } catch (IllegalMonitorStateException e) {
            throw new IllegalStateException(e.getMessage(), e);
        }
    }

    private void checkOwner() {
        if (!terms.occupants().isCurrentThread(key)) {
            throw new IllegalStateException("This thread does not hold the lock");
        }
    }

    @Override
    public Condition newCondition() {
        throw new UnsupportedOperationException("A distributed lock has no conditions");
    }

    @Override
    public String toString() {
        return key;
    }
}
