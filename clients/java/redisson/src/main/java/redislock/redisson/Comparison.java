package redislock.redisson;

import static redislock.redisson.Contender.FAIR;
import static redislock.redisson.Contender.LIBRARY;
import static redislock.redisson.Contender.PASSING;
import static redislock.redisson.Contender.RLOCK;

import io.lettuce.core.RedisClient;
import io.lettuce.core.api.sync.RedisCommands;
import java.time.Duration;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.ToDoubleFunction;
import org.openjdk.jmh.results.RunResult;
import org.openjdk.jmh.runner.Runner;
import org.openjdk.jmh.runner.RunnerException;
import org.openjdk.jmh.runner.options.ChainedOptionsBuilder;
import org.openjdk.jmh.runner.options.OptionsBuilder;
import org.openjdk.jmh.runner.options.TimeValue;
import org.openjdk.jmh.runner.options.VerboseMode;
import redislock.testing.TestServer;

/** Prints Java's table of docs/performance.md. */
public final class Comparison {
    private static final int ROUNDS = 3;
    private static final List<String> PARTS = List.of("hot", "work", "one", "many", "replica");

    private final boolean isQuick;

    private Comparison(boolean isQuick) {
        this.isQuick = isQuick;
    }

    public static void main(String[] arguments) throws Exception {
        List<String> chosen = new ArrayList<>(List.of(arguments));
        Comparison comparison = new Comparison(chosen.remove("--quick"));
        if (!PARTS.containsAll(chosen)) {
            throw new IllegalArgumentException("The arguments are --quick, and any of " + PARTS);
        }
        System.out.println("| What | This library | The other | Ratio | Target |\n|---|---|---|---|---|");
        for (String part : chosen.isEmpty() ? PARTS : chosen) {
            try (TestServer server = TestServer.start()) {
                switch (part) {
                    case "hot" -> comparison.hotLock(server);
                    case "work" -> comparison.hotLockWithWork(server);
                    case "one" -> comparison.freeLocks("1 thread", server, server.uri(), 1, "at least 2");
                    case "many" -> comparison.freeLocks("64 threads", server, server.uri(), 64, "at least 6");
                    default -> comparison.freeLocksWithAReplica(server);
                }
            }
        }
    }

    private void hotLock(TestServer server) throws Exception {
        Map<Contender, List<HotLock.Round>> rounds;
        try (DelayProxy proxy = new DelayProxy(server.port(), Duration.ofMillis(1))) {
            rounds = takeTurns(List.of(Contender.values()), proxy.uri(), () -> {});
        }
        ToDoubleFunction<Contender> rate = contender -> median(rounds.get(contender), HotLock.Round::grantsPerSecond);
        ToDoubleFunction<Contender> wait = contender -> median(rounds.get(contender), HotLock.Round::longestWaitMs);
        print("Hot lock: grants/s, beside `RLock`", rate, LIBRARY, RLOCK, "at least 1.5");
        print("Hot lock: grants/s, beside the fair lock", rate, LIBRARY, FAIR, "at least 2");
        print("Hot lock: longest wait in ms, beside `RLock`", wait, LIBRARY, RLOCK, "at most 0.5");
        print("Hot lock: longest wait in ms, beside the fair lock", wait, LIBRARY, FAIR, "");
        print("Passing 16 times: grants/s, beside `RLock`", rate, PASSING, RLOCK, "at least 8");
        print("Passing 16 times: longest wait in ms, beside `RLock`", wait, PASSING, RLOCK, "at most 0.5");
    }

    /** Both do their work through the same connection, which has the same delay. */
    private void hotLockWithWork(TestServer server) throws Exception {
        try (DelayProxy proxy = new DelayProxy(server.port(), Duration.ofMillis(1));
                RedisClient client = RedisClient.create(proxy.uri())) {
            RedisCommands<String, String> data = client.connect().sync();
            data.set("sold", "0");
            Runnable sell = () -> data.set("sold", Long.toString(Long.parseLong(data.get("sold")) + 1));
            var rounds = takeTurns(List.of(PASSING, RLOCK), proxy.uri(), sell);
            print(
                    "Passing 16 times, with a GET and a SET: grants/s, beside `RLock`",
                    contender -> median(rounds.get(contender), HotLock.Round::grantsPerSecond),
                    PASSING,
                    RLOCK,
                    "at least 1.5");
        }
    }

    /** The first round is longer, to warm up, and does not count. */
    private Map<Contender, List<HotLock.Round>> takeTurns(List<Contender> contenders, String uri, Runnable work)
            throws Exception {
        Duration length = Duration.ofMillis(isQuick ? 200 : 1500);
        Map<Contender, List<HotLock.Round>> rounds = new EnumMap<>(Contender.class);
        List<HotLock> locks = contenders.stream()
                .map(contender -> new HotLock(contender, uri))
                .toList();
        try {
            for (HotLock warming : locks) {
                warming.run(length.multipliedBy(isQuick ? 0 : 2), work);
            }
            for (int round = 0; round < (isQuick ? 1 : ROUNDS); round++) {
                for (HotLock lock : locks) {
                    rounds.computeIfAbsent(lock.contender, unused -> new ArrayList<>())
                            .add(lock.run(length, work));
                }
            }
        } finally {
            locks.forEach(HotLock::close);
        }
        return rounds;
    }

    /** The module confirms each grant on the replica, and Redisson sends WAIT. */
    private void freeLocksWithAReplica(TestServer primary) throws RunnerException {
        try (TestServer replica = TestServer.start("replicaof 127.0.0.1 " + primary.port())) {
            TestServer.await(
                    () -> primary.call("INFO", "replication").toString().contains("state=online"));
            try (TestServer sentinel = TestServer.sentinel("locks", primary)) {
                TestServer.await(() -> sentinel.call("SENTINEL", "REPLICAS", "locks")
                        .toString()
                        .contains("master-link-status, ok"));
                String uri = "redis-sentinel://127.0.0.1:" + sentinel.port() + "#locks";
                freeLocks("64 threads, with a replica", primary, uri, 64, "at least 3");
            }
        }
    }

    private void freeLocks(String name, TestServer primary, String uri, int threads, String target)
            throws RunnerException {
        Map<Contender, RunResult> results = new EnumMap<>(Contender.class);
        for (Contender contender : List.of(LIBRARY, RLOCK)) {
            var options = options(FreeLocks.class, uri, threads)
                    .param("contender", contender.name())
                    .addProfiler(ServerCpu.class, "" + primary.port());
            results.put(contender, new Runner(options.build()).runSingle());
        }
        print(
                "Free locks, " + name + ": pairs/s",
                contender -> results.get(contender).getPrimaryResult().getScore(),
                LIBRARY,
                RLOCK,
                target);
        print(
                "Free locks, " + name + ": server CPU per pair in microseconds",
                contender -> results.get(contender)
                        .getSecondaryResults()
                        .get(ServerCpu.LABEL)
                        .getScore(),
                LIBRARY,
                RLOCK,
                "");
        // With a replica they would not be confirmed.
        if (uri.equals(primary.uri())) {
            RunResult plain =
                    new Runner(options(PlainCommands.class, uri, threads).build()).runSingle();
            print(
                    "Free locks, " + name + ": pairs/s, beside SET NX + DEL on Lettuce",
                    results.get(LIBRARY).getPrimaryResult().getScore(),
                    plain.getPrimaryResult().getScore(),
                    "");
        }
    }

    private ChainedOptionsBuilder options(Class<?> benchmark, String uri, int threads) {
        return new OptionsBuilder()
                .include(benchmark.getName())
                .param("uri", uri)
                .threads(threads)
                .forks(isQuick ? 0 : 1)
                .warmupIterations(isQuick ? 0 : 1)
                .warmupTime(TimeValue.seconds(12))
                .measurementIterations(isQuick ? 1 : ROUNDS)
                .measurementTime(TimeValue.milliseconds(isQuick ? 200 : 1500))
                .shouldFailOnError(true)
                .verbosity(VerboseMode.SILENT);
    }

    private static <T> double median(List<T> samples, ToDoubleFunction<T> figure) {
        return samples.stream().mapToDouble(figure).sorted().toArray()[samples.size() / 2];
    }

    private static void print(
            String what, ToDoubleFunction<Contender> figure, Contender own, Contender rival, String target) {
        print(what, figure.applyAsDouble(own), figure.applyAsDouble(rival), target);
    }

    private static void print(String what, double ours, double theirs, String target) {
        System.out.printf(
                Locale.ROOT, "| %s | %,.0f | %,.0f | %.2f | %s |%n", what, ours, theirs, ours / theirs, target);
    }
}
