/** For applications that have {@code shedlock-core}. */
@NullMarked
package redislock.spring.shedlock;

import org.jspecify.annotations.NullMarked;
