package redislock.redisson;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.lettuce.core.RedisClient;
import java.util.concurrent.locks.Lock;
import java.util.function.Function;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;
import redislock.RedisLocks;

/** A kind of lock, with its client's default settings. */
public enum Contender {
    LIBRARY,
    RLOCK,
    FAIR;

    record Client(Function<String, Lock> locks, Runnable close) {}

    static RedissonClient redisson(String uri) {
        Config config = new Config();
        config.useSingleServer().setAddress(uri);
        return Redisson.create(config);
    }

    Client connect(String uri) {
        if (this == LIBRARY) {
            RedisClient client = RedisClient.create(uri);
            RedisLocks locks = RedisLocks.create(client);
            return new Client(locks::getLock, () -> {
                locks.close();
                client.shutdown();
            });
        }
        RedissonClient client = redisson(uri);
        return new Client(this == FAIR ? client::getFairLock : client::getLock, () -> client.shutdown(0, 2, SECONDS));
    }
}
