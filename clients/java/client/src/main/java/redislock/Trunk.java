package redislock;

import io.lettuce.core.api.StatefulRedisConnection;
import java.util.ArrayDeque;
import java.util.Queue;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** The connection that all calls share which do not block. It is opened again when one needs it. */
final class Trunk {
    private record Queued(long until, Consumer<Link> send, Consumer<Reply> fail) {}

    private final Loop loop;
    private final Settings settings;
    private final Dialer<StatefulRedisConnection<byte[], byte[]>> dialer;
    private final Runnable onBreak;
    private final Queue<Queued> queue = new ArrayDeque<>();
    private final Loop.Alarm expiry;
    private @Nullable Link link;
    private boolean isClosed;

    Trunk(Loop loop, Settings settings, Supplier<StatefulRedisConnection<byte[], byte[]>> connect, Runnable onBreak) {
        this.loop = loop;
        this.settings = settings;
        this.onBreak = onBreak;
        this.dialer = new Dialer<>(loop, settings, connect, this::adopt, fault -> failUpTo(Loop.NEVER, fault));
        this.expiry = loop.new Alarm(() ->
                failUpTo(Loop.now(), new Fault(Fault.Kind.UNSENT, "Cannot connect: " + Fault.TIMEOUT.text(), null)));
    }

    boolean isOpen() {
        return link != null;
    }

    void open() {
        if (link == null && !isClosed) {
            dialer.dial();
        }
    }

    /** Gives {@code send} the link, or {@code fail} the reason why there is none by then. */
    void withLink(long until, Consumer<Link> send, Consumer<Reply> fail) {
        if (link != null) {
            send.accept(link);
        } else if (isClosed) {
            loop.execute(() -> fail.accept(Reply.of(Fault.CLOSED)));
        } else {
            if (queue.isEmpty()) {
                expiry.set(until);
            }
            queue.add(new Queued(until, send, fail));
            open();
        }
    }

    void reset(String reason) {
        if (link != null) {
            link.end(reason);
        }
    }

    void close() {
        isClosed = true;
        reset(Fault.CLOSED.text());
        failUpTo(Loop.NEVER, Fault.CLOSED);
    }

    private void adopt(StatefulRedisConnection<byte[], byte[]> connection) {
        if (isClosed || link != null) {
            Link.close(loop, connection);
            return;
        }
        Link opened = new Link(loop, settings, connection, ended -> {
            link = null;
            onBreak.run();
        });
        link = opened;
        expiry.clear();
        while (!queue.isEmpty()) {
            queue.remove().send.accept(opened);
        }
    }

    private void failUpTo(long time, Fault fault) {
        while (!queue.isEmpty() && queue.element().until <= time) {
            Queued failed = queue.remove();
            loop.execute(() -> failed.fail.accept(Reply.of(fault)));
        }
        expiry.set(queue.isEmpty() ? Loop.NEVER : queue.element().until);
    }
}
