package redislock;

import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;
import redislock.internal.hold.Acquisition;
import redislock.internal.hold.Lease;
import redislock.internal.hold.Owner;
import redislock.internal.hold.Terms;

/** What one thread holds through {@link DistributedLock}s. Only that thread uses it. */
final class ThreadHolds {
    private static final int MIN_SWEEP_SIZE = 128;

    /** The thread's hold on one key. */
    static final class Entry {
        final Lease lease;
        /** The locks over several keys through which it has been entered, oldest first. */
        private final List<Group> groups = new ArrayList<>(0);
        /** The thread has been told that it does not hold the lock, so it may never unlock it. */
        boolean isDisowned;
        /** It is lost, and the server has been told to drop it. */
        boolean isDropped;

        private final long number;
        /** How often it has entered in each mode. */
        private final Map<Terms.Mode, Integer> counts = new HashMap<>(2);
        /** An earlier hold on the key that was lost and not unlocked. Its unlock must still report the loss. */
        private @Nullable Entry lost;

        private Entry(Lease lease, long number) {
            this.lease = lease;
            this.number = number;
        }

        boolean isValid() {
            return lease.validity.isValid();
        }

        int count(Terms.Mode mode) {
            return counts.getOrDefault(mode, 0);
        }

        int depth() {
            int depth = 0;
            for (int count : counts.values()) {
                depth += count;
            }
            return depth;
        }

        void add(Terms.Mode mode, int change) {
            counts.merge(mode, change, Integer::sum);
        }

        boolean hasOnlyDisownedLevels() {
            return depth() > 0
                    && !groups.isEmpty()
                    && groups.stream().filter(group -> group.isDisowned).count() >= depth();
        }

        /** A fixed lease is often left to run out. But a group's unlock needs all of its entries. */
        private boolean isForgettable() {
            return (isDisowned || !lease.terms().isRenewed())
                    && !isValid()
                    && groups.stream().allMatch(Group::isOver);
        }
    }

    /** The holds that one call took together. */
    static final class Group {
        private final List<String> keys;
        private final List<Entry> entries;
        /** So many of the first entries are known to have ended. */
        private int ended;
        /** The thread has been told that it does not hold the lock, so it may never unlock it. */
        private boolean isDisowned;

        private Group(List<String> keys, List<Entry> entries) {
            this.keys = keys;
            this.entries = entries;
        }

        static void enter(List<String> keys, List<Entry> entries) {
            Group group = new Group(keys, entries);
            entries.forEach(entry -> entry.groups.add(group));
        }

        /** Ends the latest group with these keys. There is none if they were locked one by one. */
        static void leave(List<String> keys, List<Entry> entries) {
            // Any of them may be a later hold, which the thread has taken after a loss.
            for (Entry member : entries) {
                for (int index = member.groups.size() - 1; index >= 0; index--) {
                    Group group = member.groups.get(index);
                    if (group.keys.equals(keys)) {
                        group.entries.forEach(entry -> entry.groups.remove(group));
                        return;
                    }
                }
            }
        }

        /** Marks the groups with these keys that have lost one, and gives their entries. */
        static List<Entry> disown(List<String> keys, List<Entry> entries) {
            List<Group> lost = entries.stream()
                    .flatMap(entry -> entry.groups.stream())
                    .distinct()
                    .filter(group ->
                            group.keys.equals(keys) && !group.entries.stream().allMatch(Entry::isValid))
                    // Otherwise it has been unlocked key by key.
                    .filter(group -> group.entries.stream().allMatch(entry -> entry.depth() > 0))
                    .toList();
            lost.forEach(group -> group.isDisowned = true);
            return lost.stream().flatMap(group -> group.entries.stream()).toList();
        }

        private boolean isOver() {
            while (ended < entries.size() && !entries.get(ended).isValid()) {
                ended++;
            }
            return ended == entries.size();
        }
    }

    final Owner owner;

    private final Map<String, Entry> entries = new HashMap<>();
    /** By the order of their grants. */
    private final NavigableMap<Long, Lease> leases = new TreeMap<>();

    private long grants;
    private int sweepSize = MIN_SWEEP_SIZE;

    ThreadHolds(Thread thread) {
        owner = new Owner(thread);
    }

    @Nullable
    Entry get(String key) {
        return entries.get(key);
    }

    /** The hold that an unlock in this mode belongs to. A lost write hold can lie under a new read hold. */
    @Nullable
    Entry enteredAs(String key, Terms.Mode mode) {
        Entry entry = entries.get(key);
        while (entry != null && entry.count(mode) == 0) {
            entry = entry.lost;
        }
        return entry;
    }

    /** Its holds on these keys that are not known to be lost. */
    List<Entry> live(List<String> keys) {
        List<Entry> found = new ArrayList<>(0);
        for (String key : keys) {
            Entry entry = entries.get(key);
            if (entry != null && entry.isValid()) {
                found.add(entry);
            }
        }
        return found;
    }

    /** Keeps holds that are never unlocked from piling up. */
    void sweep() {
        if (entries.size() >= sweepSize) {
            entries.values().stream().filter(Entry::isForgettable).toList().forEach(this::remove);
            sweepSize = Math.max(MIN_SWEEP_SIZE, 2 * entries.size());
        }
    }

    void add(Lease lease) {
        Entry entry = new Entry(lease, grants++);
        entry.add(lease.mode(), 1);
        leases.put(entry.number, lease);
        Entry lost = entries.put(lease.key(), entry);
        if (lost != null) {
            leases.remove(lost.number);
            lost.isDisowned = true;
            // However many are lost, one entry stands for them all.
            if (lost.lost != null) {
                lost.lost.counts.forEach(lost::add);
                lost.lost = null;
            }
            entry.lost = lost;
        }
    }

    void remove(Entry entry) {
        leases.remove(entry.number);
        Entry latest = entries.get(entry.lease.key());
        if (latest != null && latest.lost == entry) {
            latest.lost = null;
        } else {
            entries.compute(entry.lease.key(), (key, removed) -> entry.lost);
        }
    }

    /** For HOLDING, oldest first. */
    List<String> latestTokens() {
        List<String> latest = new ArrayList<>();
        Iterator<Lease> older = leases.descendingMap().values().iterator();
        while (older.hasNext() && latest.size() < Acquisition.MAX_HOLDING) {
            Lease lease = older.next();
            if (lease.validity.isValid()) {
                latest.add(lease.token());
            } else {
                older.remove();
            }
        }
        Collections.reverse(latest);
        return latest;
    }
}
