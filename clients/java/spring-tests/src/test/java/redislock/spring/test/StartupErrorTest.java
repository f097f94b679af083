package redislock.spring.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.params.provider.Arguments.arguments;

import io.lettuce.core.RedisClient;
import jakarta.annotation.PostConstruct;
import java.io.File;
import java.net.URL;
import java.net.URLClassLoader;
import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;
import org.reactivestreams.Publisher;
import org.springframework.aot.hint.RuntimeHints;
import org.springframework.beans.BeanUtils;
import org.springframework.beans.factory.InitializingBean;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.test.context.FilteredClassLoader;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.context.ApplicationContextInitializer;
import org.springframework.context.annotation.ImportRuntimeHints;
import org.springframework.context.support.GenericApplicationContext;
import org.springframework.core.Ordered;
import org.springframework.core.io.support.SpringFactoriesLoader;
import reactor.core.publisher.Mono;
import redislock.RedisLocks;
import redislock.spring.Locked;
import redislock.spring.RedisLockAutoConfiguration;
import redislock.spring.testing.InMemoryLocks;
import redislock.testing.TestServer;

@SuppressWarnings({"unused", "EffectivelyPrivate"})
class StartupErrorTest {
    static class Private {
        @Locked("'k'")
        private void work() {}
    }

    static class InheritsPrivate extends Private {}

    static class Final {
        @Locked("'k'")
        public final void work() {}
    }

    static class Static {
        @Locked("'k'")
        public static void work() {}
    }

    static final class FinalClass {
        @Locked("'k'")
        public void work() {}
    }

    static class Callback {
        @Locked("'k'")
        @PostConstruct
        public void work() {}
    }

    static class Initializing implements InitializingBean {
        @Locked("'k'")
        @Override
        public void afterPropertiesSet() {}
    }

    static class ReturnsFuture {
        @Locked("'k'")
        public CompletableFuture<String> work() {
            return new CompletableFuture<>();
        }
    }

    static class ReturnsPublisher {
        @Locked("'k'")
        public Publisher<String> work() {
            return Mono.empty();
        }
    }

    static class PassesAReadLock {
        @Locked(value = "'k'", mode = Locked.Mode.SHARED, passLocally = 4)
        public void work() {}
    }

    static class ReturnsOptionalStream {
        @Locked(value = "'k'", onBusy = Locked.OnBusy.SKIP)
        public Optional<Stream<String>> work() {
            return Optional.empty();
        }
    }

    static class ReturnsStream {
        @Locked("'k'")
        public Stream<String> work() {
            return Stream.of();
        }
    }

    static class Generic<T> {
        @Locked("'k'")
        public T work() {
            return null;
        }
    }

    static class ReturnsCallable extends Generic<Callable<String>> {}

    static class Misspelt {
        @Locked("'order:' + #usrId")
        public void work(long userId) {}
    }

    static class Unquoted {
        @Locked("daily-report")
        public void work() {}
    }

    static class NotSpel {
        @Locked("order:42")
        public void work() {}
    }

    static class NoKey {
        @Locked({})
        public void work() {}
    }

    static class NoProperty {
        @Locked("'${missing}'")
        public void work() {}
    }

    static class NoUnit {
        @Locked(value = "'k'", lease = "30")
        public void work() {}
    }

    static class NoLease {
        @Locked(value = "'k'", lease = "0s")
        public void work() {}
    }

    static class NegativeWait {
        @Locked(value = "'k'", waitTime = "-1s")
        public void work() {}
    }

    static class NoDuration {
        @Locked(value = "'k'", waitTime = "soon")
        public void work() {}
    }

    static class NothingToReturn {
        @Locked(value = "'k'", onBusy = Locked.OnBusy.SKIP)
        public int work() {
            return 1;
        }
    }

    static class Sound {
        @Locked("'k'")
        public Object work() {
            return redis.lockInfo("k", "mode");
        }
    }

    record EarlyUser(Sound dependency) implements BeanPostProcessor, Ordered {
        @Override
        public int getOrder() {
            return 0;
        }
    }

    @AutoClose
    static TestServer redis;

    @AutoClose
    static RedisClient client;

    @AutoClose
    static RedisLocks locks;

    static final ApplicationContextRunner bare =
            new ApplicationContextRunner().withConfiguration(AutoConfigurations.of(RedisLockAutoConfiguration.class));
    static final ApplicationContextRunner runner =
            bare.withInitializer(context -> context.getBeanFactory().registerSingleton("ownLocks", locks));

    @BeforeAll
    static void start() {
        redis = TestServer.start();
        client = RedisClient.create(redis.uri());
        locks = RedisLocks.builder().commandTimeout(Duration.ofSeconds(20)).build(client);
    }

    static Stream<Arguments> mistakes() {
        return Stream.of(
                arguments(Private.class, "private method"),
                arguments(InheritsPrivate.class, "private method"),
                arguments(Final.class, "final method"),
                arguments(Static.class, "static method"),
                arguments(FinalClass.class, "final class"),
                arguments(Callback.class, "@PostConstruct"),
                arguments(ReturnsFuture.class, "released before"),
                arguments(ReturnsPublisher.class, "released before"),
                arguments(PassesAReadLock.class, "passLocally"),
                arguments(ReturnsOptionalStream.class, "released before"),
                arguments(ReturnsStream.class, "released before"),
                arguments(ReturnsCallable.class, "released before"),
                arguments(Misspelt.class, "#usrId is not one of its arguments"),
                arguments(Unquoted.class, "single quotes"),
                arguments(NotSpel.class, "single quotes"),
                arguments(NoKey.class, "no key"),
                arguments(NoProperty.class, "missing"),
                arguments(NoUnit.class, "needs a unit"),
                arguments(NoLease.class, "at least 1ms"),
                arguments(NegativeWait.class, "negative"),
                arguments(NoDuration.class, "soon"),
                arguments(NothingToReturn.class, "void or an Optional"));
    }

    static void assertFails(ApplicationContextRunner app, String... words) {
        app.run(context -> assertThat(context).getFailure().hasMessageContainingAll(words));
    }

    @ParameterizedTest
    @MethodSource("mistakes")
    void anAnnotationThatCannotWorkStopsTheStart(Class<?> bean, String cause) {
        assertFails(runner.withBean(bean), bean.getSimpleName() + ".work", cause);
    }

    @Test
    void soDoesOneOnAnInitializer() {
        assertFails(runner.withBean(Initializing.class), "Initializing.afterPropertiesSet", "through the proxy");
    }

    @Test
    void evenOnALazyBean() {
        assertFails(runner.withBean(Final.class, Final::new, bean -> bean.setLazyInit(true)), "Final.work");
    }

    @Test
    void soDoesABeanThatIsMadeTooEarlyForItsProxy() {
        assertFails(runner.withBean(Sound.class).withBean(EarlyUser.class), "Sound.work", "no proxy");
    }

    @Test
    void soDoesALackOfAnAddress() {
        assertFails(bare, "LettuceConnectionFactory", "RedisLocks bean");
    }

    @Test
    void theApplicationsOwnRedisLocksIsUsedWithNoOtherAutoConfiguration() {
        runner.withBean(Sound.class).run(context -> {
            assertThat(context).hasSingleBean(RedisLocks.class);
            assertThat(context.getBean(Sound.class).work()).isEqualTo("exclusive");
        });
    }

    @Test
    void aTestsStandInNeedsNoProxy() {
        runner.withInitializer(context -> context.getBeanFactory().registerSingleton("mock", new Sound()))
                .run(context -> assertThat(context).hasNotFailed());
    }

    @Test
    @SuppressWarnings("unchecked")
    void aSpringBootThatIsTooOldIsNamed() throws Exception {
        URL[] path = {
            new File("../spring-boot-starter/target/refused.jar").toURI().toURL(),
            Locked.class.getProtectionDomain().getCodeSource().getLocation()
        };
        ClassLoader others =
                new FilteredClassLoader(name -> name.endsWith("SpringBootVersion") || name.startsWith("redislock."));
        try (URLClassLoader loader = new URLClassLoader(path, others)) {
            var check =
                    SpringFactoriesLoader.forDefaultResourceLocation(loader)
                            .load(ApplicationContextInitializer.class)
                            .stream()
                            .filter(initializer ->
                                    initializer.getClass().getName().startsWith("redislock."))
                            .findAny()
                            .orElseThrow();
            assertThatThrownBy(() -> check.initialize(new GenericApplicationContext()))
                    .hasMessage("The lock starter needs Spring Boot 3.5 or later, but this is 2.7.18");
        }
    }

    @Test
    void aNativeImageIsToldOfTheStartersReflection() {
        RuntimeHints hints = new RuntimeHints();
        for (var registrar : RedisLockAutoConfiguration.class
                .getAnnotation(ImportRuntimeHints.class)
                .value()) {
            BeanUtils.instantiateClass(registrar).registerHints(hints, null);
        }
        assertThat(hints.reflection().typeHints().map(hint -> hint.getType().getSimpleName()))
                .containsExactlyInAnyOrder("LettuceConnectionFactory", "SpelNodeImpl");
    }

    @InMemoryLocks
    static class MisplacedAnnotation {}

    @Test
    void locksInMemoryCannotBeTurnedOnByTheApplication() {
        assertFails(bare.withUserConfiguration(MisplacedAnnotation.class), "where Redis is");
    }
}
