package redislock.spring;

import io.micrometer.core.instrument.Counter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Timer;
import java.time.Duration;
import java.util.EnumMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import redislock.LockObserver;

/** The meters. None has a tag for the key, since keys are without number. */
final class LockMetrics implements LockObserver {
    private final Map<Outcome, Timer> waits = new EnumMap<>(Outcome.class);
    private final Timer holds;
    private final Counter released;
    private final Counter lost;

    LockMetrics(MeterRegistry registry) {
        for (Outcome outcome : Outcome.values()) {
            waits.put(
                    outcome,
                    Timer.builder("redis.lock.wait")
                            .description("Time from asking for a lock to the answer")
                            .tag("outcome", outcome.name().toLowerCase(Locale.ROOT))
                            .register(registry));
        }
        holds = Timer.builder("redis.lock.hold")
                .description("Time from a grant to its release or loss")
                .register(registry);
        released = Counter.builder("redis.lock.released")
                .description("Holds that lasted until their release")
                .register(registry);
        lost = Counter.builder("redis.lock.lost")
                .description("Holds that ended before their release")
                .register(registry);
    }

    @Override
    public void waitEnded(List<String> keys, Outcome outcome, Duration waited) {
        Objects.requireNonNull(waits.get(outcome)).record(waited);
    }

    @Override
    public void holdEnded(String key, boolean wasLost, Duration held) {
        holds.record(held);
        (wasLost ? lost : released).increment();
    }
}
