package redislock.redisson;

import io.lettuce.core.RedisClient;
import io.lettuce.core.SetArgs;
import io.lettuce.core.api.sync.RedisCommands;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;
import org.openjdk.jmh.infra.ThreadParams;

/** For JMH: two round trips on one Lettuce connection, which is the least that a lock on Lettuce can cost. */
@State(Scope.Benchmark)
public class PlainCommands {
    @Param({})
    public String uri;

    private RedisClient client;
    private RedisCommands<String, String> commands;

    @Setup
    public void connect() {
        client = RedisClient.create(uri);
        commands = client.connect().sync();
    }

    @TearDown
    public void close() {
        client.shutdown();
    }

    @Benchmark
    public void setAndDelete(ThreadParams thread) {
        String key = "plain:" + thread.getThreadIndex();
        commands.set(key, "token", SetArgs.Builder.nx());
        commands.del(key);
    }
}
