package redislock.spring;

import java.util.Optional;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnExpression;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.health.contributor.Health;
import org.springframework.boot.health.contributor.HealthIndicator;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import redislock.LockException;
import redislock.RedisLocks;

/** The health indicator, twice: Spring Boot 4 moved its types. */
final class HealthConfiguration {
    private static final String BEAN = "redisLockHealthIndicator";
    private static final String ENABLED =
            "${management.health.redis-lock.enabled:${management.health.defaults.enabled:true}}";

    private HealthConfiguration() {}

    private static Optional<String> problem(RedisLocks locks) {
        try {
            locks.checkGrants();
            return Optional.empty();
        } catch (LockException e) {
            return Optional.of(String.valueOf(e.getMessage()));
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(HealthIndicator.class)
    @ConditionalOnExpression(ENABLED)
    @ConditionalOnMissingBean(name = BEAN)
    static class Boot4 {
        @Bean(BEAN)
        HealthIndicator indicator(RedisLocks locks) {
            return () -> problem(locks)
                    .map(text -> Health.down().withDetail("error", text))
                    .orElseGet(Health::up)
                    .build();
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(org.springframework.boot.actuate.health.HealthIndicator.class)
    @ConditionalOnExpression(ENABLED)
    @ConditionalOnMissingBean(name = BEAN)
    static class Boot3 {
        @Bean(BEAN)
        org.springframework.boot.actuate.health.HealthIndicator indicator(RedisLocks locks) {
            return () -> problem(locks)
                    .map(text -> org.springframework.boot.actuate.health.Health.down()
                            .withDetail("error", text))
                    .orElseGet(org.springframework.boot.actuate.health.Health::up)
                    .build();
        }
    }
}
