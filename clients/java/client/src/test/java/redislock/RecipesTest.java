package redislock;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.FutureTask;
import java.util.regex.Pattern;
import javax.tools.ToolProvider;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Compiles and runs the Java in the README and docs/recipes.md. Each snippet is named after the work that it calls. */
class RecipesTest extends WithServer {
    private static final List<String> JOBS =
            List.of("sell", "createOrder", "runJob", "leadOneStep", "transfer", "exportReport");
    private static final String PROGRAM = """
            import io.lettuce.core.*;
            import java.time.*;
            import java.util.*;
            import java.util.concurrent.*;
            import java.util.concurrent.locks.*;
            import redislock.*;

            public record %1$s(RedisLocks locks, Runnable work) implements Callable<Void> {
                static final String user = "7", from = "b", to = "a";
                void %1$s(Object... arguments) { work.run(); }
                public Void call() throws Exception { %2$s return null; }
            }
            """;

    @TempDir
    static Path directory;

    private final List<Object> seen = new CopyOnWriteArrayList<>();

    @BeforeAll
    static void compileEverySnippet() throws IOException {
        String pages =
                Files.readString(Path.of("../../../README.md")) + Files.readString(Path.of("../../../docs/recipes.md"));
        List<String> snippets = Pattern.compile("```java\n(.*?)```", Pattern.DOTALL)
                .matcher(pages.replace("redis://127.0.0.1:6400", server.uri()))
                .results()
                .map(match -> match.group(1))
                .toList();
        assertThat(snippets).hasSameSizeAs(JOBS);
        String[] files = new String[JOBS.size()];
        for (int i = 0; i < files.length; i++) {
            String source = PROGRAM.formatted(JOBS.get(i), snippets.get(i));
            files[i] = Files.writeString(directory.resolve(JOBS.get(i) + ".java"), source)
                    .toString();
        }
        assertThat(ToolProvider.getSystemJavaCompiler().run(null, null, null, files))
                .isZero();
    }

    @ParameterizedTest
    @CsvSource({"sell, stock:42, 1", "transfer, account:a, 2", "exportReport, exports, 1"})
    void waitsItsTurnAndWorksUnderItsLocks(String job, String firstKey, long lockCount) throws Exception {
        takeAsRival(firstKey);
        FutureTask<Void> done = new FutureTask<>(() -> run(job, () -> seen.add(server.call("DBSIZE"))));
        inThread(done);
        awaitWaiters(firstKey, 1);
        assertThat(seen).isEmpty();
        server.call("LOCK.RELEASE", firstKey, "rival");
        done.get();
        assertThat(seen).containsExactly(lockCount);
        assertThat(server.call("DBSIZE")).isEqualTo(0L);
    }

    @Test
    void aSecondClickIsTurnedAway() throws Exception {
        run("createOrder", () -> seen.add(server.lockInfo("order:user:7", "mode")));
        takeAsRival("order:user:7");
        assertThatThrownBy(() -> run("createOrder", () -> seen.add("again"))).hasMessage("an order is in progress");
        assertThat(seen).containsExactly("exclusive");
    }

    @Test
    void aJobRunsOnceAndACrashWouldNotReopenIt() throws Exception {
        run("runJob", () -> seen.add(server.call("PTTL", "job")));
        run("runJob", () -> seen.add("again"));
        assertThat(seen).hasSize(1);
        assertThat((Long) seen.get(0)).isBetween(30_001L, 50_000L);
    }

    @Test
    void aDeposedLeaderStops() {
        assertThatThrownBy(() -> run("leadOneStep", () -> server.call("DEL", "leader")))
                .isInstanceOf(LockLostException.class);
    }

    @Test
    void threeExportsRunAtOnceAndTheFourthWaits() throws Exception {
        server.call("LOCK.ACQUIRE", "exports", "rival", "600000", "PERMITS", "2", "OF", "3");
        server.call("LOCK.ACQUIRE", "exports", "third", "600000", "PERMITS", "1", "OF", "3");
        FutureTask<Void> done = new FutureTask<>(
                () -> run("exportReport", () -> seen.add(server.lockInfo("exports", "permits_in_use"))));
        inThread(done);
        awaitWaiters("exports", 1);
        server.call("LOCK.RELEASE", "exports", "third");
        done.get();
        assertThat(seen).containsExactly(3L);
    }

    private Void run(String job, Runnable work) throws Exception {
        try (URLClassLoader loader =
                new URLClassLoader(new URL[] {directory.toUri().toURL()})) {
            Object snippet = loader.loadClass(job).getConstructors()[0].newInstance(locks, work);
            ((Callable<?>) snippet).call();
            return null;
        }
    }
}
