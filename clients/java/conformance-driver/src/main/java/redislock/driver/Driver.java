package redislock.driver;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisCredentials;
import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.RedisClusterClient;
import java.io.BufferedReader;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.file.Path;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.stream.Stream;
import reactor.core.publisher.Mono;
import redislock.DeadlockException;
import redislock.DistributedLock;
import redislock.Hold;
import redislock.LockLostException;
import redislock.RedisLocks;

/** Speaks the protocol of tests/conformance/README.md. Its argument is the face: {@code lock} or {@code async}. */
public final class Driver {
    private static final String HOST = "127.0.0.1";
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
        lacks.put("discovery", "Lettuce asks only the Sentinels of its URI");
        if (driver.isAsync) {
            lacks.put("reentry", "nobody can re-enter a Hold");
        } else {
            lacks.put("fail", "a Lock does not wrap the work");
            lacks.put("burst", "a Lock waits on its thread");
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
        String op = request.get("op").getAsString();
        if (op.equals("shutdown") || op.equals("burst")) {
            Thread thread = new Thread(() -> reply(request, () -> op.equals("burst") ? burst(request) : shutdown()));
            thread.setDaemon(true);
            thread.start();
            return;
        }
        reply(request, () -> {
            switch (op) {
                case "open" -> open(request);
                case "cancel" ->
                    owners.values()
                            .forEach(
                                    owner -> owner.cancel(request.get("request").getAsLong()));
                case "close" -> close();
                case "disconnect" -> disconnect();
                case "collect" -> System.gc();
                case "is_locked" -> {
                    return Map.of(
                            "locked",
                            locks.getLock(request.get("key").getAsString()).isLocked());
                }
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
        Optional.ofNullable(request.get("prefix")).ifPresent(prefix -> builder.keyPrefix(prefix.getAsString()));
        List<Integer> ports =
                Owner.strings(request, "ports").stream().map(Integer::valueOf).toList();
        List<RedisURI> uris = ports.stream()
                .map(port -> authenticate(RedisURI.Builder.redis(HOST, port), request))
                .toList();
        String topology = request.get("topology").getAsString();
        hasFences = !topology.equals("redlock");
        switch (topology) {
            case "redlock" ->
                locks = builder.buildRedlock(
                        uris.stream().map(uri -> keep(RedisClient.create(uri))).toList());
            case "cluster" -> locks = builder.build(keep(RedisClusterClient.create(uris)));
            case "sentinel" -> {
                RedisURI.Builder service = RedisURI.builder().withSentinelMasterId("locks");
                ports.forEach(port -> service.withSentinel(RedisURI.create(HOST, port)));
                RedisURI uri = authenticate(service, request);
                locks = builder.build(keep(RedisClient.create(uri)), uri);
            }
            default -> locks = builder.build(keep(RedisClient.create(uris.get(0))));
        }
    }

    private <C extends AbstractRedisClient> C keep(C client) {
        clients.add(client);
        return client;
    }

    private static RedisURI authenticate(RedisURI.Builder uri, JsonObject request) {
        String user = request.has("username") ? request.get("username").getAsString() : "default";
        if (request.has("password_file")) {
            Path file = Path.of(request.get("password_file").getAsString());
            return uri.withAuthentication(
                            () -> Mono.fromCallable(() -> RedisCredentials.just(user, readPassword(file))))
                    .build();
        }
        return request.has("password")
                ? uri.withAuthentication(user, request.get("password").getAsString())
                        .build()
                : uri.build();
    }

    /** It throws what a missing certificate does, which the library must tell apart. */
    private static String readPassword(Path file) throws IOException {
        try (FileInputStream in = new FileInputStream(file.toFile())) {
            return new String(in.readAllBytes(), UTF_8);
        }
    }

    private Map<String, ?> shutdown() {
        locks.close();
        return Map.of();
    }

    private Map<String, ?> burst(JsonObject request) throws Exception {
        Duration wait = Owner.millis(request, "wait_ms").orElse(ChronoUnit.FOREVER.getDuration());
        CompletableFuture<?>[] calls = Owner.strings(request, "keys").stream()
                .map(key -> locks.request(key)
                        .tryAcquireAsync(wait)
                        .thenCompose(granted -> granted.map(Hold::closeAsync)
                                .orElseGet(() -> CompletableFuture.failedFuture(new Owner.Failure("busy")))))
                .toArray(CompletableFuture<?>[]::new);
        CompletableFuture.allOf(calls).get();
        return Map.of();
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
