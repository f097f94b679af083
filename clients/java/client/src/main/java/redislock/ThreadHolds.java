package redislock;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** What one thread holds through {@link DistributedLock}s, oldest first. Only that thread changes it. */
final class ThreadHolds {
    private static final int MIN_SWEEP_SIZE = 128;

    /** The thread's hold on one key. */
    static final class Entry {
        final Grant grant;
        /** How often it has entered in each mode. */
        private final Map<Terms.Mode, Integer> counts = new HashMap<>(2);
        /** The thread has been told that it does not hold the lock, so it may never unlock it. */
        boolean isDisowned;

        Entry(Grant grant) {
            this.grant = grant;
        }

        int count(Terms.Mode mode) {
            return counts.getOrDefault(mode, 0);
        }

        int depth() {
            return counts.values().stream().mapToInt(count -> count).sum();
        }

        void add(Terms.Mode mode, int change) {
            counts.merge(mode, change, Integer::sum);
        }

        /** A fixed lease is often left to run out. */
        boolean isForgettable() {
            return (isDisowned || !grant.claim.terms().isRenewed()) && !grant.validity.isValid();
        }
    }

    private final Map<String, Entry> entries = new LinkedHashMap<>();
    private int sweepSize = MIN_SWEEP_SIZE;

    @Nullable
    Entry get(String key) {
        return entries.get(key);
    }

    void add(Grant grant) {
        if (entries.size() >= sweepSize) {
            entries.values().removeIf(Entry::isForgettable);
            sweepSize = Math.max(MIN_SWEEP_SIZE, 2 * entries.size());
        }
        Entry entry = new Entry(grant);
        entry.add(grant.mode, 1);
        entries.put(grant.claim.key(), entry);
    }

    void remove(String key) {
        entries.remove(key);
    }

    /** For HOLDING. */
    List<String> tokens() {
        List<String> tokens = new ArrayList<>();
        for (Entry entry : entries.values()) {
            if (!entry.isForgettable()) {
                tokens.add(entry.grant.claim.token());
            }
        }
        return tokens;
    }
}
