package redislock.redisson;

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

    private final int port;
    private double secondsBefore;

    public ServerCpu(String port) {
        this.port = Integer.parseInt(port);
    }

    @Override
    public String getDescription() {
        return "CPU time of the Redis server";
    }

    @Override
    public void beforeIteration(BenchmarkParams benchmark, IterationParams iteration) {
        secondsBefore = seconds();
    }

    @Override
    public List<ScalarResult> afterIteration(
            BenchmarkParams benchmark, IterationParams iteration, IterationResult result) {
        double micros = (seconds() - secondsBefore) * 1e6 / result.getMetadata().getAllOps();
        return List.of(new ScalarResult(LABEL, micros, "us/op", AggregationPolicy.AVG));
    }

    private double seconds() {
        return TestServer.callAt(port, "INFO", "cpu")
                .toString()
                .lines()
                .filter(line -> line.startsWith("used_cpu_sys:") || line.startsWith("used_cpu_user:"))
                .mapToDouble(line -> Double.parseDouble(line.substring(line.indexOf(':') + 1)))
                .sum();
    }
}
