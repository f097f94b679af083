package redislock.redisson;

import java.net.URI;
import java.util.List;
import org.openjdk.jmh.infra.BenchmarkParams;
import org.openjdk.jmh.infra.IterationParams;
import org.openjdk.jmh.profile.InternalProfiler;
import org.openjdk.jmh.results.AggregationPolicy;
import org.openjdk.jmh.results.IterationResult;
import org.openjdk.jmh.results.ScalarResult;
import redislock.testing.TestServer;

/** Adds the server's CPU time per operation to JMH's results. */
public final class ServerCpu implements InternalProfiler {
    static final String LABEL = "server-cpu";

    private double secondsBefore;

    @Override
    public String getDescription() {
        return "CPU time of the Redis server";
    }

    @Override
    public void beforeIteration(BenchmarkParams benchmark, IterationParams iteration) {
        secondsBefore = seconds(benchmark);
    }

    @Override
    public List<ScalarResult> afterIteration(
            BenchmarkParams benchmark, IterationParams iteration, IterationResult result) {
        double micros = (seconds(benchmark) - secondsBefore)
                * 1e6
                / result.getMetadata().getAllOps();
        return List.of(new ScalarResult(LABEL, micros, "us/op", AggregationPolicy.AVG));
    }

    private static double seconds(BenchmarkParams benchmark) {
        return TestServer.callAt(URI.create(benchmark.getParam("uri")).getPort(), "INFO", "cpu")
                .toString()
                .lines()
                .filter(line -> line.startsWith("used_cpu_sys:") || line.startsWith("used_cpu_user:"))
                .mapToDouble(line -> Double.parseDouble(line.substring(line.indexOf(':') + 1)))
                .sum();
    }
}
