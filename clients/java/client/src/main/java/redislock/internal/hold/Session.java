package redislock.internal.hold;

import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import redislock.internal.adapter.Adapter;
import redislock.internal.adapter.Command;
import redislock.internal.adapter.Fault;
import redislock.internal.adapter.Reply;
import redislock.internal.call.Node;
import redislock.internal.loop.Clock;
import redislock.internal.loop.Loop;

/** The waits and holds of one client, from its opening to its end. Its public methods are for any thread. */
public final class Session {
    /** Time for a cold JVM to load Lettuce and Netty, which one command timeout may not be. */
    private static final long FIRST_CONNECTION_MS = 10_000;

    public final Loop loop;
    public final Settings settings;
    public final boolean isRedlock;
    /** Runs the observer and the log, in order. */
    public final Executor reporter;
    /** Completes when the session has been closed, its last hold has ended, and its connections are closed. */
    public final CompletableFuture<Boolean> ended = new CompletableFuture<>();

    /** Apart from the callbacks, so that news of a loss never waits behind the work that it should stop. */
    final Executor listeners;

    final List<Node> nodes;
    final Servers servers;
    final Set<Acquisition> acquisitions = new HashSet<>();

    private final Executor workers;
    private final Executor innerWorkers;
    private final Set<Lease> leases = new HashSet<>();
    private final Map<String, Cohort> cohorts = new HashMap<>();
    private boolean isClosed;
    private boolean isEnding;

    public Session(Loop loop, Settings settings, List<Adapter> adapters, boolean isRedlock) {
        this.loop = loop;
        this.settings = settings;
        this.isRedlock = isRedlock;
        this.workers = loop.newPool("worker", 6);
        this.innerWorkers = loop.newPool("inner-worker", 2);
        this.listeners = loop.newPool("listener", 2);
        this.reporter = loop.newPool("observer", 1);
        this.nodes = adapters.stream().map(adapter -> new Node(loop, adapter)).toList();
        this.servers = isRedlock ? new Redlock(this, nodes) : new Servers.OnePrimary(this, nodes.get(0));
    }

    /** Gives a step that runs {@code then} when it has itself been run so many times. */
    public static Runnable afterAll(int count, Runnable then) {
        if (count == 0) {
            then.run();
        }
        AtomicInteger left = new AtomicInteger(count);
        return () -> {
            if (left.decrementAndGet() == 0) {
                then.run();
            }
        };
    }

    /** Completes when the first attempts to connect have ended, or have taken too long. */
    public CompletableFuture<Boolean> open() {
        Runnable recheck = () -> List.copyOf(leases).forEach(Lease::recheck);
        return inStep(
                then -> onEachNode(node -> node.adapter.open(recheck), FIRST_CONNECTION_MS, () -> then.accept(true)));
    }

    /** Runs a step, which gives its result to the callback that it gets. */
    public <T> CompletableFuture<T> inStep(Consumer<Consumer<T>> step) {
        CompletableFuture<T> result = new CompletableFuture<>();
        loop.execute(() -> step.accept(result::complete));
        return result;
    }

    /** Sends a command that concerns no hold. */
    public CompletableFuture<Reply> query(Supplier<Command> commands) {
        long answerBy = commandDeadline();
        return inStep(then -> servers.call(commands, answerBy, () -> Clock.now() < answerBy, then));
    }

    /** Completes a future that the current thread asks for. A worker may block on it, so the workers themselves must not. */
    public Executor callbacks() {
        return Loop.isThreadOf("worker") ? innerWorkers : workers;
    }

    public long commandDeadline() {
        return settings.timeoutAfter(Clock.now());
    }

    public void requireOnePrimary(String feature) {
        if (isRedlock) {
            throw new UnsupportedOperationException("Redlock has no " + feature);
        }
    }

    /** Ends the waits. The holds go on, since work may be running under them. Gives whether there are any. */
    public CompletableFuture<Boolean> close() {
        return inStep(then -> {
            isClosed = true;
            List.copyOf(acquisitions).forEach(acquisition -> acquisition.fail(Fault.CLOSED));
            endIfUnused();
            then.accept(!leases.isEmpty());
        });
    }

    boolean isClosed() {
        return isClosed;
    }

    String newToken() {
        return settings.tokenPrefix() + UUID.randomUUID();
    }

    Servers.Attempt acquire(Claim claim, Servers.Outcome outcome) {
        // A try must not wait, and the server must see a waiter that holds other locks, or it would miss a deadlock.
        boolean waitsLocally =
                claim.terms().passes() > 0 && claim.holding().isEmpty() && Clock.now() < claim.waitUntil();
        if (!isRedlock && !waitsLocally) {
            return servers.acquire(claim, outcome);
        }
        return cohorts.computeIfAbsent(claim.key(), key -> new Cohort(loop, servers, () -> cohorts.remove(key)))
                .join(claim, outcome);
    }

    /** Removes whatever the claim has on the server. It tries until a hold would have ended, and a box lapsed. */
    void cancel(Claim claim, Runnable then) {
        long giveUpAt = Clock.inMillis(Math.max(claim.terms().ttlMs(), 30_000));
        long answerBy = Math.min(commandDeadline(), claim.answerBy());
        servers.call(
                () -> claim.command(Command.Verb.CANCEL), answerBy, () -> Clock.now() < giveUpAt, reply -> then.run());
    }

    /** A log's appender is user code too. */
    void warn(String message) {
        reporter.execute(() -> Loop.LOG.log(System.Logger.Level.WARNING, message));
    }

    void add(Lease lease) {
        leases.add(lease);
    }

    void remove(Lease lease) {
        leases.remove(lease);
        if (isClosed) {
            loop.execute(this::endIfUnused);
        }
    }

    private void endIfUnused() {
        if (leases.isEmpty() && !isEnding) {
            isEnding = true;
            disconnectWhenIdle(commandDeadline());
        }
    }

    /** The last releases and cancellations get one command timeout. */
    private void disconnectWhenIdle(long limit) {
        if (Clock.now() < limit && !nodes.stream().allMatch(Node::isIdle)) {
            loop.new Timer(() -> disconnectWhenIdle(limit)).set(Clock.inMillis(2));
            return;
        }
        onEachNode(Node::close, Math.max(0, limit - Clock.now()) / 1_000_000, () -> {
            loop.stop();
            ended.complete(true);
        });
    }

    @SuppressWarnings("FutureReturnValueIgnored") // Only the end matters.
    private void onEachNode(Function<Node, CompletableFuture<?>> start, long limitMs, Runnable then) {
        Runnable once = afterAll(1, then);
        Loop.Timer limit = loop.new Timer(once);
        limit.set(Clock.inMillis(limitMs));
        CompletableFuture.allOf(nodes.stream().map(start).toArray(CompletableFuture<?>[]::new))
                .whenCompleteAsync(
                        (done, error) -> {
                            limit.clear();
                            once.run();
                        },
                        loop);
    }
}
