package redislock;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.Comparator;
import java.util.List;
import java.util.NavigableSet;
import java.util.Queue;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;

/**
 * Runs the library's steps one at a time, so that its state needs no locks. Whoever hands in a step runs it, or leaves it
 * to the thread that is already at that. So nobody waits, and a call crosses no more threads than Lettuce's own do. Steps
 * never block and never run user code.
 *
 * <p>A virtual thread leaves its steps to the timer's thread. It could lose its carrier in the middle of one, and no lease
 * would be renewed until it got another.
 */
final class Loop {
    static final long NEVER = Long.MAX_VALUE;
    static final System.Logger LOG = System.getLogger("redislock");

    private static final long ORIGIN = System.nanoTime();
    /** After this many steps, a borrowed thread goes back to its own work. */
    private static final int SHIFT = 512;

    private final Queue<Runnable> steps = new ConcurrentLinkedQueue<>();
    private final Set<CompletableFuture<?>> tracked = ConcurrentHashMap.newKeySet();
    private final AtomicBoolean isRunning = new AtomicBoolean();
    private final Thread timer = daemons("timer").newThread(this::keepTime);
    private final ThreadPoolExecutor workers =
            new ThreadPoolExecutor(0, Integer.MAX_VALUE, 10, SECONDS, new SynchronousQueue<>(), daemons("worker"));
    private final ThreadPoolExecutor reporter =
            new ThreadPoolExecutor(0, 1, 10, SECONDS, new LinkedBlockingQueue<>(), daemons("observer"));

    private final NavigableSet<Alarm> alarms = new TreeSet<>(
            Comparator.<Alarm>comparingLong(alarm -> alarm.time).thenComparingLong(alarm -> alarm.number));
    private long alarmCount;
    private final AtomicLong wakeUpAt = new AtomicLong(NEVER);
    private volatile boolean isStopped;

    /** A step that is set for later. */
    final class Alarm {
        private final Runnable step;
        private long time = NEVER;
        private final long number = alarmCount++;

        Alarm(Runnable step) {
            this.step = step;
        }

        /** Replaces the time that it was set for. */
        void set(long time) {
            clear();
            if (time != NEVER && !isStopped) {
                this.time = time;
                alarms.add(this);
                wakeUpBy(time);
            }
        }

        void clear() {
            if (time != NEVER) {
                alarms.remove(this);
                time = NEVER;
            }
        }
    }

    Loop() {
        timer.start();
    }

    /** Nanoseconds on the monotonic clock. They start near zero, so they can be compared. */
    static long now() {
        return System.nanoTime() - ORIGIN;
    }

    static long plus(long time, long nanos) {
        return nanos >= NEVER - time ? NEVER : time + nanos;
    }

    static long plusMillis(long time, long millis) {
        return plus(time, MILLISECONDS.toNanos(millis));
    }

    /** When to try again after so many failures: at once after the first, and then less and less often. */
    static long retryTime(int failures) {
        long limit = failures <= 1 ? 0 : Math.min(400, 5L << Math.min(failures, 8));
        return plusMillis(now(), ThreadLocalRandom.current().nextLong(limit / 2, limit + 1));
    }

    /** For any thread. */
    void execute(Runnable step) {
        steps.add(step);
        // Java 17 has no Thread.isVirtual.
        if (Thread.currentThread().getClass().getName().equals("java.lang.VirtualThread") && handOver()) {
            return;
        }
        drain();
    }

    /** For what may block: user code, and connecting. */
    void offload(Runnable work) {
        workers.execute(work);
    }

    void report(Runnable event) {
        reporter.execute(event);
    }

    /** For any thread. Notes work of Lettuce's that closing should wait for. */
    @SuppressWarnings({"FutureReturnValueIgnored", "CollectionUndefinedEquality"}) // Only its end and identity matter.
    void track(CompletableFuture<?> work) {
        tracked.add(work);
        work.whenComplete((value, error) -> tracked.remove(work));
    }

    /** Also waits for work that follows from it: a connection that opens late has to be closed. */
    @SuppressWarnings("FutureReturnValueIgnored") // Only its end matters.
    void afterTracked(Runnable step) {
        CompletableFuture<?>[] running =
                tracked.stream().filter(work -> !work.isDone()).toArray(CompletableFuture<?>[]::new);
        if (running.length == 0) {
            step.run();
        } else {
            CompletableFuture.allOf(running).whenComplete((value, error) -> execute(() -> afterTracked(step)));
        }
    }

    /** The threads end when they are idle. The pools stay usable, for a listener or a release that comes late. */
    void stop() {
        isStopped = true;
        alarms.clear();
        LockSupport.unpark(timer);
        List.of(workers, reporter).forEach(pool -> pool.setKeepAliveTime(1, MILLISECONDS));
    }

    private void drain() {
        while (!steps.isEmpty() && isRunning.compareAndSet(false, true)) {
            int budget = SHIFT;
            try {
                for (Runnable step; budget > 0 && (step = steps.poll()) != null; budget--) {
                    step.run();
                }
            } catch (RuntimeException e) {
                LOG.log(System.Logger.Level.ERROR, "A step of the lock client failed", e);
            } finally {
                isRunning.set(false);
            }
            if (budget == 0 && handOver()) {
                return;
            }
        }
    }

    /** Returns whether the timer's thread will run the steps that are queued. */
    private boolean handOver() {
        LockSupport.unpark(timer);
        return !isStopped;
    }

    private void keepTime() {
        while (!isStopped) {
            long time = wakeUpAt.get();
            if (time <= now() && wakeUpAt.compareAndSet(time, NEVER)) {
                steps.add(this::ring);
            }
            try {
                drain();
            } catch (Error e) {
                // Such as a passing lack of memory. Without this thread no wait would end and no loss be told.
                LOG.log(System.Logger.Level.ERROR, "A step of the lock client failed", e);
            }
            // A step can have used up the permit to wake, so look again.
            if (!isStopped && (steps.isEmpty() || isRunning.get())) {
                Thread.interrupted();
                LockSupport.parkNanos(wakeUpAt.get() - now());
            }
        }
        drain();
    }

    /** Clearing an alarm leaves the timer as it is, so a quick lock and unlock does not wake its thread. */
    private void wakeUpBy(long time) {
        if (time < wakeUpAt.get()) {
            wakeUpAt.set(time);
            LockSupport.unpark(timer);
        }
    }

    private void ring() {
        long now = now();
        try {
            while (!alarms.isEmpty() && alarms.first().time <= now) {
                Alarm due = alarms.first();
                due.clear();
                due.step.run();
            }
        } finally {
            if (!alarms.isEmpty()) {
                wakeUpBy(alarms.first().time);
            }
        }
    }

    private static ThreadFactory daemons(String role) {
        return work -> {
            Thread thread = new Thread(null, work, "redis-lock-" + role, 0, false);
            thread.setDaemon(true);
            return thread;
        };
    }
}
