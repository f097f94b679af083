package redislock.spring.integration;

import java.time.Duration;
import java.util.ConcurrentModificationException;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;
import java.util.function.BooleanSupplier;
import org.springframework.dao.CannotAcquireLockException;
import redislock.DistributedLock;
import redislock.LockException;
import redislock.LockRequest;
import redislock.RedisLocks;

/**
 * A lock of {@link ModuleLockRegistry}. It counts re-entries itself, and makes each a renewal. Leader election re-enters
 * to learn whether it still leads, so a lost hold must fail there rather than begin anew.
 */
class RegistryLock implements Lock {
    record Terms(
            RedisLocks locks,
            String key,
            Duration expireAfter,
            BooleanSupplier renewing,
            ThreadLocal<Map<String, Integer>> depths) {}

    private interface Attempt<E extends Exception> {
        boolean on(DistributedLock lock) throws E;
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
        enter(ttl, lock -> {
            lock.lock();
            return true;
        });
    }

    @Override
    public void lockInterruptibly() throws InterruptedException {
        checkInterrupt();
        enter(terms.expireAfter(), lock -> {
            lock.lockInterruptibly();
            return true;
        });
    }

    @Override
    public boolean tryLock() {
        return enter(terms.expireAfter(), Lock::tryLock);
    }

    @Override
    public boolean tryLock(long time, TimeUnit unit) throws InterruptedException {
        return tryLock(Duration.ofNanos(unit.toNanos(time)), terms.expireAfter());
    }

    public boolean tryLock(Duration waitTime, Duration ttl) throws InterruptedException {
        checkInterrupt();
        return enter(ttl, lock -> lock.tryLock(TimeUnit.NANOSECONDS.convert(waitTime), TimeUnit.NANOSECONDS));
    }

    private static void checkInterrupt() throws InterruptedException {
        if (Thread.interrupted()) {
            throw new InterruptedException();
        }
    }

    private <E extends Exception> boolean enter(Duration ttl, Attempt<E> attempt) throws E {
        LockRequest request = terms.locks().request(key);
        DistributedLock lock =
                (terms.renewing().getAsBoolean() ? request.lease(ttl) : request.fixedLease(ttl)).asLock();
        try {
            if (depths().containsKey(key)) {
                lock.renew(ttl);
            } else if (!attempt.on(lock)) {
                return false;
            }
        } catch (LockException | IllegalMonitorStateException e) {
            throw new CannotAcquireLockException("Could not lock: " + e.getMessage(), e);
        }
        depths().merge(key, 1, Integer::sum);
        return true;
    }

    @Override
    public void unlock() {
        checkOwner();
        if (depths().computeIfPresent(key, (unused, depth) -> depth > 1 ? depth - 1 : null) == null) {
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
        if (!depths().containsKey(key)) {
            throw new IllegalStateException("This thread does not hold the lock");
        }
    }

    private Map<String, Integer> depths() {
        return terms.depths().get();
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
