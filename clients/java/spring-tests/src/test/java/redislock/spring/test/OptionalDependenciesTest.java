package redislock.spring.test;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.File;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;
import org.springframework.util.ClassUtils;
import redislock.spring.Locked;
import redislock.testing.TestServer;

class OptionalDependenciesTest {
    private static final Pattern OPTIONAL = Pattern.compile(
            "actuator|health|micrometer-(core|metrics|jakarta)|boot-micrometer|jdbc|integration|shedlock|Hikari|hibernate|spring-orm|spring-test|jedis|^h2");

    public static class Bare implements Callable<Object> {
        static class Service {
            @Locked("'k'")
            public Object mode(TestServer redis) {
                return redis.lockInfo("k", "mode");
            }
        }

        @Override
        public Object call() {
            try (TestServer redis = TestServer.start();
                    var app = Apps.start(redis, Service.class)) {
                return app.getBean(Service.class).mode(redis);
            }
        }
    }

    @Test
    void theStarterWorksWithNoneOfThem() throws Exception {
        List<URL> required = new ArrayList<>();
        for (String entry : System.getProperty("java.class.path").split(File.pathSeparator, -1)) {
            if (!OPTIONAL.matcher(new File(entry).getName()).find()) {
                required.add(new File(entry).toURI().toURL());
            }
        }
        // Left open, for the shutdown hooks of the classes that it has loaded.
        ClassLoader loader = new URLClassLoader(required.toArray(URL[]::new), ClassLoader.getPlatformClassLoader());
        assertThat(ClassUtils.isPresent("io.micrometer.core.instrument.MeterRegistry", loader))
                .isFalse();
        FutureTask<?> run = new FutureTask<>((Callable<?>)
                loader.loadClass(Bare.class.getName()).getConstructor().newInstance());
        Thread thread = new Thread(run);
        thread.setContextClassLoader(loader);
        thread.start();
        assertThat(run.get()).isEqualTo("exclusive");
    }
}
