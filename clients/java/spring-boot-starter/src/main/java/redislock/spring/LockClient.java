package redislock.spring;

import io.lettuce.core.AbstractRedisClient;
import java.lang.reflect.Method;
import java.util.List;
import java.util.Objects;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.util.Assert;
import org.springframework.util.ReflectionUtils;

/**
 * A twin of the application's Lettuce client, on the same threads. The factory shuts its own client down whenever the
 * context stops, which is before beans are destroyed, and also each time that a cached test context is paused.
 */
final class LockClient implements DisposableBean {
    private final AbstractRedisClient client;

    LockClient(ObjectProvider<RedisConnectionFactory> factories) {
        // Protected, but the only way to all the settings: the getters give localhost for some kinds of configuration.
        Method createClient =
                Objects.requireNonNull(ReflectionUtils.findMethod(LettuceConnectionFactory.class, "createClient"));
        ReflectionUtils.makeAccessible(createClient);
        client = (AbstractRedisClient)
                Objects.requireNonNull(ReflectionUtils.invokeMethod(createClient, choose(factories)));
    }

    private static RedisConnectionFactory choose(ObjectProvider<RedisConnectionFactory> factories) {
        if (factories.getIfUnique() instanceof LettuceConnectionFactory primary) {
            return primary;
        }
        List<RedisConnectionFactory> lettuce = factories.stream()
                .filter(LettuceConnectionFactory.class::isInstance)
                .toList();
        Assert.state(
                lettuce.size() == 1,
                () -> "Locks need one LettuceConnectionFactory, or a @Primary one, and the application has "
                        + lettuce.size() + ". Jedis and Redisson will not do. Declare one, or a RedisLocks bean.");
        return lettuce.get(0);
    }

    AbstractRedisClient get() {
        return client;
    }

    @Override
    public void destroy() {
        client.shutdown();
    }
}
