package redislock;

import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;

/**
 * A fair, reentrant lock that a thread owns. Threads may share the object, and all that one {@link RedisLocks} makes for
 * a key stand for the same lock.
 *
 * <p>The lease is renewed until the last {@link #unlock}, or until the thread ends, unless a method is given a {@code
 * leaseTime}. The outermost call decides that; a re-entry can only lengthen the lease.
 *
 * <p>Every method that acquires can throw {@link DeadlockException}, and {@link LockException} for a mistake such as a
 * missing module. One with a limit throws {@link LockUnavailableException} if the server has not answered one command
 * timeout after it; one without outlasts any outage. A thread whose hold was lost acquires the lock anew. The
 * {@code unlock} that belongs to the lost hold still reports the loss.
 */
public interface DistributedLock extends Lock, Guard {
    /** The key. Several are joined by commas. */
    String getName();

    /** As {@link #lock()}, with a lease that is not renewed. A {@code leaseTime} of -1 means a renewed one. */
    void lock(long leaseTime, TimeUnit unit);

    /** Asks the server once. It does not go ahead of waiters. */
    @Override
    boolean tryLock();

    /** As {@link #tryLock(long, TimeUnit)}, with a lease that is not renewed. A {@code leaseTime} of -1 means a renewed one. */
    boolean tryLock(long waitTime, long leaseTime, TimeUnit unit) throws InterruptedException;

    /**
     * Leaves the lock once, on the terms of {@link Hold#close()}. The hold count falls even if this throws.
     *
     * @throws LockLostException if the hold was lost
     * @throws IllegalMonitorStateException if the thread does not hold the lock
     */
    @Override
    void unlock();

    /** Always throws {@link UnsupportedOperationException}. */
    @Override
    Condition newCondition();

    /**
     * Asks the server whether anyone holds the lock: for a read or a write lock, in that mode. A writer's own read
     * lock counts only within its {@link RedisLocks}.
     */
    boolean isLocked();

    /** Whether this thread has a hold that it can still count on, by the local clock. */
    boolean isHeldByCurrentThread();

    /** How often this thread has entered the lock, or 0 if it has no hold or has lost it. */
    int getHoldCount();

    /**
     * Ends every hold on the lock, whoever has it: for a read or a write lock, only those in that mode. The holders work on
     * until their next renewal tells them.
     *
     * @return whether it was held
     */
    boolean forceUnlock();
}
