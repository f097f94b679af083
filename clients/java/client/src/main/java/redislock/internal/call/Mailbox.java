package redislock.internal.call;

import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import redislock.internal.adapter.Adapter;
import redislock.internal.adapter.Command;
import redislock.internal.adapter.Fault;
import redislock.internal.adapter.Reply;
import redislock.internal.loop.Clock;
import redislock.internal.loop.Loop;

/** Fetches the answers that a server gives later, with one poll for each box that it has named. */
final class Mailbox {
    /** How long an empty box is still polled, so that the next answer costs no extra round trip. */
    private static final long LINGER_MS = 2000;

    private final Loop loop;
    private final Adapter adapter;
    private final String name = UUID.randomUUID().toString();
    private final Map<String, Entry> entries = new HashMap<>();
    private final Map<String, Box> boxes = new HashMap<>();
    private long lastId;

    /** A call that an answer may come for. */
    final class Entry {
        private final String id = Long.toString(++lastId);
        private final String key;
        private final Consumer<Reply> onAnswer;
        private @Nullable Box box;

        private Entry(String key, Consumer<Reply> onAnswer) {
            this.key = key;
            this.onAnswer = onAnswer;
        }

        void addTo(Command command) {
            command.add("MAILBOX").add(name).add(id);
        }

        boolean isWaiting() {
            return box != null;
        }

        void waitIn(String word) {
            leaveBox();
            box = boxes.computeIfAbsent(word, unused -> new Box(word, key));
            box.add(this);
        }

        void remove() {
            leaveBox();
            entries.remove(id);
        }

        private void answer(Reply reply) {
            leaveBox();
            onAnswer.accept(reply);
        }

        private void leaveBox() {
            if (box != null) {
                box.waiting.remove(this);
                box = null;
            }
        }
    }

    Mailbox(Loop loop, Adapter adapter) {
        this.loop = loop;
        this.adapter = adapter;
    }

    Entry register(String key, Consumer<Reply> onAnswer) {
        Entry entry = new Entry(key, onAnswer);
        entries.put(entry.id, entry);
        return entry;
    }

    void close() {
        List.copyOf(boxes.values()).forEach(box -> box.end(Fault.CLOSED));
    }

    private final class Box {
        private final String word;
        private final Set<Entry> waiting = new LinkedHashSet<>();
        private final Loop.Timer retry = loop.new Timer(this::poll);
        /** It routes the poll in a Cluster. */
        private String key;

        private long after;
        private long lingerUntil;
        private boolean isStarted;
        private boolean isFound;
        private int failures;

        Box(String word, String key) {
            this.word = word;
            this.key = key;
        }

        void add(Entry entry) {
            waiting.add(entry);
            lingerUntil = Clock.inMillis(LINGER_MS);
            if (!isStarted) {
                isStarted = true;
                poll();
            }
        }

        private void poll() {
            if (!waiting.isEmpty()) {
                key = waiting.iterator().next().key;
            } else if (Clock.now() >= lingerUntil) {
                boxes.remove(word, this);
                return;
            }
            Command poll =
                    new Command(Command.Verb.POLL, key).add(word).add(after).add(Command.POLL_MS);
            adapter.send(poll, this::onReply);
        }

        private void onReply(Reply reply) {
            if (boxes.get(word) != this) {
                return;
            }
            if (reply.value() instanceof List<?> answers) {
                isFound = true;
                failures = 0;
                if (!answers.isEmpty()) {
                    after = (Long) ((List<?>) answers.get(answers.size() - 1)).get(0);
                    lingerUntil = Clock.inMillis(LINGER_MS);
                }
                // First, so that it is on its way while the answers are handed out.
                poll();
                answers.forEach(answer -> deliver((List<?>) answer, reply.sentAt()));
                return;
            }
            boolean isGone = reply.is(Fault.Kind.NO_MAILBOX);
            // A box that was never found may be on another server than the polls are.
            if (reply.is(Fault.Kind.TRY_AGAIN) || (isGone && !isFound)) {
                adapter.refresh(reply.problem());
            }
            if (isGone || !reply.isTransient()) {
                end(reply.problem());
            } else {
                retry.set(Clock.retryTime(++failures));
            }
        }

        /** An answer can come twice, so one that nobody awaits is dropped. A call that gives up cancels by itself. */
        private void deliver(List<?> answer, long sentAt) {
            Entry entry = entries.get(String.valueOf(answer.get(1)));
            if (entry != null) {
                entry.answer(
                        answer.get(2) instanceof String error
                                ? Reply.of(Fault.ofError(error))
                                : new Reply(answer.get(2), null, sentAt, (Long) answer.get(3)));
            }
        }

        private void end(Fault fault) {
            boxes.remove(word, this);
            retry.clear();
            List.copyOf(waiting).forEach(entry -> entry.answer(Reply.of(fault)));
        }
    }
}
