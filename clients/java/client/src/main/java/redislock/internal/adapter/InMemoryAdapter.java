package redislock.internal.adapter;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import redislock.internal.loop.Clock;
import redislock.internal.loop.Loop;

/** Stands in for a server in users' tests. It has no data, so no guarded calls, and it does not look for deadlocks. */
public final class InMemoryAdapter implements Adapter {
    private static final Reply NOT_HELD = Reply.of(Fault.ofError("NOTHELD the token has no hold"));

    private final Loop loop;
    private final Map<String, Lock> locks = new HashMap<>();
    private long lastFence;

    private record Request(Command command, Consumer<Reply> then, long waitUntil) {
        String token() {
            return command.words.get(0);
        }
    }

    private static final class Holder {
        final Command terms;
        final long fence;
        final long grantedAt = Clock.now();
        long endsAt;

        Holder(Command terms, long fence) {
            this.terms = terms;
            this.fence = fence;
        }

        /** Gives the milliseconds that are left. */
        long lengthen(Command command) {
            endsAt = Math.max(endsAt, Clock.inMillis(Long.parseLong(command.words.get(1))));
            if (option(terms, "MAXHOLD") > 0) {
                endsAt = Math.min(endsAt, Clock.plusMillis(grantedAt, option(terms, "MAXHOLD")));
            }
            return NANOSECONDS.toMillis(endsAt - Clock.now());
        }
    }

    public InMemoryAdapter(Loop loop) {
        this.loop = loop;
    }

    @Override
    public CompletableFuture<?> open(Runnable onBreak) {
        return CompletableFuture.completedFuture(true);
    }

    @Override
    public void send(Command command, Consumer<Reply> then) {
        command.beginWrite();
        Lock lock = locks.computeIfAbsent(command.key, Lock::new);
        lock.holders.values().removeIf(holder -> holder.endsAt <= Clock.now());
        lock.run(command, reply -> loop.execute(() -> then.accept(reply)));
        lock.settle();
    }

    @Override
    public void refresh(Fault cause) {}

    @Override
    public CompletableFuture<?> close() {
        return CompletableFuture.completedFuture(true);
    }

    /** The number after this word, or 0. */
    private static long option(Command command, String word) {
        int index = command.words.lastIndexOf(word);
        return index < 0 ? 0 : Long.parseLong(command.words.get(index + 1));
    }

    private static Reply reply(@Nullable Object value, long leaseMs) {
        return new Reply(value, null, Clock.now(), leaseMs);
    }

    private final class Lock {
        private final String key;
        private final Map<String, Holder> holders = new LinkedHashMap<>();
        private final Deque<Request> queue = new ArrayDeque<>();
        private final Loop.Timer timer = loop.new Timer(this::settle);

        Lock(String key) {
            this.key = key;
        }

        void run(Command command, Consumer<Reply> then) {
            String token = command.words.isEmpty() ? "" : command.words.get(0);
            Holder holder = holders.get(token);
            if (command.verb == Command.Verb.ACQUIRE && holder == null && option(command, "DEPTH") == 1) {
                boolean hasNoLimit = command.words.contains("BLOCK") && option(command, "BLOCK") == 0;
                queue.add(new Request(
                        command, then, hasNoLimit ? Clock.NEVER : Clock.inMillis(option(command, "BLOCK"))));
                return;
            }
            then.accept(
                    switch (command.verb) {
                        case ACQUIRE -> holder == null ? NOT_HELD : reply(holder.fence, holder.lengthen(command));
                        case RENEW -> holder == null ? NOT_HELD : reply(holder.lengthen(command), 0);
                        case RELEASE -> holder == null ? NOT_HELD : release(token, holder, command);
                        case DOWNGRADE -> holder == null ? NOT_HELD : downgrade(holder);
                        case CANCEL -> cancel(token);
                        case DEL -> delete();
                        case INFO -> info();
                        case CALL, POLL ->
                            Reply.of(new Fault(Fault.Kind.REFUSED, "Locks in memory have no guarded call"));
                    });
        }

        /** Ends what has run out, and serves the queue. */
        void settle() {
            holders.values().removeIf(holder -> holder.endsAt <= Clock.now());
            while (!queue.isEmpty() && hasRoomFor(queue.element().command)) {
                Request request = queue.remove();
                Holder holder = new Holder(request.command, ++lastFence);
                holders.put(request.token(), holder);
                request.then.accept(reply(holder.fence, holder.lengthen(request.command)));
            }
            long next = holders.values().stream()
                    .mapToLong(holder -> holder.endsAt)
                    .min()
                    .orElse(Clock.NEVER);
            for (Request request : List.copyOf(queue)) {
                // One that has run out may have been in the way of others, so the timer fires at once.
                next = Math.min(next, request.waitUntil);
                if (request.waitUntil <= Clock.now()) {
                    cancel(request.token());
                }
            }
            timer.set(next);
            if (holders.isEmpty() && queue.isEmpty()) {
                locks.remove(key, this);
            }
        }

        private boolean hasRoomFor(Command asked) {
            if (holders.isEmpty()) {
                return true;
            }
            Command held = holders.values().iterator().next().terms;
            if (option(asked, "PERMITS") > 0) {
                return option(held, "PERMITS") > 0 && permits() + option(asked, "PERMITS") <= option(asked, "OF");
            }
            long limit = option(asked, "LIMIT");
            return asked.words.contains("SHARED")
                    && held.words.contains("SHARED")
                    && limit == option(held, "LIMIT")
                    && (limit == 0 || holders.size() < limit);
        }

        private long permits() {
            return holders.values().stream()
                    .mapToLong(holder -> option(holder.terms, "PERMITS"))
                    .sum();
        }

        private Reply release(String token, Holder holder, Command command) {
            if (option(command, "DEPTH") == 0) {
                holders.remove(token);
                holder.endsAt = Clock.plusMillis(holder.grantedAt, option(command, "MINHOLD"));
                holders.put("minhold:" + holder.fence, holder);
            }
            return reply(option(command, "DEPTH"), 0);
        }

        private Reply downgrade(Holder holder) {
            holder.terms.add("SHARED");
            return reply("OK", 0);
        }

        private Reply cancel(String token) {
            queue.stream()
                    .filter(request -> request.token().equals(token))
                    .forEach(request -> request.then.accept(Reply.NIL));
            queue.removeIf(request -> request.token().equals(token));
            return reply(holders.remove(token) == null ? 0L : 1L, 0);
        }

        private Reply delete() {
            long deleted = holders.isEmpty() ? 0 : 1;
            holders.clear();
            return reply(deleted, 0);
        }

        private Reply info() {
            String mode = holders.values().stream()
                    .map(holder -> holder.terms.words)
                    .map(words -> words.contains("SHARED") || words.contains("PERMITS") ? "shared" : "exclusive")
                    .findAny()
                    .orElse("free");
            List<?> tokens = holders.keySet().stream()
                    .map(token -> List.of("token", token))
                    .toList();
            return reply(
                    List.of(
                            "mode",
                            mode,
                            "holders",
                            tokens,
                            "holder_count",
                            (long) holders.size(),
                            "permits_in_use",
                            permits()),
                    0);
        }
    }
}
