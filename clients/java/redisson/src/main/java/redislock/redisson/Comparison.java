package redislock.redisson;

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
import org.openjdk.jmh.runner.options.OptionsBuilder;
import org.openjdk.jmh.runner.options.TimeValue;
import org.openjdk.jmh.runner.options.VerboseMode;
import redislock.testing.TestServer;

/** Prints the table of docs/java.md. */
public final class Comparison {
    private static final int ROUNDS = 3;

    private final boolean isQuick;

    private Comparison(boolean isQuick) {
        this.isQuick = isQuick;
    }

    public static void main(String[] arguments) throws Exception {
        boolean isQuick = List.of(arguments).equals(List.of("--quick"));
        if (arguments.length > 0 && !isQuick) {
            throw new IllegalArgumentException("The only option is --quick");
        }
        try (TestServer server = TestServer.start();
                DelayProxy proxy = new DelayProxy(server.port(), Duration.ofMillis(1))) {
            Comparison comparison = new Comparison(isQuick);
            System.out.println("| What | This library | Redisson | Ratio | Target |\n|---|---|---|---|---|");
            comparison.hotLock(proxy.uri());
            comparison.freeLocks(server.uri(), 1, "under 1");
            comparison.freeLocks(server.uri(), 64, "at most 0.5");
        }
    }

    private void hotLock(String uri) throws Exception {
        Duration length = Duration.ofMillis(isQuick ? 200 : 3000);
        Map<Contender, List<HotLock.Round>> rounds = new EnumMap<>(Contender.class);
        try (HotLock library = new HotLock(Contender.LIBRARY, uri);
                HotLock plain = new HotLock(Contender.RLOCK, uri);
                HotLock fair = new HotLock(Contender.FAIR, uri)) {
            List<HotLock> locks = List.of(library, plain, fair);
            for (HotLock warming : locks) {
                warming.run(length.multipliedBy(isQuick ? 0 : 3));
            }
            for (int round = 0; round < (isQuick ? 1 : ROUNDS); round++) {
                for (HotLock lock : locks) {
                    rounds.computeIfAbsent(lock.contender, unused -> new ArrayList<>())
                            .add(lock.run(length));
                }
            }
        }
        ToDoubleFunction<Contender> rate = contender -> median(rounds.get(contender), HotLock.Round::grantsPerSecond);
        ToDoubleFunction<Contender> wait = contender -> median(rounds.get(contender), HotLock.Round::longestWaitMs);
        print("Hot lock: grants/s, beside `RLock`", rate, Contender.RLOCK, "at least 1.5");
        print("Hot lock: grants/s, beside the fair lock", rate, Contender.FAIR, "at least 1.5");
        print("Hot lock: longest wait in ms, beside `RLock`", wait, Contender.RLOCK, "at most 0.5");
        print("Hot lock: longest wait in ms, beside the fair lock", wait, Contender.FAIR, "");
    }

    private void freeLocks(String uri, int threads, String cpuTarget) throws RunnerException {
        Map<Contender, RunResult> results = new EnumMap<>(Contender.class);
        for (Contender contender : List.of(Contender.LIBRARY, Contender.RLOCK)) {
            OptionsBuilder options = new OptionsBuilder();
            options.include(FreeLocks.class.getName())
                    .param("contender", contender.name())
                    .param("uri", uri)
                    .addProfiler(ServerCpu.class)
                    .threads(threads)
                    .forks(isQuick ? 0 : 1)
                    .warmupIterations(isQuick ? 0 : 1)
                    .warmupTime(TimeValue.seconds(14))
                    .measurementIterations(isQuick ? 1 : ROUNDS)
                    .measurementTime(TimeValue.milliseconds(isQuick ? 200 : 2000))
                    .shouldFailOnError(true)
                    .verbosity(VerboseMode.SILENT);
            results.put(contender, new Runner(options.build()).runSingle());
        }
        String what = "Free locks, " + threads + (threads == 1 ? " thread: " : " threads: ");
        print(
                what + "pairs/s",
                contender -> results.get(contender).getPrimaryResult().getScore(),
                Contender.RLOCK,
                "at least 1");
        print(
                what + "server CPU per pair in microseconds",
                contender -> results.get(contender)
                        .getSecondaryResults()
                        .get(ServerCpu.LABEL)
                        .getScore(),
                Contender.RLOCK,
                cpuTarget);
    }

    private static <T> double median(List<T> samples, ToDoubleFunction<T> figure) {
        return samples.stream().mapToDouble(figure).sorted().toArray()[samples.size() / 2];
    }

    private static void print(String what, ToDoubleFunction<Contender> figure, Contender rival, String target) {
        double ours = figure.applyAsDouble(Contender.LIBRARY);
        double theirs = figure.applyAsDouble(rival);
        System.out.printf(
                Locale.ROOT, "| %s | %,.0f | %,.0f | %.2f | %s |%n", what, ours, theirs, ours / theirs, target);
    }
}
