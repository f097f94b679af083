package redislock.spring;

import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.composite.CompositeMeterRegistry;
import java.util.List;
import java.util.concurrent.Executor;
import org.springframework.aop.config.AopConfigUtils;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.beans.factory.support.BeanDefinitionRegistry;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.ImportBeanDefinitionRegistrar;
import org.springframework.context.annotation.ImportRuntimeHints;
import org.springframework.context.annotation.Role;
import org.springframework.core.env.Environment;
import org.springframework.core.type.AnnotationMetadata;
import redislock.LockObserver;
import redislock.RedisLocks;

/** Makes a {@link RedisLocks} from the application's Redis settings, and turns {@link Locked} on. */
@AutoConfiguration
@EnableConfigurationProperties(RedisLockProperties.class)
@ImportRuntimeHints(NativeHints.class)
@Import({
    RedisLockAutoConfiguration.ProxyRegistrar.class,
    HealthConfiguration.Boot3.class,
    HealthConfiguration.Boot4.class
})
public final class RedisLockAutoConfiguration {
    RedisLockAutoConfiguration() {}

    @Bean
    @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
    static LockedAdvisor redisLockAdvisor(ConfigurableListableBeanFactory beans) {
        return new LockedAdvisor(beans);
    }

    @Bean
    @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
    static LockedBeanVerifier redisLockBeanVerifier(ConfigurableListableBeanFactory beans) {
        return new LockedBeanVerifier(beans);
    }

    @Bean
    @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
    static CommitGuard redisLockCommitGuard() {
        return new CommitGuard();
    }

    /** Spring destroys a bean's dependents first. So the jobs that an executor waits for can still take locks. */
    @Bean
    @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
    static SmartInitializingSingleton redisLockShutdownOrder(ConfigurableListableBeanFactory beans) {
        return () -> {
            for (String locks : beans.getBeanNamesForType(RedisLocks.class, false, false)) {
                for (String executor : beans.getBeanNamesForType(Executor.class, false, false)) {
                    beans.registerDependentBean(locks, executor);
                }
            }
        };
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnMissingBean(RedisLocks.class)
    static class Locks {
        @Bean
        RedisLocks redisLocks(LockClient client) {
            return client.locks();
        }

        @Bean
        LockClient redisLockClient(
                ConfigurableListableBeanFactory beans,
                Environment environment,
                RedisLockProperties settings,
                ObjectProvider<LockObserver> observers) {
            RedisLocks.Builder builder = RedisLocks.builder()
                    .lease(settings.lease())
                    .commandTimeout(settings.commandTimeout())
                    .replicas(settings.replicas())
                    .keyPrefix(settings.keyPrefix());
            if (settings.label() != null) {
                builder = builder.label(settings.label());
            }
            List<LockObserver> all = observers.orderedStream().toList();
            if (!all.isEmpty()) {
                builder = builder.observer(new LockObservers(all));
            }
            return new LockClient(Endpoint.find(beans, environment), settings.commandTimeout(), builder);
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(MeterRegistry.class)
    static class Metrics {
        @Bean
        LockObserver redisLockMetrics(ObjectProvider<MeterRegistry> registries) {
            // An empty composite records nothing.
            return new LockMetrics(registries.getIfUnique(CompositeMeterRegistry::new));
        }
    }

    /** Without it, {@code spring.aop.auto=false} would leave the methods unlocked. */
    static class ProxyRegistrar implements ImportBeanDefinitionRegistrar {
        @Override
        public void registerBeanDefinitions(AnnotationMetadata metadata, BeanDefinitionRegistry registry) {
            AopConfigUtils.registerAutoProxyCreatorIfNecessary(registry);
        }
    }
}
