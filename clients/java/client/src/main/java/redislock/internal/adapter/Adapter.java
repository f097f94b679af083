package redislock.internal.adapter;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/** The way to one deployment. Its methods are called in steps of the loop, and call back in later ones. */
public interface Adapter {
    /**
     * Starts to connect. The future completes when the first attempt has ended, in either way.
     *
     * @param onBreak runs whenever a connection has broken, or has been given up for not answering
     */
    CompletableFuture<?> open(Runnable onBreak);

    /** Sends the command at most once, to the primary that has its key. Polls have connections of their own. */
    void send(Command command, Consumer<Reply> then);

    /** Looks for the primary again, unless it has just done so. */
    void refresh(Fault cause);

    /** Gives a key with this beginning for each primary. */
    default List<String> keyOnEachPrimary(String beginning) {
        return List.of(beginning);
    }

    CompletableFuture<?> close();
}
