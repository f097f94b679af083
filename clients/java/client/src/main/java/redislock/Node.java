package redislock;

import io.lettuce.core.RedisClient;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.pubsub.StatefulRedisPubSubConnection;
import java.util.function.Consumer;
import java.util.function.Supplier;

/** One server, or whichever Sentinel names, with all the connections to it. */
final class Node {
    /** Time for a cold JVM to load Lettuce and Netty, which one command timeout may not be. */
    static final long FIRST_CONNECTION_MS = 10_000;

    final WaitingRoom room;
    private final Settings settings;
    private final Trunk main;
    /** For calls that WAIT follows, which would hold up releases. */
    private final Trunk leases;

    private boolean isSuspect;

    Node(
            Loop loop,
            Settings settings,
            Supplier<StatefulRedisConnection<byte[], byte[]>> connect,
            Supplier<StatefulRedisPubSubConnection<byte[], byte[]>> connectPubSub) {
        this.settings = settings;
        this.room = new WaitingRoom(loop, settings, connect, connectPubSub);
        // The other connections may be dead too, or lead to a former primary.
        this.main = new Trunk(loop, settings, connect, room::disconnect);
        this.leases = settings.replicas() == 0 ? main : new Trunk(loop, settings, connect, room::disconnect);
    }

    static Node of(Loop loop, Settings settings, RedisClient client) {
        return new Node(
                loop,
                settings,
                () -> client.connect(ByteArrayCodec.INSTANCE),
                () -> client.connectPubSub(ByteArrayCodec.INSTANCE));
    }

    /** Calls back whether or not it succeeds. */
    void connect(Runnable then) {
        long until = Loop.plusMillis(Loop.now(), FIRST_CONNECTION_MS);
        main.open();
        leases.withLink(until, link -> then.run(), reply -> then.run());
    }

    /** The latest call found no server, and none has been connected since. */
    boolean isSuspect() {
        return isSuspect && !main.isOpen();
    }

    void send(Call call, boolean isAsking, Consumer<Reply> then) {
        Consumer<Reply> finish = reply -> {
            isSuspect = reply.is(Fault.Kind.UNSENT) || reply.is(Fault.Kind.UNANSWERED);
            if (reply.is(Fault.Kind.DEMOTED)) {
                reset();
            }
            then.accept(reply);
        };
        // A holder must not need a new connection for its release.
        main.open();
        Consumer<Link> send = link -> {
            if (isAsking) {
                link.send(new Call(Call.Verb.ASKING), reply -> {});
            }
            link.send(call, finish);
        };
        (call.givesLease() ? leases : main).withLink(settings.timeoutAfter(Loop.now()), send, finish);
    }

    void close() {
        room.close();
        main.close();
        leases.close();
    }

    /** Connecting again asks Sentinel, or DNS, for the primary. */
    private void reset() {
        main.reset("The server is no longer the primary");
        leases.reset("The server is no longer the primary");
    }
}
