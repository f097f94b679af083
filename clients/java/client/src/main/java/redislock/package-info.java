/** Distributed locks on the Redis lock module. Start at {@link redislock.RedisLocks}. */
@NullMarked
package redislock;

import org.jspecify.annotations.NullMarked;
