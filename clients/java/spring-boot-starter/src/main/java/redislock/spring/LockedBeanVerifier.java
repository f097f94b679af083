package redislock.spring;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;
import org.springframework.aop.framework.Advised;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.core.PriorityOrdered;

/** Stops the start-up if a {@link Locked} method would run without its lock. */
final class LockedBeanVerifier implements BeanPostProcessor, SmartInitializingSingleton, PriorityOrdered {
    private final ConfigurableListableBeanFactory beans;
    private final LockedMethods methods;
    // Only beans that the context has made: a test's mock has the annotations too, and needs no proxy.
    private final Map<String, LockedMethod> created = new ConcurrentHashMap<>();

    LockedBeanVerifier(ConfigurableListableBeanFactory beans) {
        this.beans = beans;
        methods = new LockedMethods(beans);
    }

    @Override
    public int getOrder() {
        return LOWEST_PRECEDENCE;
    }

    @Override
    public Object postProcessBeforeInitialization(Object bean, String name) {
        List<LockedMethod> locked = methods.in(bean.getClass());
        if (!locked.isEmpty() && beans.containsBeanDefinition(name)) {
            created.put(name, locked.get(0));
        }
        return bean;
    }

    @Override
    public void afterSingletonsInstantiated() {
        // Lazy and scoped beans do not exist yet, but their classes can be checked.
        for (String name : beans.getBeanDefinitionNames()) {
            Class<?> type = beans.getBeanDefinition(name).isAbstract() ? null : beans.getType(name, false);
            if (type != null) {
                methods.in(type);
            }
        }
        created.forEach((name, method) -> {
            if (beans.containsSingleton(name) && !takesLocks(beans.getSingleton(name))) {
                throw new IllegalStateException(
                        ("@Locked cannot work on %s: the bean '%s' has no proxy. It is an aspect,"
                                        + " or was made too early, as the dependencies of a BeanPostProcessor are")
                                .formatted(method.name(), name));
            }
        });
    }

    private static boolean takesLocks(@Nullable Object bean) {
        return bean instanceof Advised proxy
                && (Arrays.stream(proxy.getAdvisors()).anyMatch(LockedAdvisor.class::isInstance)
                        || takesLocks(AopProxyUtils.getSingletonTarget(proxy)));
    }
}
