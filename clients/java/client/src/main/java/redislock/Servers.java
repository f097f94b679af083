package redislock;

import java.util.List;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** Where the locks are: each on one primary, or on a majority of several. */
interface Servers {
    interface Attempt {
        /** Gives up, and leaves nothing on the server. Its outcome may or may not still be called. */
        void abandon();
    }

    interface Outcome {
        /** With neither, the lock was busy. */
        void accept(@Nullable Grant grant, @Nullable Fault fault);
    }

    /** Calls back in a later step. */
    Attempt acquire(Session session, Claim claim, Outcome outcome);

    /** Sends it once, and calls back in a later step. */
    void send(Call call, Consumer<Reply> then);

    /** Calls back with the primaries, which are none if there is a fault. */
    void primaries(BiConsumer<List<Node>, @Nullable Fault> then);

    /** Throws {@link UnsupportedOperationException} unless each lock is on one primary. */
    void requireOnePrimary(String feature);

    void close();

    /** A server, Sentinel or Cluster. */
    final class Routed implements Servers {
        private final Router router;
        private long waiterCount;

        Routed(Router router) {
            this.router = router;
        }

        @Override
        public Attempt acquire(Session session, Claim claim, Outcome outcome) {
            Waiter waiter = new Waiter(session, router, claim, waiterCount++, outcome);
            waiter.start();
            return waiter;
        }

        @Override
        public void send(Call call, Consumer<Reply> then) {
            router.send(call, (reply, node) -> then.accept(reply));
        }

        @Override
        public void primaries(BiConsumer<List<Node>, @Nullable Fault> then) {
            router.primaries(then);
        }

        @Override
        public void requireOnePrimary(String feature) {}

        @Override
        public void close() {
            router.close();
        }
    }
}
