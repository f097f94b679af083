package redislock;

import static org.assertj.core.api.Assertions.assertThat;

import io.lettuce.core.RedisClient;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Pattern;
import javax.tools.ToolProvider;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import redislock.testing.TestServer;

/** Compiles and runs the Java of docs/java.md, each block in the scope that the first one sets up. */
class ManualTest extends WithServer {
    private static final String PROGRAM = """
            import io.lettuce.core.*;
            import java.time.*;
            import java.util.*;
            import java.util.concurrent.*;
            import reactor.core.publisher.Mono;
            import redislock.*;

            public class Manual {
                public static List<String> uris;
                public static int sales;
                static void sell(long fence) { if (fence > 0) sales++; }
                public static void run(RedisClient client) throws Exception { %s }
            }
            """;

    @Test
    void everySnippetRuns(@TempDir Path directory) throws Exception {
        List<String> blocks = Pattern.compile("```java\n(.*?)```", Pattern.DOTALL)
                .matcher(Files.readString(Path.of("../../../docs/java.md")))
                .results()
                .map(match -> match.group(1).replace("redis://127.0.0.1:6400", server.uri()))
                .toList();
        String body = blocks.get(0) + "{" + String.join("}{", blocks.subList(1, blocks.size())) + "} locks.close();";
        Path source = Files.writeString(directory.resolve("Manual.java"), PROGRAM.formatted(body));
        assertThat(ToolProvider.getSystemJavaCompiler().run(null, null, null, source.toString()))
                .isZero();
        try (TestServer second = TestServer.start();
                TestServer third = TestServer.start();
                URLClassLoader loader =
                        new URLClassLoader(new URL[] {directory.toUri().toURL()})) {
            Class<?> manual = loader.loadClass("Manual");
            manual.getField("uris").set(null, List.of(server.uri(), second.uri(), third.uri()));
            manual.getMethod("run", RedisClient.class).invoke(null, client);
            assertThat(manual.getField("sales").get(null)).isEqualTo(body.split("sell\\(", -1).length - 1);
        }
        assertThat(server.call("GET", "{stock:42}:sold")).isEqualTo("1");
    }
}
