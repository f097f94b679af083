package redislock.internal.adapter;

import static java.nio.charset.StandardCharsets.US_ASCII;
import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.RedisCommandTimeoutException;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.protocol.CommandArgs;
import io.netty.buffer.ByteBuf;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import redislock.internal.loop.Clock;

/** A {@link Command} in the form that Lettuce sends. It reports one reply, on any thread. */
final class Exchange extends io.lettuce.core.protocol.Command<byte[], byte[], @Nullable Object> {
    private static final byte[] PING = "*1\r\n$4\r\nPING\r\n".getBytes(US_ASCII);

    final Command command;
    /** The node that it was meant for. */
    final String node;

    final Consumer<Reply> then;
    /** Whether a node has said that the key's slot is on another. */
    volatile boolean wasMoved;

    private final long sentAt = Clock.now();
    private final BiConsumer<Exchange, Reply> onReply;
    private final AtomicBoolean isOver = new AtomicBoolean();
    private volatile boolean isReplaced;
    private volatile boolean isRead;
    private volatile boolean hasTimedOut;

    Exchange(Command command, String node, Consumer<Reply> then, BiConsumer<Exchange, Reply> onReply) {
        super(command.verb, null, new CommandArgs<>(ByteArrayCodec.INSTANCE).addKey(command.key.getBytes(UTF_8)));
        this.command = command;
        this.node = node;
        this.then = then;
        this.onReply = onReply;
        command.words.forEach(word -> args.add(word.getBytes(UTF_8)));
        output = new ReplyOutput() {
            /** Once the user's own timeout is over, a Cluster connection reports a reply only to its output. */
            @Override
            public void complete(int depth) {
                if (depth == 0) {
                    onLastByte();
                }
            }
        };
    }

    void fail(Fault fault) {
        boolean mayHaveRun = command.withdraw();
        finish(Reply.of(
                fault.isTransient() ? fault.as(mayHaveRun ? Fault.Kind.UNANSWERED : Fault.Kind.UNSENT) : fault));
    }

    /**
     * Lettuce writes a command again after it has reconnected, and in a Cluster no setting of one connection stops that. A
     * guarded call must not run twice, nor a withdrawn one at all. Lettuce still expects a reply, so a PING stands in.
     */
    @Override
    public void encode(ByteBuf buffer) {
        if (command.beginWrite()) {
            super.encode(buffer);
        } else {
            // It must not report from here: a step could write a command, whose reply would be taken for this one's.
            isReplaced = true;
            buffer.writeBytes(PING);
        }
    }

    @Override
    public void complete() {
        super.complete();
        report();
    }

    /** The timeouts of the user's client are for the user's commands, and would cut a poll short. */
    @Override
    public boolean completeExceptionally(Throwable error) {
        if (error instanceof RedisCommandTimeoutException) {
            hasTimedOut = true;
            if (isRead) {
                report();
            } else if (command.isNew()) {
                // Lettuce will not write it any more.
                fail(Fault.TIMEOUT);
            }
        } else {
            status = ST_COMPLETED;
            fail(command.withdraw() ? Fault.BROKEN : Fault.ofConnecting(error));
        }
        return true;
    }

    @Override
    public void cancel() {
        super.cancel();
        fail(Fault.BROKEN);
    }

    private void onLastByte() {
        String error = output.getError();
        if (error != null && (error.startsWith("MOVED ") || error.startsWith("ASK "))) {
            // Lettuce follows it, or else completes the command.
            wasMoved |= error.startsWith("MOVED ");
            command.redirect();
            return;
        }
        isRead = true;
        if (hasTimedOut) {
            report();
        }
    }

    private void report() {
        if (isReplaced) {
            fail(Fault.BROKEN);
            return;
        }
        String error = output.getError();
        finish(error == null ? new Reply(output.get(), null, sentAt, 0) : Reply.of(Fault.ofError(error)));
    }

    private void finish(Reply reply) {
        if (!isOver.getAndSet(true)) {
            onReply.accept(this, reply);
        }
    }
}
