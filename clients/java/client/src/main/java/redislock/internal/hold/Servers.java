package redislock.internal.hold;

import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import redislock.internal.adapter.Command;
import redislock.internal.adapter.Fault;
import redislock.internal.adapter.Reply;
import redislock.internal.call.Node;

/** Where the locks are: each on one primary, or on a majority of several. */
interface Servers {
    /** A wait for one lock. */
    interface Attempt {
        /** Gives up, and leaves nothing on the server. Its outcome is not called after that. */
        void abandon();

        /** What keeps it from the server, if anything does. */
        @Nullable
        Fault fault();
    }

    interface Outcome {
        /** With neither, the lock was busy. */
        void accept(@Nullable Lease lease, @Nullable Fault fault);
    }

    /** Calls back in a later step. */
    Attempt acquire(Claim claim, Outcome outcome);

    /** As {@link Node#call}. */
    void call(Supplier<Command> commands, long answerBy, BooleanSupplier isWanted, Consumer<Reply> then);

    /** A server, Sentinel or Cluster. */
    record OnePrimary(Session session, Node node) implements Servers {
        @Override
        public Attempt acquire(Claim claim, Outcome outcome) {
            return new Waiter(session, node, claim, outcome);
        }

        @Override
        public void call(Supplier<Command> commands, long answerBy, BooleanSupplier isWanted, Consumer<Reply> then) {
            node.call(commands, answerBy, isWanted, then);
        }
    }
}
