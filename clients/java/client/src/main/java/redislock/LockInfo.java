package redislock;

import java.util.List;
import java.util.function.Supplier;
import redislock.internal.adapter.Command;
import redislock.internal.adapter.Reply;
import redislock.internal.hold.Session;

/** What LOCK.INFO has said of one key. */
record LockInfo(List<?> fields) {
    /** The most holders that the server lists. */
    static final int MAX_HOLDERS = 10_000;

    /** Lists up to so many holders. */
    static LockInfo ask(Session session, String key, int holders) {
        Reply reply = query(
                session,
                () -> session.settings
                        .command(Command.Verb.INFO, key)
                        .add("COUNT")
                        .add(holders));
        if (reply.value() instanceof List<?> fields) {
            return new LockInfo(fields);
        }
        throw Errors.of(reply.problem());
    }

    static Reply query(Session session, Supplier<Command> commands) {
        Blocking.checkThread();
        Reply reply = Blocking.join(session.query(commands));
        if (reply.fault() != null) {
            throw Errors.of(reply.problem());
        }
        return reply;
    }

    String mode() {
        return (String) field(fields, "mode");
    }

    boolean isHeld() {
        return mode().equals("exclusive") || mode().equals("shared");
    }

    long holderCount() {
        return (Long) field(fields, "holder_count");
    }

    long permitsInUse() {
        return (Long) field(fields, "permits_in_use");
    }

    List<String> tokens() {
        return ((List<?>) field(fields, "holders"))
                .stream()
                        .map(holder -> (String) field((List<?>) holder, "token"))
                        .toList();
    }

    private static Object field(List<?> map, String name) {
        return map.get(map.indexOf(name) + 1);
    }
}
