/** The fourth layer: takes, renews and releases holds. Not for use outside the library. */
@NullMarked
package redislock.internal.hold;

import org.jspecify.annotations.NullMarked;
