package redislock.testing;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedInputStream;
import java.io.ByteArrayOutputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;

/** A real server on a free loopback port: the binary that REDIS_SERVER names, with the module that LOCK_MODULE names. */
public final class TestServer implements AutoCloseable {
    private final Path directory;
    private final Thread reaper = new Thread(this::kill);
    private final List<String> flags;
    private int port;
    private volatile Process process;

    private TestServer(List<String> flags, List<String> config) {
        this.flags = flags;
        try {
            directory = Files.createTempDirectory("redis-lock-test");
            Runtime.getRuntime().addShutdownHook(reaper);
            // Another process may take the port first.
            for (int attempt = 0; attempt < 3; attempt++) {
                port = freePort();
                List<String> lines = new ArrayList<>(List.of("bind 127.0.0.1", "port " + port));
                lines.addAll(config);
                Files.write(directory.resolve("redis.conf"), lines);
                if (launch()) {
                    return;
                }
            }
            throw new IllegalStateException("The server did not start: " + Files.readString(directory.resolve("log")));
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    /** Starts one with the module, and with these lines in its configuration. */
    public static TestServer start(String... config) {
        List<String> lines = new ArrayList<>(List.of("loadmodule \"" + variable("LOCK_MODULE") + "\""));
        lines.addAll(List.of(config));
        return withoutModule(lines.toArray(String[]::new));
    }

    public static TestServer withoutModule(String... config) {
        List<String> lines = new ArrayList<>(List.of("save \"\"", "repl-diskless-sync-delay 0"));
        lines.addAll(List.of(config));
        return new TestServer(List.of(), lines);
    }

    /** Starts a Sentinel that knows the primary by this name. */
    public static TestServer sentinel(String name, TestServer primary, String... config) {
        List<String> lines = new ArrayList<>(List.of("sentinel monitor " + name + " 127.0.0.1 " + primary.port + " 1"));
        lines.addAll(List.of(config));
        return new TestServer(List.of("--sentinel"), lines);
    }

    /** Starts a Cluster of primaries that share the slots evenly. Close each of them. */
    public static List<TestServer> cluster(int size) {
        List<TestServer> nodes = new ArrayList<>();
        for (int index = 0; index < size; index++) {
            String busPort = "" + freePort();
            TestServer node = start("cluster-enabled yes", "cluster-port " + busPort);
            node.call("CLUSTER", "ADDSLOTSRANGE", "" + 16384 * index / size, "" + (16384 * (index + 1) / size - 1));
            nodes.forEach(other -> other.call("CLUSTER", "MEET", "127.0.0.1", "" + node.port, busPort));
            nodes.add(node);
        }
        nodes.forEach(
                node -> await(() -> node.call("CLUSTER", "INFO").toString().contains("cluster_state:ok")));
        return nodes;
    }

    /** Starts a replica of this Cluster node, and waits until it has the node's data and knows the whole Cluster. */
    public TestServer addClusterReplica() {
        String busPort = "" + freePort();
        TestServer replica = start("cluster-enabled yes", "cluster-port " + busPort);
        call("CLUSTER", "MEET", "127.0.0.1", "" + replica.port, busPort);
        await(() -> replica.call("CLUSTER", "REPLICATE", (String) call("CLUSTER", "MYID"))
                .equals("OK"));
        await(() -> replica.call("INFO", "replication").toString().contains("master_link_status:up"));
        await(() -> replica.call("CLUSTER", "INFO").toString().contains("cluster_state:ok"));
        return replica;
    }

    public static int freePort() {
        try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            return socket.getLocalPort();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    public int port() {
        return port;
    }

    public String uri() {
        return "redis://127.0.0.1:" + port;
    }

    /** Runs a command on a new connection. Gives a Long, a String, null or a List; an error is a String after "-". */
    public Object call(String... words) {
        return callAt(port, words);
    }

    /** As {@link #call}, for a server that another process has started. */
    public static Object callAt(int port, String... words) {
        try (Socket socket = new Socket(InetAddress.getLoopbackAddress(), port)) {
            socket.setSoTimeout(30_000);
            StringBuilder request = new StringBuilder("*" + words.length + "\r\n");
            for (String word : words) {
                request.append("$" + word.getBytes(UTF_8).length + "\r\n" + word + "\r\n");
            }
            socket.getOutputStream().write(request.toString().getBytes(UTF_8));
            return read(new BufferedInputStream(socket.getInputStream()));
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    /** A field of LOCK.INFO, such as "mode" or "waiters". */
    public Object lockInfo(String key, String field) {
        List<?> info = (List<?>) call("LOCK.INFO", key);
        return info.get(info.indexOf(field) + 1);
    }

    /** Ends it as kill -9 does. */
    public void kill() {
        if (process != null) {
            process.destroyForcibly().onExit().join();
        }
    }

    /** Stops its process, which then takes connections and answers nothing. */
    public void freeze() {
        signal("STOP");
    }

    public void thaw() {
        signal("CONT");
    }

    /** Kills it, and starts it on the same port and files. */
    public void restart() throws IOException {
        kill();
        if (!launch()) {
            throw new IOException("The server did not restart: " + Files.readString(directory.resolve("log")));
        }
    }

    @Override
    public void close() {
        kill();
        Runtime.getRuntime().removeShutdownHook(reaper);
        try (var files = Files.walk(directory)) {
            files.sorted(Comparator.reverseOrder())
                    .forEach(file -> file.toFile().delete());
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private void signal(String name) {
        try {
            new ProcessBuilder("sh", "-c", "kill -" + name + " " + process.pid())
                    .start()
                    .onExit()
                    .join();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private boolean launch() throws IOException {
        List<String> command = new ArrayList<>(List.of(variable("REDIS_SERVER"), "./redis.conf"));
        command.addAll(flags);
        Path log = directory.resolve("log");
        process = new ProcessBuilder(command)
                .directory(directory.toFile())
                .redirectErrorStream(true)
                .redirectOutput(log.toFile())
                .start();
        await(() -> !process.isAlive() || isReady(log));
        return process.isAlive();
    }

    private static boolean isReady(Path log) {
        try {
            String text = new String(Files.readAllBytes(log), UTF_8);
            return text.contains("Ready to accept connections") || text.contains("+monitor");
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    /** Waits for up to a minute. */
    public static void await(BooleanSupplier condition) {
        long started = System.nanoTime();
        while (!condition.getAsBoolean()) {
            if (System.nanoTime() - started > TimeUnit.SECONDS.toNanos(60)) {
                throw new IllegalStateException("The server was not ready within a minute");
            }
            LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(10));
        }
    }

    private static String variable(String name) {
        return Objects.requireNonNull(System.getenv(name), name + " is not set: run `make test-clients CLIENT=java`");
    }

    private static Object read(InputStream in) throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        for (int next = in.read(); next != '\n'; next = in.read()) {
            if (next < 0) {
                throw new EOFException("The server closed the connection");
            }
            bytes.write(next);
        }
        String line = bytes.toString(UTF_8).strip();
        String rest = line.substring(1);
        if (line.equals("$-1") || line.equals("*-1")) {
            return null;
        }
        return switch (line.charAt(0)) {
            case '+' -> rest;
            case ':' -> Long.valueOf(rest);
            case '$' -> new String(in.readNBytes(Integer.parseInt(rest) + 2), 0, Integer.parseInt(rest), UTF_8);
            case '*' -> {
                List<Object> items = new ArrayList<>();
                while (items.size() < Integer.parseInt(rest)) {
                    items.add(read(in));
                }
                yield items;
            }
            default -> line;
        };
    }
}
