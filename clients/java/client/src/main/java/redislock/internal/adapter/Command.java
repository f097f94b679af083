package redislock.internal.adapter;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.protocol.ProtocolKeyword;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicReference;

/** One copy of a command on one key. It is written to a server at most once. */
public final class Command {
    public enum Verb implements ProtocolKeyword {
        ACQUIRE,
        RELEASE,
        RENEW,
        CANCEL,
        DOWNGRADE,
        CALL,
        INFO,
        POLL,
        DEL;

        private final String word = name().equals("DEL") ? name() : "LOCK." + name();

        @Override
        public byte[] getBytes() {
            return word.getBytes(UTF_8);
        }

        @Override
        public String toString() {
            return word;
        }

        /** Whether the server may make it wait, for its turn or for replicas. */
        public boolean mayWait() {
            return this == ACQUIRE || this == RENEW;
        }

        /** A second DEL could free the next holder's lock. */
        public boolean isSafeToRepeat() {
            return this != CALL && this != DEL;
        }
    }

    private enum State {
        NEW,
        WRITTEN,
        WITHDRAWN_NEW,
        WITHDRAWN_WRITTEN
    }

    /** How long a poll waits. In a Cluster, a redirected poll waits this long behind the node's own. */
    public static final long POLL_MS = 1000;

    public final Verb verb;
    public final String key;
    /** The lease that an immediate grant is sure to have. */
    public long leaseMs;
    /** Whether a second copy finds no hold, because of the first. */
    public boolean endsHold;

    final List<String> words = new ArrayList<>();
    private final AtomicReference<State> state = new AtomicReference<>(State.NEW);

    public Command(Verb verb, String key) {
        this.verb = verb;
        this.key = key;
    }

    public Command add(String word) {
        words.add(word);
        return this;
    }

    public Command add(long number) {
        return add(Long.toString(number));
    }

    public Command addAll(List<String> more) {
        words.addAll(more);
        return this;
    }

    /** Keeps it from being written from now on, and returns whether it may have run. */
    public boolean withdraw() {
        return state.updateAndGet(old -> switch (old) {
                    case NEW, WITHDRAWN_NEW -> State.WITHDRAWN_NEW;
                    case WRITTEN, WITHDRAWN_WRITTEN -> State.WITHDRAWN_WRITTEN;
                })
                == State.WITHDRAWN_WRITTEN;
    }

    boolean isNew() {
        return state.get() == State.NEW;
    }

    /** Returns whether it may be written now. */
    boolean beginWrite() {
        return state.compareAndSet(State.NEW, State.WRITTEN);
    }

    /** A node that redirects a command has not run it. */
    void redirect() {
        state.compareAndSet(State.WRITTEN, State.NEW);
    }
}
