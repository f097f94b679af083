package redislock.internal.hold;

import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Function;
import redislock.internal.adapter.Command;
import redislock.internal.adapter.Fault;
import redislock.internal.adapter.Reply;
import redislock.internal.call.Node;
import redislock.internal.loop.Clock;

/** Asks every primary whether it can serve locks, within one command timeout. Each check gives the first fault. */
public final class Probes {
    private static final String KEY = "lock:probe:";

    private final Session session;
    private final String token;
    private final long answerBy;

    public Probes(Session session) {
        this.session = session;
        this.token = session.newToken();
        this.answerBy = session.commandDeadline();
    }

    /** Renews a hold that does not exist, so it changes nothing. */
    public CompletableFuture<Optional<Fault>> checkModule() {
        return check(0, key -> new Command(Command.Verb.RENEW, key).add(token).add(1));
    }

    /** Takes a shared hold, so that processes do not refuse each other. Redlock needs only a majority. */
    public CompletableFuture<Optional<Fault>> checkGrants() {
        return check(
                (session.nodes.size() - 1) / 2,
                key -> session.settings.confirmed(new Command(Command.Verb.ACQUIRE, key)
                        .add(token)
                        .add(session.settings.leaseMs())
                        .addAll(List.of("DEPTH", "1", "SHARED"))));
    }

    private CompletableFuture<Optional<Fault>> check(int spare, Function<String, Command> probe) {
        return session.inStep(then -> {
            Consumer<Optional<Fault>> count = collect(session.nodes.size(), spare, then);
            for (Node node : session.nodes) {
                List<String> keys = node.adapter.keyOnEachPrimary(session.settings.keyPrefix() + KEY);
                Consumer<Optional<Fault>> countKey = collect(keys.size(), 0, count);
                keys.forEach(key -> node.call(() -> probe.apply(key), answerBy, () -> Clock.now() < answerBy, reply -> {
                    if (reply.value() instanceof Long) {
                        node.call(
                                () -> new Command(Command.Verb.CANCEL, key).add(token),
                                answerBy,
                                () -> false,
                                unused -> {});
                    }
                    countKey.accept(isHealthy(reply) ? Optional.empty() : Optional.of(reply.problem()));
                }));
            }
        });
    }

    /** Takes so many results, and then passes on the first fault if there were more than can be spared. */
    private static Consumer<Optional<Fault>> collect(int count, int spare, Consumer<Optional<Fault>> then) {
        List<Fault> faults = new ArrayList<>();
        Runnable countDown = Session.afterAll(
                count, () -> then.accept(faults.size() > spare ? Optional.of(faults.get(0)) : Optional.empty()));
        return fault -> {
            fault.ifPresent(faults::add);
            countDown.run();
        };
    }

    /** An ACL that leaves out the probe's key says nothing against the user's keys. */
    private static boolean isHealthy(Reply reply) {
        return reply.fault() == null
                || reply.is(Fault.Kind.NOT_HELD)
                || reply.problem().text().matches("NOPERM .* keys?\\b.*");
    }
}
