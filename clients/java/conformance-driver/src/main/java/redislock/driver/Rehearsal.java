package redislock.driver;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.channels.Channels;
import java.nio.channels.Pipe;
import java.util.List;
import java.util.Map;
import redislock.testing.TestServer;

/** Plays each kind of request once, so that the JVM can archive the classes that a driver needs. */
public final class Rehearsal {
    private static final List<String> REQUESTS = List.of(
            "op: acquire, owner: a, key: k",
            "op: acquire, owner: b, key: k, wait_ms: 0",
            "op: acquire, owner: b, key: k, wait_ms: 300",
            "op: acquire, owner: b, keys: [j, k], wait_ms: 1",
            "op: check, owner: a",
            "op: call, owner: a, command: [INCR, '{k}:n']",
            "op: downgrade, owner: a",
            "op: release, owner: a",
            "op: census",
            "op: close",
            "op: disconnect");

    private Rehearsal() {}

    public static void main(String[] arguments) throws IOException {
        Pipe output = Pipe.open();
        System.setOut(new PrintStream(Channels.newOutputStream(output.sink()), true, UTF_8));
        BufferedReader replies = new BufferedReader(Channels.newReader(output.source(), UTF_8));
        try (TestServer node = TestServer.cluster(1).get(0);
                TestServer server = TestServer.start();
                TestServer sentinel = TestServer.sentinel("locks", server)) {
            for (var topology : Map.of("single", server, "sentinel", sentinel, "cluster", node)
                    .entrySet()) {
                for (Driver driver : List.of(new Driver(false), new Driver(true))) {
                    String open = "op: open, timeout_ms: 60000, topology: %s, ports: [%d]";
                    ask(
                            driver,
                            replies,
                            open.formatted(
                                    topology.getKey(), topology.getValue().port()));
                    for (String request : REQUESTS) {
                        ask(driver, replies, request);
                    }
                }
            }
        }
    }

    private static void ask(Driver driver, BufferedReader replies, String fields) throws IOException {
        driver.handle(JsonParser.parseString("{id: 1, " + fields + "}").getAsJsonObject());
        JsonObject reply = JsonParser.parseString(replies.readLine()).getAsJsonObject();
        if (reply.has("error") && !reply.get("error").getAsString().equals("busy")) {
            throw new IllegalStateException(fields + " gave " + reply);
        }
    }
}
