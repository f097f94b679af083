package redislock.internal.call;

import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import redislock.internal.adapter.Adapter;
import redislock.internal.adapter.Command;
import redislock.internal.adapter.Fault;
import redislock.internal.adapter.Reply;
import redislock.internal.loop.Clock;
import redislock.internal.loop.Loop;

/** Sends a command until it has an answer. This is the library's only loop that resends. */
public final class Call {
    private static final String LATER = "LATER ";
    private static final Fault FIRST_COPY_MAY_HAVE_RUN =
            new Fault(Fault.Kind.UNANSWERED, "Its reply was lost, and a second copy found no hold");

    private final Adapter adapter;
    private final Mailbox mailbox;
    private final Supplier<Command> commands;
    private final BooleanSupplier isWanted;
    private final Consumer<Call> onEnd;
    private final Loop.Timer retry;
    private final Loop.Timer deadline;
    private @Nullable Consumer<Reply> then;
    /** The copy whose reply has not come. */
    private @Nullable Command inFlight;
    /** It stays registered between copies, since the answer to an earlier one can come at any time. */
    private Mailbox.@Nullable Entry entry;

    private Runnable afterLateReply = () -> {};
    private @Nullable Fault lastFault;
    private boolean mayHaveRun;
    private boolean isOver;
    private int failures;
    private int spentAnswers;

    Call(
            Loop loop,
            Adapter adapter,
            Mailbox mailbox,
            Supplier<Command> commands,
            BooleanSupplier isWanted,
            Consumer<Reply> then,
            Consumer<Call> onEnd) {
        this.adapter = adapter;
        this.mailbox = mailbox;
        this.commands = commands;
        this.isWanted = isWanted;
        this.then = then;
        this.onEnd = onEnd;
        this.retry = loop.new Timer(this::resend);
        this.deadline = loop.new Timer(this::timeOut);
    }

    /** Why the latest copy failed, unless the server has taken one since. */
    public @Nullable Fault lastFault() {
        return lastFault;
    }

    /**
     * Ends the call, if it has not ended, and runs {@code undo} if a copy whose answer is not known may have run. It runs
     * again when a copy that is still on its way has ended, because the first could overtake that.
     */
    public void abandon(Runnable undo) {
        then = null;
        finish(Reply.NIL);
        if (inFlight != null) {
            afterLateReply = undo;
        }
        if (mayHaveRun) {
            undo.run();
        }
    }

    void start(long answerBy) {
        deadline.set(answerBy);
        send();
    }

    void finish(Reply reply) {
        if (!isOver) {
            isOver = true;
            retry.clear();
            mayHaveRun |= entry != null && entry.isWaiting();
            unregister();
            if (inFlight == null) {
                onEnd.accept(this);
            } else {
                mayHaveRun |= inFlight.withdraw();
            }
            answer(reply);
        }
    }

    private void send() {
        Command command = commands.get();
        if (command.verb.mayWait()) {
            if (entry == null) {
                entry = mailbox.register(command.key, this::onAnswer);
            }
            entry.addTo(command);
        }
        inFlight = command;
        adapter.send(command, reply -> onReply(command, reply));
    }

    private void onReply(Command command, Reply reply) {
        if (inFlight != command) {
            return;
        }
        inFlight = null;
        if (isOver) {
            if (!reply.is(Fault.Kind.UNSENT)) {
                afterLateReply.run();
            }
            onEnd.accept(this);
        } else if (entry != null && reply.value() instanceof String status && status.startsWith(LATER)) {
            lastFault = null;
            entry.waitIn(status.substring(LATER.length()));
        } else if (reply.value() instanceof Long number) {
            long leaseMs = command.verb == Command.Verb.RENEW ? number : Math.max(command.leaseMs, reply.leaseMs());
            finish(new Reply(number, null, reply.sentAt(), leaseMs));
        } else if (command.endsHold && mayHaveRun && reply.is(Fault.Kind.NOT_HELD)) {
            // After a restart or a failover, the server does not remember the first copy.
            finish(Reply.of(FIRST_COPY_MAY_HAVE_RUN));
        } else if (reply.is(Fault.Kind.UNANSWERED) && !command.verb.isSafeToRepeat()) {
            finish(reply);
        } else {
            settle(reply);
        }
    }

    /** It comes from the mailbox, perhaps before the reply that says so. */
    private void onAnswer(Reply reply) {
        // The hold is over, or its key has moved. The next copy finds out which.
        boolean isSpent = reply.value() instanceof Long && reply.leaseMs() == 0 && spentAnswers++ < 3;
        mayHaveRun |= isSpent || reply.is(Fault.Kind.NO_MAILBOX) || reply.is(Fault.Kind.REFUSED);
        if (isSpent || reply.isTransient()) {
            mayHaveRun |= inFlight != null && inFlight.withdraw();
            inFlight = null;
        }
        settle(isSpent ? Reply.of(new Fault(Fault.Kind.BUSY, "The lease ended before its answer came")) : reply);
    }

    private void settle(Reply reply) {
        if (!reply.isTransient()) {
            finish(reply);
            return;
        }
        Fault fault = reply.problem();
        lastFault = fault;
        switch (fault.kind()) {
            case UNANSWERED -> mayHaveRun = true;
            // A copy with the same id joins the call that the server may still have.
            case UNSENT, NO_MAILBOX -> {}
            default -> unregister();
        }
        if (fault.kind() == Fault.Kind.TRY_AGAIN) {
            adapter.refresh(fault);
        }
        retry.set(Clock.retryTime(++failures));
    }

    private void resend() {
        if (isWanted.getAsBoolean()) {
            send();
        } else {
            finish(failure());
        }
    }

    private void timeOut() {
        if (isWanted.getAsBoolean()) {
            answer(failure());
        } else {
            finish(failure());
        }
    }

    private Reply failure() {
        return Reply.of(lastFault == null ? Fault.TIMEOUT : lastFault);
    }

    private void unregister() {
        if (entry != null) {
            entry.remove();
            entry = null;
        }
    }

    private void answer(Reply reply) {
        deadline.clear();
        Consumer<Reply> caller = then;
        then = null;
        if (caller != null) {
            caller.accept(reply);
        }
    }
}
