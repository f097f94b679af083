package redislock.spring.integration;

import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;

/** Which thread is inside each lock of a registry. It keeps the others out even after its lease has ended. */
final class Occupants {
    private static final class Occupant {
        final Thread thread = Thread.currentThread();
        final CountDownLatch left = new CountDownLatch(1);
        int depth = 1;
    }

    private final Map<String, Occupant> byKey = new ConcurrentHashMap<>();

    boolean isCurrentThread(String key) {
        Occupant occupant = byKey.get(key);
        return occupant != null && occupant.thread == Thread.currentThread();
    }

    /** Returns false if another thread is inside. */
    boolean tryEnter(String key) {
        Occupant occupant = byKey.compute(key, (unused, inside) -> {
            if (inside == null || !inside.thread.isAlive()) {
                return new Occupant();
            }
            inside.depth += inside.thread == Thread.currentThread() ? 1 : 0;
            return inside;
        });
        return occupant.thread == Thread.currentThread();
    }

    /** For the thread that is inside. Returns whether that was its last level. */
    boolean leave(String key) {
        Occupant rest = byKey.computeIfPresent(key, (unused, inside) -> {
            if (--inside.depth > 0) {
                return inside;
            }
            inside.left.countDown();
            return null;
        });
        return rest == null;
    }

    /** Returns whether the thread that is inside has left, or has ended, within this time. */
    boolean awaitVacancy(String key, long nanos) throws InterruptedException {
        Occupant occupant = byKey.get(key);
        for (long left = nanos; occupant != null && occupant.thread.isAlive(); left -= SECONDS.toNanos(1)) {
            if (left <= 0) {
                return false;
            }
            if (occupant.left.await(Math.min(left, SECONDS.toNanos(1)), NANOSECONDS)) {
                break;
            }
        }
        return true;
    }
}
