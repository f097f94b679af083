/** For tests of an application's own locked code. */
@NullMarked
package redislock.spring.testing;

import org.jspecify.annotations.NullMarked;
