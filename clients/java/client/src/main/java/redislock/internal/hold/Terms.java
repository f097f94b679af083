package redislock.internal.hold;

import java.util.List;

/**
 * What is asked for, apart from the keys. A hold time of 0 is not set.
 *
 * @param passes how often in a row the hold may go to another waiter of this process
 */
public record Terms(Mode mode, long leaseMs, boolean isRenewed, long minHoldMs, long maxHoldMs, int passes) {

    /**
     * The options of ACQUIRE that choose a mode.
     *
     * @param capacity the units of a semaphore, or 0
     */
    public record Mode(List<String> words, int capacity) {
        public static final Mode EXCLUSIVE = new Mode(List.of(), 0);
        public static final Mode SHARED = new Mode(List.of("SHARED"), 0);

        public boolean isExclusive() {
            return words.isEmpty();
        }
    }

    public Terms {
        if (passes > 0 && (!mode.isExclusive() || !isRenewed || minHoldMs > 0 || maxHoldMs > 0)) {
            throw new IllegalArgumentException(
                    "passLocally needs an exclusive hold with a renewed lease, and no minimum or maximum hold");
        }
    }

    public Terms withMode(Mode mode) {
        return new Terms(mode, leaseMs, isRenewed, minHoldMs, maxHoldMs, passes);
    }

    public Terms withLease(long leaseMs, boolean isRenewed) {
        return new Terms(mode, leaseMs, isRenewed, minHoldMs, maxHoldMs, passes);
    }

    public Terms withHoldTimes(long minHoldMs, long maxHoldMs) {
        return new Terms(mode, leaseMs, isRenewed, minHoldMs, maxHoldMs, passes);
    }

    public Terms withPasses(int passes) {
        return new Terms(mode, leaseMs, isRenewed, minHoldMs, maxHoldMs, passes);
    }

    /** The server refuses a lease above the maximum hold. */
    public long ttlMs() {
        return maxHoldMs == 0 ? leaseMs : Math.min(leaseMs, maxHoldMs);
    }
}
