/** The Spring Boot starter: a {@link redislock.RedisLocks} bean, and {@link redislock.spring.Locked}. */
@NullMarked
package redislock.spring;

import org.jspecify.annotations.NullMarked;
