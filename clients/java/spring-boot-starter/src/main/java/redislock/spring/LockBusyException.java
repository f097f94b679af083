package redislock.spring;

import java.time.Duration;
import java.util.List;
import redislock.LockException;

/** A {@link Locked} method did not run, because its wait ended without the lock. */
public final class LockBusyException extends LockException {
    private static final long serialVersionUID = 1;

    private final List<String> keys;

    LockBusyException(String method, List<String> keys, Duration waitTime) {
        super("%s did not get %s within %d ms".formatted(method, Keys.show(keys), waitTime.toMillis()), null);
        this.keys = List.copyOf(keys);
    }

    /** Returns the keys that the method asked for. At least one of them was busy. */
    public List<String> getKeys() {
        return keys;
    }
}
