package redislock.spring;

import java.time.Duration;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.util.Assert;

/**
 * The settings of locks. Those of the connection are the application's own.
 *
 * @param waitTime How long a Locked method waits for its lock, unless it says otherwise.
 * @param lease How long a lock outlives a process that dies. It is renewed every third of this.
 * @param commandTimeout How long to wait for the server's answer to one command.
 * @param replicas How many replicas must at least confirm each grant and renewal. With 0 the server decides.
 * @param keyPrefix What goes before the key of every lock.
 * @param label The start of each token, which LOCK.INFO shows.
 */
@ConfigurationProperties("redis-lock")
record RedisLockProperties(
        @DefaultValue("10s") Duration waitTime,
        @DefaultValue("30s") Duration lease,
        @DefaultValue("2s") Duration commandTimeout,
        @DefaultValue("0") int replicas,
        @DefaultValue("") String keyPrefix,
        @Nullable String label) {

    RedisLockProperties {
        Assert.isTrue(!waitTime.isNegative(), "redis-lock.wait-time is negative");
    }
}
