package redislock.driver;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.google.gson.JsonObject;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import redislock.DistributedLock;
import redislock.Guard;
import redislock.LockLostException;
import redislock.LockRequest;
import redislock.RedisLocks;

/** Uses {@link DistributedLock}. */
final class ThreadOwner extends Owner {
    private final RedisLocks locks;
    private final Map<String, DistributedLock> sharedLocks;

    ThreadOwner(Driver driver, RedisLocks locks, Map<String, DistributedLock> sharedLocks) {
        super(driver, locks);
        this.locks = locks;
        this.sharedLocks = sharedLocks;
    }

    @Override
    Optional<DistributedLock> acquire(JsonObject fields, LockRequest request, Optional<Duration> wait)
            throws InterruptedException {
        JsonObject terms = fields.deepCopy();
        List.of("id", "owner", "wait_ms").forEach(terms::remove);
        DistributedLock lock = sharedLocks.computeIfAbsent(terms.toString(), unused -> request.asLock());
        cancelBy(fields, Thread.currentThread()::interrupt);
        if (wait.isEmpty()) {
            lock.lockInterruptibly();
            return Optional.of(lock);
        }
        return lock.tryLock(wait.get().toMillis(), MILLISECONDS) ? Optional.of(lock) : Optional.empty();
    }

    @Override
    @SuppressWarnings("LockNotBeforeTry") // A later request unlocks it.
    Guard downgrade(Guard guard) {
        DistributedLock writer = (DistributedLock) guard;
        DistributedLock reader = locks.getReadWriteLock(writer.getName()).readLock();
        reader.lock();
        try {
            writer.unlock();
        } catch (LockLostException e) {
            // The reader is what is left to unlock.
            stack.pop();
            stack.push(List.of(reader));
            throw e;
        }
        return reader;
    }

    @Override
    void release(Guard guard, boolean hasWorkFailed) {
        ((DistributedLock) guard).unlock();
    }
}
