package redislock.internal.loop;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Delayed;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.atomic.AtomicBoolean;
import org.jspecify.annotations.Nullable;

/**
 * Runs the library's steps one at a time, so that its state needs no locks. Whoever hands in a step runs it, or leaves it
 * to the thread that is already running steps. So nobody waits, and a call crosses no more threads than Lettuce's own do.
 * Steps never block and never run user code.
 */
public final class Loop implements Executor {
    public static final System.Logger LOG = System.getLogger("redislock");

    private static final String THREAD_PREFIX = "redis-lock-";
    /** After this many steps, a borrowed thread goes back to its own work. */
    private static final int STEPS_PER_TURN = 512;

    private final Queue<Runnable> steps = new ConcurrentLinkedQueue<>();
    private final AtomicBoolean isRunning = new AtomicBoolean();
    private final ScheduledThreadPoolExecutor timers = new ScheduledThreadPoolExecutor(1, daemons("timer"));
    private final List<ThreadPoolExecutor> pools = new CopyOnWriteArrayList<>(List.of(timers));

    /** A step that is set for later. Only steps may set and clear it. */
    public final class Timer {
        private final Runnable step;
        private @Nullable Future<?> scheduled;
        private int version;

        public Timer(Runnable step) {
            this.step = step;
        }

        /** Replaces the time that it was set for. */
        public void set(long time) {
            clear();
            if (time != Clock.NEVER) {
                int expected = version;
                scheduled = timers.schedule(() -> execute(() -> fire(expected)), time - Clock.now(), NANOSECONDS);
            }
        }

        public void clear() {
            version++;
            if (scheduled != null) {
                scheduled.cancel(false);
                scheduled = null;
            }
        }

        public boolean isSet() {
            return scheduled != null;
        }

        private void fire(int expected) {
            if (version == expected) {
                scheduled = null;
                step.run();
            }
        }
    }

    public Loop() {
        timers.setRemoveOnCancelPolicy(true);
        timers.prestartCoreThread();
    }

    /** For any thread. */
    @Override
    public void execute(Runnable step) {
        steps.add(step);
        // A virtual thread could lose its carrier in a step, and no lease would be renewed until it got another.
        // Java 17 has no Thread.isVirtual.
        if (Thread.currentThread().getClass().getName().equals("java.lang.VirtualThread")) {
            timers.execute(this::runSteps);
        } else {
            runSteps();
        }
    }

    /** Has the timer's thread hand the step in. */
    public void executeSoon(Runnable step) {
        timers.execute(() -> execute(step));
    }

    /** At most so many threads, for work that may block. They start when they are needed, and end when they are idle. */
    public Executor newPool(String role, int size) {
        ThreadPoolExecutor pool =
                new ThreadPoolExecutor(size, size, 10, SECONDS, new LinkedBlockingQueue<>(), daemons(role));
        pool.allowCoreThreadTimeOut(true);
        pools.add(pool);
        return work -> submit(pool, () -> runLogged(work, "A callback of the lock client failed"));
    }

    public static boolean isThreadOf(String role) {
        return Thread.currentThread().getName().equals(THREAD_PREFIX + role);
    }

    /** Drops the timers, and has the threads end when they are idle. A release or a listener can still come late. */
    public void stop() {
        timers.getQueue().removeIf(task -> ((Delayed) task).getDelay(NANOSECONDS) > 0);
        for (ThreadPoolExecutor pool : pools) {
            pool.setKeepAliveTime(1, MILLISECONDS);
            pool.allowCoreThreadTimeOut(true);
        }
    }

    @SuppressWarnings("FutureReturnValueIgnored") // The retry handles its own failure.
    private void submit(ThreadPoolExecutor pool, Runnable work) {
        try {
            pool.execute(work);
        } catch (OutOfMemoryError cannotStartThread) {
            // It waits for one of the pool's other threads. If there is none, starting one is tried again.
            pool.remove(work);
            if (pool.getPoolSize() > 0) {
                pool.getQueue().add(work);
            } else {
                timers.schedule(() -> submit(pool, work), 100, MILLISECONDS);
            }
        }
    }

    private void runSteps() {
        while (!steps.isEmpty() && isRunning.compareAndSet(false, true)) {
            int left = STEPS_PER_TURN;
            try {
                for (Runnable step; left > 0 && (step = steps.poll()) != null; left--) {
                    runLogged(step, "A step of the lock client failed");
                }
            } finally {
                isRunning.set(false);
            }
            if (left == 0) {
                timers.execute(this::runSteps);
                return;
            }
        }
    }

    private static void runLogged(Runnable work, String message) {
        try {
            work.run();
        } catch (RuntimeException | Error e) {
            LOG.log(System.Logger.Level.ERROR, message, e);
        }
    }

    private static ThreadFactory daemons(String role) {
        return work -> {
            Thread thread = new Thread(null, work, THREAD_PREFIX + role, 0, false);
            thread.setDaemon(true);
            return thread;
        };
    }
}
