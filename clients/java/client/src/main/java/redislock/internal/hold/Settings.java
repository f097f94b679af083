package redislock.internal.hold;

import org.jspecify.annotations.Nullable;
import redislock.internal.adapter.Command;
import redislock.internal.loop.Clock;

/** What holds for all the locks of a {@link Session}. */
public record Settings(
        long leaseMs,
        long timeoutMs,
        int replicas,
        String keyPrefix,
        String tokenPrefix,
        @Nullable HoldObserver observer) {

    /** Hears of the end of each hold that work ran under. */
    public interface HoldObserver {
        void holdEnded(String key, boolean wasLost, long heldNanos);
    }

    /** The end of one command timeout that starts then. */
    public long timeoutAfter(long time) {
        return Clock.plusMillis(time, timeoutMs);
    }

    public Command command(Command.Verb verb, String key) {
        return new Command(verb, keyPrefix + key);
    }

    Command confirmed(Command command) {
        return replicas == 0 ? command : command.add("REPLICAS").add(replicas);
    }
}
