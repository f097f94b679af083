package redislock.spring;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.OptionalInt;
import java.util.Set;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.aop.framework.Advised;
import org.springframework.jdbc.datasource.ConnectionHolder;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.TransactionSystemException;
import org.springframework.transaction.interceptor.TransactionAspectSupport;
import org.springframework.transaction.interceptor.TransactionAttributeSource;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.util.ClassUtils;

/** Questions about the transaction that is open when a {@link Locked} method is called. */
final class CallerTransaction {
    private static final boolean HAS_JDBC = ClassUtils.isPresent(
            "org.springframework.jdbc.datasource.ConnectionHolder", CallerTransaction.class.getClassLoader());
    private static final Set<Integer> STAYS_OUTSIDE = Set.of(
            TransactionDefinition.PROPAGATION_REQUIRES_NEW,
            TransactionDefinition.PROPAGATION_NOT_SUPPORTED,
            TransactionDefinition.PROPAGATION_NEVER);

    private CallerTransaction() {}

    /** A method with no {@code @Transactional} of its own joins too, since its statements do. */
    static boolean isJoinedBy(MethodInvocation call, Class<?> type, List<TransactionAttributeSource> attributes) {
        return TransactionSynchronizationManager.isActualTransactionActive() && wouldBeJoinedBy(call, type, attributes);
    }

    /** As {@link #isJoinedBy}, supposing that a transaction is open. */
    static boolean wouldBeJoinedBy(MethodInvocation call, Class<?> type, List<TransactionAttributeSource> attributes) {
        boolean staysOutside = attributes.stream()
                .map(source -> source.getTransactionAttribute(call.getMethod(), type))
                .filter(Objects::nonNull)
                .anyMatch(attribute -> STAYS_OUTSIDE.contains(attribute.getPropagationBehavior()));
        return !staysOutside || followsTransactionAdvice(call);
    }

    /** Then the propagation has had its effect, and the open transaction is the method's own. */
    private static boolean followsTransactionAdvice(MethodInvocation call) {
        return call instanceof ProxyMethodInvocation proxied
                && proxied.getProxy() instanceof Advised proxy
                && Arrays.stream(proxy.getAdvisors())
                        .takeWhile(advisor -> !(advisor instanceof LockedAdvisor))
                        .anyMatch(advisor -> advisor.getAdvice() instanceof TransactionAspectSupport);
    }

    /** True in its afterCommit and afterCompletion callbacks, where Spring still lets statements join it. */
    static boolean hasEnded() {
        return !TransactionSynchronizationManager.isSynchronizationActive()
                || TransactionSynchronizationManager.getSynchronizations().stream()
                        .anyMatch(each -> each instanceof CommitWatch watch && watch.committed);
    }

    /** Lets {@link #hasEnded} tell of the commit that is about to be made. */
    static void watchCommit() {
        TransactionSynchronizationManager.registerSynchronization(new CommitWatch());
    }

    /** Returns a level of {@link Connection}, or nothing if neither Spring nor JDBC knows it. */
    static OptionalInt isolation() {
        Integer declared = TransactionSynchronizationManager.getCurrentTransactionIsolationLevel();
        if (declared != null) {
            return OptionalInt.of(declared);
        }
        // The database's default may be higher: MySQL's is REPEATABLE READ.
        return HAS_JDBC ? Jdbc.isolation() : OptionalInt.empty();
    }

    private static final class CommitWatch implements TransactionSynchronization {
        private boolean committed;

        @Override
        public int getOrder() {
            return HIGHEST_PRECEDENCE;
        }

        @Override
        public void afterCommit() {
            committed = true;
        }
    }

    /** Apart, so that spring-jdbc stays optional. */
    private static final class Jdbc {
        static OptionalInt isolation() {
            return TransactionSynchronizationManager.getResourceMap().values().stream()
                    .filter(ConnectionHolder.class::isInstance)
                    .map(ConnectionHolder.class::cast)
                    .filter(holder -> holder.getConnectionHandle() != null)
                    .mapToInt(Jdbc::isolationOf)
                    .max();
        }

        private static int isolationOf(ConnectionHolder holder) {
            try {
                return holder.getConnection().getTransactionIsolation();
            } catch (SQLException e) {
                throw new TransactionSystemException("Could not read the open transaction's isolation level", e);
            }
        }
    }
}
