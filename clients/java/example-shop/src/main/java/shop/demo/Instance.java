package shop.demo;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.net.URI;
import java.nio.file.Path;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import shop.ShopApplication;

/** The shop in a process of its own. */
final class Instance implements AutoCloseable {
    private static final Pattern LISTENING = Pattern.compile("Tomcat started on port (\\d+)");

    private final Process process;
    private final Thread reaper = new Thread(this::kill);
    private final CompletableFuture<Integer> port = new CompletableFuture<Integer>().orTimeout(5, TimeUnit.MINUTES);

    Instance(int redisPort, String databaseUrl) throws IOException {
        ProcessBuilder builder = new ProcessBuilder(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-XX:TieredStopAtLevel=1",
                "-XX:+UseSerialGC",
                "-Xmx256m",
                "-cp",
                System.getProperty("java.class.path"),
                ShopApplication.class.getName());
        // The user's own settings would outrank the demo's, and lead it to their servers.
        builder.environment().keySet().removeIf(name -> name.startsWith("SPRING_") || name.startsWith("SERVER_"));
        builder.environment().put("REDIS_PORT", Integer.toString(redisPort));
        builder.environment().put("DATABASE_URL", databaseUrl);
        process = builder.redirectErrorStream(true).start();
        Runtime.getRuntime().addShutdownHook(reaper);
        new Thread(this::readLog).start();
    }

    /** Keeps the start-up's log for a failure, and passes on what comes after it, except INFO. */
    private void readLog() {
        StringBuilder startUp = new StringBuilder();
        try (BufferedReader log = process.inputReader(UTF_8)) {
            for (String line = log.readLine(); line != null; line = log.readLine()) {
                Matcher listening = LISTENING.matcher(line);
                if (listening.find()) {
                    port.complete(Integer.valueOf(listening.group(1)));
                } else if (!port.isDone()) {
                    startUp.append(line).append('\n');
                } else if (!line.contains(" INFO ")) {
                    System.err.println(line);
                }
            }
            port.completeExceptionally(new IOException("The shop did not start:\n" + startUp));
        } catch (IOException e) {
            port.completeExceptionally(e);
        }
    }

    /** Waits until it listens. */
    URI uri(String path) {
        return URI.create("http://127.0.0.1:" + port.join() + path);
    }

    long pid() {
        return process.pid();
    }

    boolean isAlive() {
        return process.isAlive();
    }

    /** Ends it as kill -9 does. */
    void kill() {
        process.destroyForcibly().onExit().join();
    }

    @Override
    public void close() {
        kill();
        Runtime.getRuntime().removeShutdownHook(reaper);
    }
}
