/** The first layer: the clock, timers and threads. Not for use outside the library. */
@NullMarked
package redislock.internal.loop;

import org.jspecify.annotations.NullMarked;
