package redislock.spring;

import java.time.Duration;
import java.util.List;
import redislock.LockObserver;

/** All the application's observers as one. */
record LockObservers(List<LockObserver> all) implements LockObserver {
    @Override
    public void waitEnded(List<String> keys, Outcome outcome, Duration waited) {
        all.forEach(observer -> observer.waitEnded(keys, outcome, waited));
    }

    @Override
    public void holdEnded(String key, boolean wasLost, Duration held) {
        all.forEach(observer -> observer.holdEnded(key, wasLost, held));
    }
}
