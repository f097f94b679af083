package redislock.spring.testing;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Inherited;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.springframework.boot.autoconfigure.ImportAutoConfiguration;
import redislock.spring.RedisLockAutoConfiguration;

/**
 * On a Spring test class: {@link redislock.spring.Locked} and the {@link redislock.RedisLocks} bean lock within this JVM, with
 * no server. Only Spring's test framework reads it, so on a class of the application it changes nothing.
 */
@Documented
@Inherited
@Target(ElementType.TYPE)
@Retention(RetentionPolicy.RUNTIME)
@ImportAutoConfiguration(RedisLockAutoConfiguration.class)
public @interface InMemoryLocks {}
