package redislock;

import java.time.Duration;
import java.util.List;

/**
 * Hears of every outermost acquisition, for metrics. It is called in order, shortly after each event, on a thread that
 * does nothing else.
 */
public interface LockObserver {
    /** How a wait ended. */
    enum Outcome {
        ACQUIRED,
        BUSY,
        CANCELLED,
        FAILED
    }

    default void waitEnded(List<String> keys, Outcome outcome, Duration waited) {}

    /** Called once for each key of an acquisition, when it is released or lost. */
    default void holdEnded(String key, boolean wasLost, Duration held) {}
}
