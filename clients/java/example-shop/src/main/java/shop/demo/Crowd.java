package shop.demo;

import java.io.IOException;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.IntConsumer;

/** Buyers who each click twice at once, and reach a different instance with each click. */
final class Crowd {
    static final int BUYERS = 1000;
    private static final int CLICKS_AT_ONCE = 32;
    private static final int ATTEMPTS = 20;

    private final HttpClient http =
            HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    private final List<Instance> instances;

    Crowd(List<Instance> instances) {
        this.instances = instances;
    }

    /** Returns when every click has an answer. {@code onSale} is told the number of sales so far. */
    void rush(String path, IntConsumer onSale) throws InterruptedException, ExecutionException {
        AtomicInteger sales = new AtomicInteger();
        ExecutorService browsers = Executors.newFixedThreadPool(CLICKS_AT_ONCE);
        try {
            List<Future<?>> clicks = new ArrayList<>();
            for (int click = 0; click < 2 * BUYERS; click++) {
                String request = path + "?buyer=" + click / 2;
                int firstChoice = click % 2;
                clicks.add(browsers.submit(() -> {
                    if (post(request, firstChoice).equals("SOLD")) {
                        onSale.accept(sales.incrementAndGet());
                    }
                    return null;
                }));
            }
            for (Future<?> click : clicks) {
                click.get();
            }
        } finally {
            browsers.shutdownNow();
        }
    }

    /** Like a load balancer, it moves on to the other instance if one is dead or busy. */
    private String post(String path, int firstChoice) throws IOException, InterruptedException {
        IOException failure = new IOException(path + " got no answer in " + ATTEMPTS + " attempts");
        for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
            Instance instance = instances.get((firstChoice + attempt) % instances.size());
            if (!instance.isAlive()) {
                continue;
            }
            HttpRequest request = HttpRequest.newBuilder(instance.uri(path))
                    .timeout(Duration.ofMinutes(1))
                    .POST(HttpRequest.BodyPublishers.noBody())
                    .build();
            HttpResponse<String> response;
            try {
                response = http.send(request, HttpResponse.BodyHandlers.ofString());
            } catch (IOException e) {
                failure.addSuppressed(e);
                continue;
            }
            if (response.statusCode() == 200) {
                return response.body();
            }
            if (response.statusCode() != 503) {
                throw new IOException(path + " got " + response.statusCode() + ": " + response.body());
            }
        }
        throw failure;
    }
}
