package redislock.spring.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.locks.Lock;
import java.util.regex.Pattern;
import javax.tools.ToolProvider;
import net.javacrumbs.shedlock.spring.annotation.EnableSchedulerLock;
import net.javacrumbs.shedlock.spring.annotation.SchedulerLock;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.core.ResolvableType;
import org.springframework.core.io.DefaultResourceLoader;
import org.springframework.expression.spel.standard.SpelExpressionParser;
import org.springframework.integration.redis.util.RedisLockRegistry;
import org.springframework.integration.support.locks.LockRegistry;
import org.springframework.jdbc.core.JdbcTemplate;
import redislock.Hold;
import redislock.RedisLocks;
import redislock.spring.LockBusyException;
import redislock.testing.TestServer;

/** Compiles the snippets of docs/spring.md into one application, and runs each. */
class ManualTest {
    static final String IMPORTS = """
            package manual;
            import java.util.*;
            import net.javacrumbs.shedlock.core.*;
            import org.springframework.context.annotation.*;
            import org.springframework.integration.support.locks.LockRegistry;
            import org.springframework.jdbc.core.simple.*;
            import org.springframework.stereotype.*;
            import org.springframework.transaction.annotation.*;
            import redislock.*;
            import redislock.spring.*;
            import redislock.spring.integration.*;
            import redislock.spring.shedlock.*;
            """;

    @EnableSchedulerLock(defaultLockAtMostFor = "10m")
    static class Jobs {
        @SchedulerLock(name = "report", lockAtLeastFor = "5m")
        public void report(Runnable work) {
            work.run();
        }
    }

    @AutoClose
    static TestServer redis;

    @AutoClose
    static ConfigurableApplicationContext app;

    static JdbcTemplate sql;

    static List<String> blocks(String page, String language) throws Exception {
        return Pattern.compile("(?s)```" + language + "\n(.*?)```")
                .matcher(Files.readString(Path.of("../../../docs", page)))
                .results()
                .map(block -> block.group(1))
                .toList();
    }

    @BeforeAll
    static void start(@TempDir Path directory) throws Exception {
        List<String> javac = new ArrayList<>(List.of("-parameters", "-proc:none", "-d", directory.toString()));
        List<String> names = new ArrayList<>();
        for (String snippet : blocks("spring.md", "java")) {
            String name = Pattern.compile("class (\\w+)")
                    .matcher(snippet)
                    .results()
                    .findFirst()
                    .orElseThrow()
                    .group(1);
            names.add(name);
            javac.add(Files.writeString(directory.resolve(name + ".java"), IMPORTS + snippet)
                    .toString());
        }
        assertThat(names)
                .as("Each needs a test here")
                .containsExactly("Orders", "Accounts", "Ledger", "Registries", "Schedules");
        // As users inject the old registry, which has a type argument from Spring Integration 7 on.
        String type = ResolvableType.forClass(RedisLockRegistry.class)
                .as(LockRegistry.class)
                .toString();
        names.add("Client");
        javac.add(Files.writeString(
                        directory.resolve("Client.java"), IMPORTS + "public record Client(" + type + " registry) {}")
                .toString());
        assertThat(ToolProvider.getSystemJavaCompiler().run(null, null, null, javac.toArray(String[]::new)))
                .isZero();

        ClassLoader loader = new URLClassLoader(new URL[] {directory.toUri().toURL()});
        List<Class<?>> beans = new ArrayList<>(List.of(Jobs.class));
        for (String name : names) {
            beans.add(loader.loadClass("manual." + name));
        }
        redis = TestServer.start();
        app = Apps.on(redis, beans.toArray(Class<?>[]::new))
                .resourceLoader(new DefaultResourceLoader(loader))
                .properties(String.join("", blocks("spring.md", "properties"))
                        .lines()
                        .toArray(String[]::new))
                .properties("spring.data.redis.port=" + redis.port())
                .run();
        sql = app.getBean(JdbcTemplate.class);
        sql.execute("""
                CREATE TABLE orders (user_id BIGINT);
                CREATE TABLE accounts (id BIGINT, balance BIGINT, fence BIGINT);
                INSERT INTO accounts VALUES (1, 100, 0), (2, 0, 0), (3, 0, 0), (4, 0, 0)""");
    }

    static Object call(String bean, String call) {
        return new SpelExpressionParser().parseExpression(call).getValue(app.getBean(bean));
    }

    @Test
    void theDependencyIsTheStarter() throws Exception {
        String pom = Files.readString(Path.of("../spring-boot-starter/pom.xml"));
        assertThat(blocks("spring.md", "xml").get(0).lines().map(String::strip))
                .allSatisfy(line -> assertThat(pom).contains(line));
    }

    @Test
    void aUserGetsOneOrder() {
        assertThat(call("orders", "place(7)")).isEqualTo(true);
        assertThat(call("orders", "place(7)")).isEqualTo(false);
    }

    @Test
    void aTransferNeedsBothAccounts() throws Exception {
        call("accounts", "transfer(1, 2, 30)");
        assertThat(call("accounts", "balance(2)").toString()).isEqualTo("Optional[30]");
        try (Hold other = app.getBean(RedisLocks.class).request("account:2").acquire()) {
            assertThatThrownBy(() -> call("accounts", "transfer(1, 2, 30)")).isInstanceOf(LockBusyException.class);
            assertThat(call("accounts", "balance(2)").toString()).isEqualTo("Optional.empty");
        }
    }

    @Test
    void theFenceRefusesAnOlderHolder() {
        assertThat(call("ledger", "setBalance(3, 5)")).isEqualTo(true);
        sql.update("UPDATE accounts SET fence = ? WHERE id = 3", Long.MAX_VALUE);
        assertThat(call("ledger", "setBalance(3, 6)")).isEqualTo(false);
    }

    @Test
    void theRegistryHasTheOldKeys() {
        Lock lock = ((LockRegistry) call("client", "registry()")).obtain("k");
        lock.lock();
        try {
            assertThat(redis.lockInfo("shop:k", "mode")).isEqualTo("exclusive");
        } finally {
            lock.unlock();
        }
    }

    @Test
    void aScheduledJobRunsOnce() {
        List<Object> runs = new ArrayList<>();
        for (int i = 0; i < 2; i++) {
            app.getBean(Jobs.class).report(() -> runs.add(redis.lockInfo("job-lock:production:report", "mode")));
        }
        assertThat(runs).containsExactly("exclusive");
    }
}
