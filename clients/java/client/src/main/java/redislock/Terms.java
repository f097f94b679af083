package redislock;

import java.util.List;

/** What is asked for, apart from the keys. A hold time of 0 is not set. */
record Terms(Mode mode, long leaseMs, boolean isRenewed, long minHoldMs, long maxHoldMs) {

    /** The options of ACQUIRE that choose a mode. */
    record Mode(List<String> words) {
        static final Mode EXCLUSIVE = new Mode(List.of());
        static final Mode SHARED = new Mode(List.of("SHARED"));

        boolean isExclusive() {
            return words.isEmpty();
        }
    }

    Terms withMode(Mode mode) {
        return new Terms(mode, leaseMs, isRenewed, minHoldMs, maxHoldMs);
    }

    Terms withLease(long leaseMs, boolean isRenewed) {
        return new Terms(mode, leaseMs, isRenewed, minHoldMs, maxHoldMs);
    }

    Terms withHoldTimes(long minHoldMs, long maxHoldMs) {
        return new Terms(mode, leaseMs, isRenewed, minHoldMs, maxHoldMs);
    }

    /** The server refuses a lease above the maximum hold. */
    long ttlMs() {
        return maxHoldMs == 0 ? leaseMs : Math.min(leaseMs, maxHoldMs);
    }
}
