package redislock.spring;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import org.aopalliance.intercept.MethodInvocation;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import redislock.DistributedLock;
import redislock.LockException;
import redislock.LockLostException;

/** One call of a {@link Locked} method, from its grant to its release. */
final class LockedCall implements TransactionSynchronization {
    private static final Log LOG = LogFactory.getLog(Locked.class);
    private static final ThreadLocal<Deque<LockedCall>> RUNNING = ThreadLocal.withInitial(ArrayDeque::new);

    private final LockedMethod method;
    private final List<String> keys;
    private final DistributedLock lock;
    // They tell this hold from one that the thread takes after losing it.
    private List<String> grantedTokens = List.of();

    /** The current thread has just taken the lock. */
    LockedCall(LockedMethod method, List<String> keys, DistributedLock lock) {
        this.method = method;
        this.keys = keys;
        this.lock = lock;
    }

    /** Whether the calls that enclose this point already hold all these keys. */
    static boolean enclosingCallsHold(List<String> keys) {
        return keys.stream().allMatch(key -> RUNNING.get().stream().anyMatch(call -> call.keys.contains(key)));
    }

    /** Throws if a hold that the current transaction's work has relied on is lost. */
    static void checkAllHeld() {
        RUNNING.get().forEach(LockedCall::checkHeld);
        if (TransactionSynchronizationManager.isSynchronizationActive()) {
            for (TransactionSynchronization each : TransactionSynchronizationManager.getSynchronizations()) {
                if (each instanceof LockedCall call) {
                    call.checkHeld();
                }
            }
        }
    }

    @Nullable
    Object runAndRelease(MethodInvocation invocation) throws Throwable {
        // Unlike `finally`, this keeps the method's own exception when the release reports a loss.
        try (AutoCloseable release = this::release) {
            return run(invocation);
        }
    }

    /** Leaves the release to the end of the caller's transaction. */
    @Nullable
    Object runInCallerTransaction(MethodInvocation invocation) throws Throwable {
        TransactionSynchronizationManager.registerSynchronization(this);
        Object result = run(invocation);
        checkHeld();
        return result;
    }

    private @Nullable Object run(MethodInvocation invocation) throws Throwable {
        Deque<LockedCall> running = RUNNING.get();
        running.push(this);
        try {
            grantedTokens = lock.tokens();
            Object result = invocation.proceed();
            method.checkFinished(result);
            return result;
        } finally {
            running.pop();
        }
    }

    private void checkHeld() {
        if (!lock.isValid() || !lock.tokens().equals(grantedTokens)) {
            throw new LockLostException(
                    "%s has lost %s, so its transaction must not commit".formatted(method.name(), Keys.show(keys)));
        }
    }

    private void release() {
        try {
            lock.unlock();
        } catch (LockException e) {
            logFailedRelease(method, keys, e);
        }
    }

    /** If it were thrown, the caller would take it to mean that the method has not run, and might run it again. */
    static void logFailedRelease(LockedMethod method, List<String> keys, LockException e) {
        LOG.warn(
                "%s could not release %s, which will open when its lease ends"
                        .formatted(method.name(), Keys.show(keys)),
                e);
    }

    @Override
    public void beforeCommit(boolean readOnly) {
        checkHeld();
    }

    /** Spring logs what this throws. */
    @Override
    public void afterCompletion(int status) {
        lock.unlock();
    }
}
