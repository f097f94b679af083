package redislock;

import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.pubsub.StatefulRedisPubSubConnection;
import java.util.ArrayDeque;
import java.util.Comparator;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableSet;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Supplier;

/**
 * The waiters on one node. Each keeps a place in the server's queue. Those at the front of a lock's line also block, on
 * a connection of their own called a lane, so that a release reaches them in one round trip. The rest are parked, and
 * are told of their turn by a message.
 */
final class WaitingRoom {
    /** The two trunks, the subscription, and one for the user's own client. */
    static final int OTHER_CONNECTIONS = 4;

    /** A busy lock keeps this many lanes, however many other locks want one. */
    private static final int HOT_LANES = 4;

    private static final long IDLE_MS = 60_000;
    private static final long REDIAL_MS = 1000;

    private static final class Line {
        final NavigableSet<Waiter> parked = new TreeSet<>(Comparator.comparingLong(waiter -> waiter.number));
        int blocked;
    }

    final Subscription subscription;
    private final Loop loop;
    private final Settings settings;
    private final Dialer<StatefulRedisConnection<byte[], byte[]>> dialer;
    private final Map<String, Line> lines = new HashMap<>();
    /** The keys that have parked waiters, in the order in which they get lanes. */
    private final Set<String> hungry = new LinkedHashSet<>();

    private final Set<Link> lanes = new HashSet<>();
    private final Deque<Link> idleLanes = new ArrayDeque<>();
    private final Loop.Alarm idleness;
    private long nextDialAt;
    private boolean isClosed;

    WaitingRoom(
            Loop loop,
            Settings settings,
            Supplier<StatefulRedisConnection<byte[], byte[]>> connect,
            Supplier<StatefulRedisPubSubConnection<byte[], byte[]>> connectPubSub) {
        this.loop = loop;
        this.settings = settings;
        this.subscription = new Subscription(loop, settings, connectPubSub, () -> !hungry.isEmpty());
        this.dialer = new Dialer<>(
                loop, settings, connect, this::adopt, fault -> nextDialAt = Loop.plusMillis(Loop.now(), REDIAL_MS));
        this.idleness = loop.new Alarm(this::disconnect);
    }

    /** Where others are blocked the lock is busy, so a newcomer can block without asking first. */
    boolean blockAtOnce(Waiter waiter) {
        Line line = lines.get(waiter.key());
        if (line == null || idleLanes.isEmpty()) {
            return false;
        }
        lend(line, waiter);
        return true;
    }

    void park(Waiter waiter) {
        idleness.clear();
        lines.computeIfAbsent(waiter.key(), key -> new Line()).parked.add(waiter);
        hungry.add(waiter.key());
        share();
    }

    void unpark(Waiter waiter) {
        Line line = lines.get(waiter.key());
        if (line != null && line.parked.remove(waiter)) {
            tidy(waiter.key(), line);
        }
    }

    /** Takes a lane back from a waiter for this key. */
    void giveBack(String key, Link lane, boolean wasGranted) {
        Line line = Objects.requireNonNull(lines.get(key));
        line.blocked--;
        if (!lane.isEnded()) {
            idleLanes.push(lane);
            if (wasGranted && line.blocked < HOT_LANES && !line.parked.isEmpty()) {
                lend(line, Objects.requireNonNull(line.parked.pollFirst()));
            }
        }
        tidy(key, line);
        share();
    }

    void disconnect() {
        List.copyOf(lanes).forEach(lane -> lane.end("The connection was closed"));
        subscription.reset();
    }

    void close() {
        isClosed = true;
        subscription.close();
        disconnect();
    }

    private void share() {
        while (!hungry.isEmpty() && !idleLanes.isEmpty()) {
            String key = hungry.iterator().next();
            Line line = Objects.requireNonNull(lines.get(key));
            hungry.remove(key);
            lend(line, Objects.requireNonNull(line.parked.pollFirst()));
            if (!line.parked.isEmpty()) {
                hungry.add(key);
            }
        }
        if (!hungry.isEmpty() && !isClosed) {
            subscription.open();
            if (lanes.size() < maxLanes() && Loop.now() >= nextDialAt) {
                dialer.dial();
            }
        }
    }

    private void lend(Line line, Waiter waiter) {
        line.blocked++;
        waiter.block(this, idleLanes.pop());
    }

    private void tidy(String key, Line line) {
        if (line.parked.isEmpty()) {
            hungry.remove(key);
            if (line.blocked == 0) {
                lines.remove(key);
            }
        }
        if (lines.isEmpty()) {
            idleness.set(Loop.plusMillis(Loop.now(), IDLE_MS));
        }
    }

    private int maxLanes() {
        return settings.connections() - OTHER_CONNECTIONS;
    }

    private void adopt(StatefulRedisConnection<byte[], byte[]> connection) {
        if (isClosed || lanes.size() >= maxLanes()) {
            Link.close(loop, connection);
            return;
        }
        Link lane = new Link(loop, settings, connection, ended -> {
            lanes.remove(ended);
            idleLanes.remove(ended);
        });
        lanes.add(lane);
        idleLanes.push(lane);
        share();
    }
}
