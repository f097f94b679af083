package redislock.spring;

import java.sql.Connection;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.OptionalInt;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.aop.support.AopUtils;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.transaction.IllegalTransactionStateException;
import org.springframework.transaction.interceptor.TransactionAttributeSource;
import org.springframework.util.function.SingletonSupplier;
import redislock.DistributedLock;
import redislock.LockException;
import redislock.LockRequest;
import redislock.RedisLocks;

/** Takes the lock of a {@link Locked} method. */
final class LockedInterceptor implements MethodInterceptor {
    private static final Log LOG = LogFactory.getLog(Locked.class);

    private final LockedMethods methods;
    // Looked up at the first call: advice is made before the application's beans can be.
    private final SingletonSupplier<RedisLocks> locks;
    private final SingletonSupplier<RedisLockProperties> properties;
    private final SingletonSupplier<List<TransactionAttributeSource>> transactionAttributes;
    private final Set<String> warned = ConcurrentHashMap.newKeySet();

    LockedInterceptor(LockedMethods methods, BeanFactory beans) {
        this.methods = methods;
        locks = SingletonSupplier.of(() -> beans.getBean(RedisLocks.class));
        properties = SingletonSupplier.of(() -> beans.getBean(RedisLockProperties.class));
        transactionAttributes = SingletonSupplier.of(() ->
                beans.getBeanProvider(TransactionAttributeSource.class).stream().toList());
    }

    @Override
    public @Nullable Object invoke(MethodInvocation invocation) throws Throwable {
        Class<?> type = AopUtils.getTargetClass(Objects.requireNonNull(invocation.getThis()));
        LockedMethod method = methods.find(invocation.getMethod(), type).orElseThrow();
        List<String> keys = method.keys(invocation.getArguments());
        LockRequest request = method.request(locks.obtain(), keys);
        Duration waitTime = method.waitTime().orElse(properties.obtain().waitTime());
        if (method.isReactive()) {
            boolean wouldJoin = CallerTransaction.wouldBeJoinedBy(invocation, type, transactionAttributes.obtain());
            return new ReactiveCall(method, (ProxyMethodInvocation) invocation, keys)
                    .under(request, waitTime, wouldJoin);
        }
        boolean joins = CallerTransaction.isJoinedBy(invocation, type, transactionAttributes.obtain());
        boolean hasEnded = joins && CallerTransaction.hasEnded();
        if (joins && !LockedCall.enclosingCallsHold(keys)) {
            if (hasEnded) {
                throw new IllegalTransactionStateException("@Locked " + method.name()
                        + " would join a transaction that has ended, so its writes could be committed after the release."
                        + " Give it @Transactional with the propagation REQUIRES_NEW or NOT_SUPPORTED.");
            }
            if (!method.allowsStaleSnapshot()) {
                refuseStaleSnapshot(method);
            }
        }

        DistributedLock lock = request.asLock();
        try {
            if (!lock.tryLock(TimeUnit.NANOSECONDS.convert(waitTime), TimeUnit.NANOSECONDS)) {
                return method.answerBusy(keys, waitTime);
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            throw new LockException(
                    "%s was interrupted while it waited for %s".formatted(method.name(), Keys.show(keys)), e);
        }
        LockedCall call = new LockedCall(method, keys, lock);
        return joins && !hasEnded ? call.runInCallerTransaction(invocation) : call.runAndRelease(invocation);
    }

    private void refuseStaleSnapshot(LockedMethod method) {
        OptionalInt isolation = CallerTransaction.isolation();
        if (isolation.isEmpty()) {
            if (warned.add(method.name())) {
                LOG.warn("@Locked " + method.name() + " joins a transaction of unknown isolation. If that reads from a"
                        + " snapshot, take the lock before it begins; if not, set allowStaleSnapshot.");
            }
        } else if (isolation.getAsInt() > Connection.TRANSACTION_READ_COMMITTED) {
            throw new IllegalTransactionStateException("@Locked " + method.name()
                    + " would join an open transaction above READ COMMITTED, whose snapshot may be older than the lock."
                    + " Put @Locked on the method that begins it, lower its isolation, or set allowStaleSnapshot.");
        }
    }
}
