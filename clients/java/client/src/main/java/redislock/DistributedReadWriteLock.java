package redislock;

import java.util.concurrent.locks.ReadWriteLock;

/**
 * Readers and writers of one key, in one queue. A writer that takes the read lock and then unlocks the write lock has
 * downgraded. A reader that waits for the write lock gets {@link DeadlockException}.
 */
public interface DistributedReadWriteLock extends ReadWriteLock {
    @Override
    DistributedLock readLock();

    @Override
    DistributedLock writeLock();
}
