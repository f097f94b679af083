package redislock.redisson;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import java.util.concurrent.locks.Lock;
import java.util.function.Function;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;
import redislock.RedisLocks;

/** A kind of lock, with its client's default settings. */
public enum Contender {
    LIBRARY,
    /** The library, passing a hold up to 16 times. */
    PASSING,
    RLOCK,
    FAIR;

    record Client(Function<String, Lock> locks, Runnable close) {}

    static RedissonClient redisson(String uri) {
        Config config = new Config();
        RedisURI address = RedisURI.create(uri);
        if (address.getSentinels().isEmpty()) {
            config.useSingleServer().setAddress(uri);
        } else {
            config.useSentinelServers()
                    .setMasterName(address.getSentinelMasterId())
                    .setCheckSentinelsList(false)
                    .addSentinelAddress(
                            "redis://127.0.0.1:" + address.getSentinels().get(0).getPort());
        }
        return Redisson.create(config);
    }

    Client connect(String uri) {
        if (this == LIBRARY || this == PASSING) {
            RedisClient client = RedisClient.create(uri);
            RedisLocks locks = RedisLocks.create(client);
            return new Client(
                    key -> locks.request(key)
                            .passLocally(this == PASSING ? 16 : 0)
                            .asLock(),
                    () -> {
                        locks.close();
                        client.shutdown();
                    });
        }
        RedissonClient client = redisson(uri);
        return new Client(this == FAIR ? client::getFairLock : client::getLock, () -> client.shutdown(0, 2, SECONDS));
    }
}
