/** The third layer: resends a command until it has an answer, which may come through the mailbox. Not for use outside the library. */
@NullMarked
package redislock.internal.call;

import org.jspecify.annotations.NullMarked;
