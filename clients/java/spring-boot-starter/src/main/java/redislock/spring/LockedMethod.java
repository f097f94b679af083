package redislock.spring;

import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.Proxy;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.SortedSet;
import java.util.TreeSet;
import java.util.concurrent.Future;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.beans.factory.InitializingBean;
import org.springframework.beans.factory.config.ConfigurableBeanFactory;
import org.springframework.boot.convert.DurationStyle;
import org.springframework.context.expression.BeanFactoryResolver;
import org.springframework.core.KotlinDetector;
import org.springframework.core.ResolvableType;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.core.annotation.MergedAnnotation;
import org.springframework.core.annotation.MergedAnnotations;
import org.springframework.scheduling.annotation.Async;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import redislock.LockRequest;
import redislock.RedisLocks;

/** A {@link Locked} method of one class, parsed and checked. */
final class LockedMethod {
    private static final String TOO_EARLY = "the lock would be released before the work of its %s is done";
    private static final int MAX_WRAPPERS = 4;
    private static final Set<String> WRAPPERS = Set.of(
            "java.util.Optional", "org.springframework.http.HttpEntity", "org.springframework.http.ResponseEntity");

    private final String name;
    private final Locked annotation;
    private final Class<?> result;
    private final List<KeyExpression> keys;
    private final @Nullable Duration waitTime;
    private final @Nullable Duration lease;

    /** Returns null if the method is not annotated, and throws if its annotation cannot work. */
    static @Nullable LockedMethod of(Method method, Class<?> type, ConfigurableBeanFactory beans) {
        MergedAnnotation<Locked> found = MergedAnnotations.from(method, MergedAnnotations.SearchStrategy.TYPE_HIERARCHY)
                .get(Locked.class);
        if (!found.isPresent()) {
            return null;
        }
        // It may be an interface's method, whose parameters have other names.
        Method annotated = found.getSource() instanceof Method source ? source : method;
        boolean generated = Proxy.isProxyClass(type) || ClassUtils.isLambdaClass(type);
        String name = ClassUtils.getQualifiedMethodName(annotated, generated ? null : type);
        try {
            if (!generated) {
                checkInterceptable(method, type);
            }
            checkResult(method, type);
            return new LockedMethod(name, method, annotated, found.synthesize(), beans);
        } catch (IllegalArgumentException e) {
            throw new IllegalStateException("@Locked cannot work on %s: %s".formatted(name, e.getMessage()), e);
        }
    }

    private LockedMethod(
            String name, Method method, Method annotated, Locked annotation, ConfigurableBeanFactory beans) {
        this.name = name;
        this.annotation = annotation;
        Assert.notEmpty(annotation.value(), "it has no key");
        keys = Arrays.stream(annotation.value())
                .map(key -> new KeyExpression(resolve(key, beans), annotated, new BeanFactoryResolver(beans)))
                .toList();
        waitTime = duration("waitTime", resolve(annotation.waitTime(), beans));
        lease = duration("lease", resolve(annotation.lease(), beans));
        Assert.isTrue(waitTime == null || !waitTime.isNegative(), "waitTime is negative");
        Assert.isTrue(lease == null || lease.toMillis() > 0, "lease must be at least 1ms");
        Assert.isTrue(annotation.passLocally() >= 0, "passLocally is negative");
        Assert.isTrue(
                annotation.passLocally() == 0 || (!isShared() && keys.size() == 1),
                "passLocally needs one key and the exclusive mode");
        result = method.getReturnType();
        Assert.isTrue(
                annotation.onBusy() != Locked.OnBusy.SKIP
                        || result == Optional.class
                        || result == void.class
                        || isReactive(),
                "with onBusy = SKIP it must return void or an Optional, a Mono or a Flux");
    }

    private static void checkInterceptable(Method method, Class<?> type) {
        int modifiers = method.getModifiers();
        int closed = modifiers & (Modifier.PRIVATE | Modifier.STATIC | Modifier.FINAL);
        Assert.isTrue(closed == 0, () -> "a proxy cannot intercept a " + Modifier.toString(closed) + " method");
        Assert.isTrue(!Modifier.isFinal(type.getModifiers()), "a proxy cannot extend a final class");
        Assert.isTrue(
                Modifier.isPublic(modifiers)
                        || Modifier.isProtected(modifiers)
                        || method.getDeclaringClass().getPackageName().equals(type.getPackageName()),
                "a proxy cannot intercept a package-private method of another package");
        for (String callback : List.of("PostConstruct", "PreDestroy")) {
            Assert.isTrue(
                    !MergedAnnotations.from(method).isPresent("jakarta.annotation." + callback),
                    () -> "Spring does not call a @" + callback + " method through the proxy");
        }
        for (Class<?> callback : List.of(InitializingBean.class, DisposableBean.class)) {
            Assert.isTrue(
                    !callback.isAssignableFrom(type) || !ClassUtils.hasMethod(callback, method),
                    () -> "Spring does not call the method of " + callback.getSimpleName() + " through the proxy");
        }
    }

    private static void checkResult(Method method, Class<?> type) {
        Assert.isTrue(!KotlinDetector.isSuspendingFunction(method), TOO_EARLY.formatted("coroutine"));
        ResolvableType declared = ResolvableType.forMethodReturnType(method, type);
        // A type variable can be its own bound's argument.
        for (int level = 0;
                level < MAX_WRAPPERS && WRAPPERS.contains(declared.toClass().getName());
                level++) {
            declared = declared.getGeneric();
        }
        Class<?> result = declared.toClass();
        // @Async is outside every other advice, so the lock is taken on the thread that does the work.
        boolean async = Future.class.isAssignableFrom(result)
                && (AnnotatedElementUtils.hasAnnotation(method, Async.class)
                        || AnnotatedElementUtils.hasAnnotation(type, Async.class));
        Assert.isTrue(
                async || isReactive(method.getReturnType()) || !DeferredWork.is(result),
                () -> TOO_EARLY.formatted(result.getSimpleName()));
    }

    private static boolean isReactive(Class<?> result) {
        return result == Mono.class || result == Flux.class;
    }

    private static String resolve(String text, ConfigurableBeanFactory beans) {
        String resolved = String.valueOf(beans.resolveEmbeddedValue(text));
        Assert.isTrue(!resolved.contains("${"), () -> "no property has a value for " + resolved);
        return resolved;
    }

    private static @Nullable Duration duration(String attribute, String text) {
        String trimmed = text.strip();
        if (trimmed.isEmpty()) {
            return null;
        }
        // Spring Boot would read "30" as milliseconds.
        Assert.isTrue(
                !trimmed.matches("\\+?0*[1-9]\\d*"),
                () -> "%s needs a unit, as in \"%ss\"".formatted(attribute, trimmed));
        return DurationStyle.detectAndParse(trimmed);
    }

    List<String> keys(@Nullable Object[] arguments) {
        SortedSet<String> all = new TreeSet<>();
        for (KeyExpression key : keys) {
            try {
                all.addAll(key.evaluate(arguments));
            } catch (RuntimeException e) {
                throw new IllegalArgumentException(
                        "@Locked %s has no key from \"%s\": %s".formatted(name, key, e.getMessage()), e);
            }
        }
        Assert.notEmpty(all, () -> "@Locked %s has no key: %s gave an empty collection".formatted(name, keys));
        return List.copyOf(all);
    }

    /** Catches what the declared type could not tell, as with {@code Object} or a type variable. */
    void checkFinished(@Nullable Object result) {
        if (result instanceof Optional<?> optional) {
            checkFinished(optional.orElse(null));
        } else if (result != null
                && (result instanceof Future<?> future ? !future.isDone() : DeferredWork.is(result.getClass()))) {
            throw new IllegalStateException("@Locked cannot work on %s: %s"
                    .formatted(name, TOO_EARLY.formatted(result.getClass().getSimpleName())));
        }
    }

    /** Returns what the caller gets in place of the method's result, or throws. */
    @Nullable
    Object answerBusy(List<String> busyKeys, Duration waited) {
        if (annotation.onBusy() == Locked.OnBusy.FAIL) {
            throw new LockBusyException(name, busyKeys, waited);
        }
        return result == Optional.class ? Optional.empty() : null;
    }

    String name() {
        return name;
    }

    Optional<Duration> waitTime() {
        return Optional.ofNullable(waitTime);
    }

    LockRequest request(RedisLocks locks, List<String> forKeys) {
        LockRequest request = locks.request(forKeys).passLocally(annotation.passLocally());
        if (isShared()) {
            request = request.shared();
        }
        return lease == null ? request : request.lease(lease);
    }

    boolean isReactive() {
        return isReactive(result);
    }

    boolean returnsMono() {
        return result == Mono.class;
    }

    private boolean isShared() {
        return annotation.mode() == Locked.Mode.SHARED;
    }

    boolean allowsStaleSnapshot() {
        return annotation.allowStaleSnapshot();
    }
}
