package redislock;

import java.time.Duration;
import java.util.List;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * What work can ask of the lock that it runs under. On a {@link DistributedLock} these concern the current thread's
 * hold; if it has none, {@link #isValid} is false, {@link #remaining} is zero, and the others throw {@link
 * IllegalMonitorStateException}.
 */
public interface Guard {
    /**
     * The hold's number, which is higher than that of every earlier hold on its key. Have the store that the lock
     * protects refuse a lower one than it has seen.
     *
     * @throws IllegalStateException if several keys are held
     */
    long fence();

    /** The fence of one of several keys. */
    long fence(String key);

    /** The owner's token for each key, in the keys' byte order, as {@code LOCK.INFO} shows it. */
    List<String> tokens();

    /** Whether every key can still be counted on, by the local clock. Once false, it stays false. */
    boolean isValid();

    /** How long the hold can be counted on if no renewal succeeds. */
    Duration remaining();

    /**
     * Makes the lease at least this long, from now, as far as a maximum hold allows. It is for fixed leases.
     *
     * @throws LockLostException if the hold is lost
     */
    void renew(Duration lease);

    /**
     * Calls the listener once, on a thread of the library's, when the hold is lost: at once if it already is, and not
     * after it has been released. When a lease runs out, that is before the server can grant the lock to anyone else.
     */
    void onLost(Consumer<? super LockLostException> listener);

    /**
     * Has the server run {@code command target arguments...} only if this exclusive hold is still live there. Of
     * several keys, the first in the target's Cluster slot is checked, or else the first. It is never sent twice.
     *
     * @return a {@code Long}, a {@code String}, {@code null}, or a {@code List} of such; in RESP3 a score is a {@code
     *     Double}
     * @throws LockLostException if the hold is lost, and so the command did not run
     * @throws LockUnavailableException if there was no answer: the command may have run
     * @throws LockException if the command failed
     */
    @Nullable
    Object call(String command, String target, String... arguments);
}
