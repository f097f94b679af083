package redislock.driver;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import redislock.Guard;
import redislock.LockRequest;
import redislock.RedisLocks;

/** A thread that runs one owner's requests, and keeps its holds on a stack. */
abstract class Owner {
    /** An error that the protocol has a name for, which is its message. */
    static final class Failure extends Exception {
        Failure(String name) {
            super(name);
        }
    }

    private final Driver driver;
    private final RedisLocks locks;
    private final BlockingQueue<JsonObject> requests = new LinkedBlockingQueue<>();
    private final Thread thread = new Thread(this::work, "owner");
    private final Set<Long> cancelled = new HashSet<>();
    private long current = -1;
    private Runnable canceller;

    final Deque<List<Guard>> stack = new ArrayDeque<>();

    Owner(Driver driver, RedisLocks locks) {
        this.driver = driver;
        this.locks = locks;
    }

    /** Without a wait there is no limit. */
    abstract Optional<? extends Guard> acquire(JsonObject fields, LockRequest request, Optional<Duration> wait)
            throws Exception;

    /** Gives what stands for the hold from now on. */
    abstract Guard downgrade(Guard guard);

    abstract void release(Guard guard, boolean hasWorkFailed) throws Exception;

    static Optional<Duration> millis(JsonObject fields, String name) {
        return Optional.ofNullable(fields.get(name)).map(value -> Duration.ofMillis(value.getAsLong()));
    }

    static List<String> strings(JsonObject fields, String name) {
        return fields.getAsJsonArray(name).asList().stream()
                .map(JsonElement::getAsString)
                .toList();
    }

    final void start() {
        thread.setDaemon(true);
        thread.start();
    }

    final void submit(JsonObject request) {
        requests.add(request);
    }

    final void end() {
        requests.add(new JsonObject());
    }

    final synchronized void cancel(long id) {
        cancelled.add(id);
        if (id == current) {
            canceller.run();
        }
    }

    /** Says how the running request is cancelled, which it may already have been. */
    final synchronized void cancelBy(JsonObject request, Runnable canceller) {
        this.current = request.get("id").getAsLong();
        this.canceller = canceller;
        if (cancelled.contains(current)) {
            canceller.run();
        }
    }

    private synchronized void endRequest() {
        current = -1;
        // It can reach the request's hold.
        canceller = null;
        Thread.interrupted();
    }

    private void work() {
        try {
            while (true) {
                JsonObject request = requests.take();
                if (request.isEmpty()) {
                    return;
                }
                Driver.reply(request, () -> run(request));
                endRequest();
            }
        } catch (InterruptedException e) {
            throw new IllegalStateException("Only a running request is interrupted", e);
        }
    }

    private Map<String, ?> run(JsonObject fields) throws Exception {
        switch (fields.get("op").getAsString()) {
            case "acquire" -> {
                Guard guard = take(fields);
                stack.push(List.of(guard));
                guard.onLost(loss -> {
                    Driver.write(Map.of("lost", fields.get("id")));
                    if (fields.has("throw_on_loss")) {
                        throw new IllegalStateException("The listener fails");
                    }
                });
                return fields.has("keys") || !driver.hasFences() ? Map.of() : Map.of("fence", guard.fence());
            }
            case "abandon" -> {
                take(fields);
                end();
            }
            case "hoard" -> {
                List<Guard> guards = new ArrayList<>();
                for (String key : strings(fields, "keys")) {
                    JsonObject single = new JsonObject();
                    single.add("id", fields.get("id"));
                    single.addProperty("key", key);
                    single.addProperty("wait_ms", 0);
                    guards.add(take(single));
                }
                stack.push(guards);
            }
            case "check" -> {
                Duration remaining = Collections.min(
                        stack.element().stream().map(Guard::remaining).toList());
                return Map.of(
                        "valid",
                        stack.element().stream().allMatch(Guard::isValid),
                        "remaining_ms",
                        remaining.toMillis());
            }
            case "call" -> {
                List<String> words = strings(fields, "command");
                String[] rest = words.subList(2, words.size()).toArray(String[]::new);
                return Collections.singletonMap("value", stack.element().get(0).call(words.get(0), words.get(1), rest));
            }
            case "downgrade" -> {
                Guard shared = downgrade(stack.element().get(0));
                stack.pop();
                stack.push(List.of(shared));
            }
            case "release" -> {
                for (Guard guard : stack.pop()) {
                    release(guard, fields.has("fail"));
                }
            }
            case "spawn" -> driver.owner(fields.get("child").getAsString());
            default -> throw new IllegalArgumentException("Unknown request: " + fields);
        }
        return Map.of();
    }

    private Guard take(JsonObject fields) throws Exception {
        LockRequest request = fields.has("keys")
                ? locks.request(strings(fields, "keys"))
                : locks.request(fields.get("key").getAsString());
        if (fields.has("shared")) {
            request = request.shared();
        } else if (fields.has("limit")) {
            request = request.limit(fields.get("limit").getAsInt());
        } else if (fields.has("permits")) {
            List<String> permits = strings(fields, "permits");
            request = request.permits(Integer.parseInt(permits.get(0)), Integer.parseInt(permits.get(1)));
        }
        request = millis(fields, "fixed_ms").map(request::fixedLease).orElse(request);
        request = millis(fields, "min_hold_ms").map(request::minHold).orElse(request);
        request = millis(fields, "max_hold_ms").map(request::maxHold).orElse(request);
        return acquire(fields, request, millis(fields, "wait_ms")).orElseThrow(() -> new Failure("busy"));
    }
}
