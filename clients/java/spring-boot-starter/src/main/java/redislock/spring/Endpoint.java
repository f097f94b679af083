package redislock.spring;

import java.util.List;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.core.env.Environment;
import org.springframework.data.redis.connection.RedisConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.util.Assert;

/** Where the application's Redis is, and how to connect to it. */
record Endpoint(RedisConfiguration servers, LettuceClientConfiguration client) {
    static final String FACTORY_FIELD = "configuration";

    /** From the application's Lettuce factory, or else from Spring Boot's connection details. */
    static Endpoint find(ConfigurableListableBeanFactory beans, Environment environment) {
        var factories = beans.getBeanProvider(RedisConnectionFactory.class);
        if (factories.getIfUnique() instanceof LettuceConnectionFactory primary) {
            return of(primary);
        }
        List<LettuceConnectionFactory> lettuce = factories.stream()
                .filter(LettuceConnectionFactory.class::isInstance)
                .map(LettuceConnectionFactory.class::cast)
                .toList();
        Assert.state(
                lettuce.size() <= 1,
                "Locks cannot choose among several LettuceConnectionFactory beans: make one @Primary, or declare a RedisLocks bean");
        return lettuce.stream()
                .findFirst()
                .map(Endpoint::of)
                .or(() -> BootDetails.find(beans, environment))
                .orElseThrow(() -> new IllegalStateException("Locks do not know where Redis is: set its address under"
                        + " spring.data.redis, or declare a LettuceConnectionFactory or a RedisLocks bean"));
    }

    /** The factory has no getter for a static list of replicas, and its others then say localhost. */
    private static Endpoint of(LettuceConnectionFactory factory) {
        Object servers = new DirectFieldAccessor(factory).getPropertyValue(FACTORY_FIELD);
        return new Endpoint(
                servers == null ? factory.getStandaloneConfiguration() : (RedisConfiguration) servers,
                factory.getClientConfiguration());
    }
}
