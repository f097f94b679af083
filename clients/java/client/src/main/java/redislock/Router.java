package redislock;

import java.util.List;
import java.util.function.BiConsumer;
import org.jspecify.annotations.Nullable;

/** Finds the primary that has a key. */
interface Router {
    /** Calls back with the reply, and with the node that gave it if a waiter can stay there. */
    void send(Call call, BiConsumer<Reply, @Nullable Node> then);

    /** Where the key was last found. */
    @Nullable
    Node guess(String key);

    /** Calls back with the primaries, which are none if there is a fault. */
    void primaries(BiConsumer<List<Node>, @Nullable Fault> then);

    void close();

    /** A standalone server, or Sentinel's primary. */
    record Single(Node node) implements Router {
        @Override
        public void send(Call call, BiConsumer<Reply, @Nullable Node> then) {
            node.send(call, false, reply -> then.accept(reply, node));
        }

        @Override
        public Node guess(String key) {
            return node;
        }

        @Override
        public void primaries(BiConsumer<List<Node>, @Nullable Fault> then) {
            then.accept(List.of(node), null);
        }

        @Override
        public void close() {
            node.close();
        }
    }
}
