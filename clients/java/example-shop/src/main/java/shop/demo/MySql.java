package shop.demo;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import org.springframework.util.FileSystemUtils;
import redislock.testing.TestServer;

/** A MySQL server on a free loopback port, with its files in a temporary directory. */
final class MySql implements AutoCloseable {
    private final Path directory = Files.createTempDirectory("redis-lock-shop");
    private final Path log = directory.resolve("log");
    private final String password = UUID.randomUUID().toString();
    private final Thread reaper = new Thread(this::destroy);
    private volatile Process process;
    private int port;

    MySql() throws IOException, InterruptedException {
        Runtime.getRuntime().addShutdownHook(reaper);
        Path accounts = Files.writeString(directory.resolve("accounts.sql"), """
                CREATE DATABASE shop;
                CREATE USER shop IDENTIFIED BY '%s';
                GRANT ALL ON shop.* TO shop;
                """.formatted(password));
        launch("--initialize", "--init-file=" + accounts);
        if (process.waitFor() == 0) {
            // Another process may take the port first.
            for (int attempt = 0; attempt < 3; attempt++) {
                port = TestServer.freePort();
                launch("--bind-address=127.0.0.1", "--port=" + port, "--socket=socket", "--mysqlx=OFF");
                if (becomesReady()) {
                    return;
                }
            }
        }
        throw new IOException("MySQL did not start:\n" + Files.readString(log));
    }

    private void launch(String... options) throws IOException {
        List<String> command = new ArrayList<>(List.of(
                "mysqld",
                "--no-defaults",
                "--user=" + System.getProperty("user.name"),
                "--datadir=" + directory.resolve("data"),
                "--skip-log-bin",
                "--skip-name-resolve",
                "--performance-schema=OFF"));
        command.addAll(List.of(options));
        try {
            process = new ProcessBuilder(command)
                    .redirectErrorStream(true)
                    .redirectOutput(log.toFile())
                    .start();
        } catch (IOException e) {
            throw new IOException("mysqld does not run: `scripts/need mysql` installs it", e);
        }
    }

    private boolean becomesReady() throws IOException, InterruptedException {
        while (!Files.readString(log).contains("ready for connections")) {
            if (process.waitFor(50, TimeUnit.MILLISECONDS)) {
                return false;
            }
        }
        return true;
    }

    String url() {
        return "jdbc:mysql://127.0.0.1:%d/shop?user=shop&password=%s&sslMode=DISABLED&allowPublicKeyRetrieval=true"
                .formatted(port, password);
    }

    @Override
    public void close() {
        destroy();
        Runtime.getRuntime().removeShutdownHook(reaper);
    }

    private void destroy() {
        if (process != null) {
            process.destroyForcibly().onExit().join();
        }
        FileSystemUtils.deleteRecursively(directory.toFile());
    }
}
