/** For applications that have {@code spring-integration-core}. */
@NullMarked
package redislock.spring.integration;

import org.jspecify.annotations.NullMarked;
