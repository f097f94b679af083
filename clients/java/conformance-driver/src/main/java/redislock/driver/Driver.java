package redislock.driver;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.RedisClusterClient;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.stream.Stream;
import redislock.DeadlockException;
import redislock.DistributedLock;
import redislock.LockLostException;
import redislock.RedisLocks;

/** Speaks the protocol of tests/conformance/README.md. Its argument is the face: {@code lock} or {@code async}. */
public final class Driver {
    private static final Gson JSON = new Gson();

    private final boolean isAsync;
    private final Map<String, Owner> owners = new ConcurrentHashMap<>();
    private final Map<String, DistributedLock> sharedLocks = new ConcurrentHashMap<>();
    private final List<AbstractRedisClient> clients = new ArrayList<>();
    private RedisLocks locks;
    private volatile boolean hasFences;

    Driver(boolean isAsync) {
        this.isAsync = isAsync;
    }

    public static void main(String[] arguments) throws IOException {
        Driver driver = new Driver(arguments[0].equals("async"));
        Map<String, String> lacks = new HashMap<>(Map.of("wrong_client", "a wrong client does not compile"));
        if (driver.isAsync) {
            lacks.put("reentry", "nobody can re-enter a Hold");
        } else {
            lacks.put("fail", "a Lock does not wrap the work");
        }
        write(Map.of("lacks", lacks));
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            driver.handle(JsonParser.parseString(line).getAsJsonObject());
        }
        driver.disconnect();
    }

    static void write(Map<String, ?> message) {
        byte[] line = (JSON.toJson(message) + "\n").getBytes(UTF_8);
        System.out.write(line, 0, line.length);
        System.out.flush();
    }

    static void reply(JsonObject request, Callable<Map<String, ?>> work) {
        Map<String, Object> reply = new HashMap<>(Map.of("id", request.get("id")));
        try {
            reply.putAll(work.call());
        } catch (Exception e) {
            StringBuilder message = new StringBuilder();
            for (Throwable cause = e; cause != null; cause = cause.getCause()) {
                message.append(cause).append("; ");
            }
            reply.putAll(Map.of("error", errorName(e), "message", message.toString()));
        }
        write(reply);
    }

    private static String errorName(Throwable error) {
        if (error instanceof ExecutionException) {
            return errorName(error.getCause());
        } else if (error instanceof Owner.Failure failure) {
            return failure.getMessage();
        } else if (error instanceof InterruptedException || error instanceof CancellationException) {
            return "cancelled";
        } else if (error instanceof LockLostException) {
            return "lost";
        }
        return error instanceof DeadlockException ? "deadlock" : "failed";
    }

    boolean hasFences() {
        return hasFences;
    }

    Owner owner(String name) {
        return owners.computeIfAbsent(name, unused -> {
            Owner owner = isAsync ? new AsyncOwner(this, locks) : new ThreadOwner(this, locks, sharedLocks);
            owner.start();
            return owner;
        });
    }

    void handle(JsonObject request) {
        if (request.has("owner")) {
            owner(request.get("owner").getAsString()).submit(request);
            return;
        }
        reply(request, () -> {
            switch (request.get("op").getAsString()) {
                case "open" -> open(request);
                case "cancel" ->
                    owners.values()
                            .forEach(
                                    owner -> owner.cancel(request.get("request").getAsLong()));
                case "close" -> close();
                case "disconnect" -> disconnect();
                case "census" -> {
                    Stream<String> names =
                            Thread.getAllStackTraces().keySet().stream().map(Thread::getName);
                    return Map.of(
                            "running",
                            names.filter(name -> name.startsWith("redis-lock")).count());
                }
                default -> throw new IllegalArgumentException("Unknown request: " + request);
            }
            return Map.of();
        });
    }

    private void open(JsonObject request) {
        RedisLocks.Builder builder = RedisLocks.builder();
        Owner.millis(request, "lease_ms").ifPresent(builder::lease);
        Owner.millis(request, "timeout_ms").ifPresent(builder::commandTimeout);
        Optional.ofNullable(request.get("replicas")).ifPresent(count -> builder.replicas(count.getAsInt()));
        Optional.ofNullable(request.get("label")).ifPresent(label -> builder.label(label.getAsString()));
        String user = request.has("username")
                ? request.get("username").getAsString() + ":"
                        + request.get("password").getAsString() + "@"
                : "";
        List<String> addresses = Owner.strings(request, "ports").stream()
                .map(port -> "127.0.0.1:" + port)
                .toList();
        List<RedisURI> uris = addresses.stream()
                .map(address -> RedisURI.create("redis://" + user + address))
                .toList();
        String topology = request.get("topology").getAsString();
        hasFences = !topology.equals("redlock");
        if (!hasFences) {
            List<RedisClient> primaries = uris.stream().map(RedisClient::create).toList();
            clients.addAll(primaries);
            locks = builder.buildRedlock(primaries);
            return;
        }
        clients.add(
                switch (topology) {
                    case "cluster" -> RedisClusterClient.create(uris);
                    case "sentinel" ->
                        RedisClient.create("redis-sentinel://" + user + String.join(",", addresses) + "#locks");
                    default -> RedisClient.create(uris.get(0));
                });
        locks = builder.build(clients.get(0));
    }

    private void close() {
        owners.values().forEach(Owner::end);
        owners.clear();
        sharedLocks.clear();
        if (locks != null) {
            locks.close();
        }
        for (AbstractRedisClient client : clients) {
            if (client instanceof RedisClusterClient cluster) {
                cluster.connect().sync().ping();
            } else {
                ((RedisClient) client).connect().sync().ping();
            }
        }
    }

    private void disconnect() {
        clients.forEach(AbstractRedisClient::shutdown);
        clients.clear();
    }
}
