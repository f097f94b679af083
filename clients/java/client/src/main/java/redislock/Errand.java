package redislock;

import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** Sends a call until it has an answer. */
final class Errand {
    private final Session session;
    private final Call call;
    private final BooleanSupplier isWanted;
    private final Loop.Alarm next;
    private final Loop.Alarm limit;
    private @Nullable Consumer<Reply> then;
    private Fault lastFault = Fault.TIMEOUT;
    private boolean mayHaveRun;
    private int failures;

    private Errand(Session session, Call call, BooleanSupplier isWanted, Consumer<Reply> then) {
        this.session = session;
        this.call = call;
        this.isWanted = isWanted;
        this.then = then;
        this.next = session.loop.new Alarm(this::resend);
        this.limit = session.loop.new Alarm(() -> answer(Reply.of(lastFault)));
    }

    /** Calls back once, by {@code answerBy}. Resending goes on after that, for as long as it is wanted. */
    static void start(Session session, Call call, long answerBy, BooleanSupplier isWanted, Consumer<Reply> then) {
        Errand errand = new Errand(session, call, isWanted, then);
        session.beginChore();
        session.errands.add(errand);
        errand.limit.set(answerBy);
        errand.send();
    }

    void finish(Reply reply) {
        if (session.errands.remove(this)) {
            next.clear();
            answer(reply);
            session.endChore();
        }
    }

    private void resend() {
        if (isWanted.getAsBoolean()) {
            send();
        } else {
            finish(Reply.of(lastFault));
        }
    }

    private void send() {
        session.servers.send(call, reply -> {
            if (reply.isTransient()
                    && (call.isSafeToRepeat() || !reply.problem().mayHaveRun())) {
                lastFault = reply.problem();
                mayHaveRun |= lastFault.mayHaveRun();
                next.set(Loop.retryTime(++failures));
            } else if (call.endsHold && mayHaveRun && reply.is(Fault.Kind.NOT_HELD)) {
                // After a restart or a failover, the server does not remember the first copy.
                finish(new Reply(0L, null, 0));
            } else {
                finish(reply);
            }
        });
    }

    private void answer(Reply reply) {
        limit.clear();
        Consumer<Reply> caller = then;
        then = null;
        if (caller != null) {
            caller.accept(reply);
        }
    }
}
