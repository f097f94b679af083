/** The second layer: all that knows Lettuce. It sends a command once. Not for use outside the library. */
@NullMarked
package redislock.internal.adapter;

import org.jspecify.annotations.NullMarked;
