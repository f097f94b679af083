package redislock.spring;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;
import org.springframework.aop.support.AopUtils;
import org.springframework.aop.support.StaticMethodMatcherPointcut;
import org.springframework.beans.factory.config.ConfigurableBeanFactory;
import org.springframework.core.MethodClassKey;
import org.springframework.core.annotation.AnnotationUtils;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/** Finds the {@link Locked} methods, and remembers them. */
final class LockedMethods extends StaticMethodMatcherPointcut {
    private final ConfigurableBeanFactory beans;
    private final Map<MethodClassKey, LockedMethod> byMethod = new ConcurrentHashMap<>();
    private final Map<Class<?>, List<LockedMethod>> byClass = new ConcurrentHashMap<>();

    LockedMethods(ConfigurableBeanFactory beans) {
        this.beans = beans;
        setClassFilter(type -> !in(type).isEmpty());
    }

    @Override
    public boolean matches(Method method, Class<?> type) {
        return find(method, type).isPresent();
    }

    Optional<LockedMethod> find(Method method, Class<?> type) {
        return Optional.ofNullable(
                byMethod.computeIfAbsent(new MethodClassKey(method, type), key -> parse(method, type)));
    }

    private @Nullable LockedMethod parse(Method method, Class<?> type) {
        Class<?> userClass = ClassUtils.getUserClass(type);
        return LockedMethod.of(AopUtils.getMostSpecificMethod(method, userClass), userClass, beans);
    }

    /** Returns them all, private ones too, so that each gets checked. */
    List<LockedMethod> in(Class<?> type) {
        return byClass.computeIfAbsent(ClassUtils.getUserClass(type), userClass -> {
            List<LockedMethod> found = new ArrayList<>();
            if (AnnotationUtils.isCandidateClass(userClass, Locked.class)) {
                ReflectionUtils.doWithMethods(
                        userClass,
                        method -> find(method, userClass).ifPresent(found::add),
                        ReflectionUtils.USER_DECLARED_METHODS);
            }
            return List.copyOf(found);
        });
    }
}
