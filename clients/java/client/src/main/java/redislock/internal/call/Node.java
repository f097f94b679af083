package redislock.internal.call;

import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.function.Supplier;
import redislock.internal.adapter.Adapter;
import redislock.internal.adapter.Command;
import redislock.internal.adapter.Fault;
import redislock.internal.adapter.Reply;
import redislock.internal.loop.Loop;

/** A server, a Sentinel service or a Cluster, with the calls that are under way there. Redlock has several. */
public final class Node {
    public final Adapter adapter;

    private final Loop loop;
    private final Mailbox mailbox;
    private final Set<Call> calls = new HashSet<>();

    public Node(Loop loop, Adapter adapter) {
        this.loop = loop;
        this.adapter = adapter;
        this.mailbox = new Mailbox(loop, adapter);
    }

    /**
     * Calls back once, in a later step and by {@code answerBy}.
     *
     * @param commands makes each copy that is sent
     * @param isWanted whether to send another copy, which may go on after {@code answerBy}
     */
    public Call call(Supplier<Command> commands, long answerBy, BooleanSupplier isWanted, Consumer<Reply> then) {
        Call call = new Call(loop, adapter, mailbox, commands, isWanted, then, calls::remove);
        calls.add(call);
        call.start(answerBy);
        return call;
    }

    public boolean isIdle() {
        return calls.isEmpty();
    }

    public CompletableFuture<?> close() {
        mailbox.close();
        List.copyOf(calls).forEach(call -> call.finish(Reply.of(Fault.CLOSED)));
        return adapter.close();
    }
}
