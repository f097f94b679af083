package redislock.spring;

import java.util.ArrayList;
import java.util.List;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.core.PriorityOrdered;
import org.springframework.transaction.ConfigurableTransactionManager;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.TransactionExecutionListener;
import org.springframework.transaction.support.DefaultTransactionStatus;

/**
 * Has every transaction manager roll back rather than commit under a lost {@link Locked} hold. Advice would miss the
 * transactions that the method begins by itself, or through other beans.
 */
final class CommitGuard implements BeanPostProcessor, PriorityOrdered {
    // It runs after all synchronizations, just before the commit. An exception from it leads to a rollback.
    private static final TransactionExecutionListener LISTENER = new TransactionExecutionListener() {
        @Override
        public void beforeCommit(TransactionExecution transaction) {
            LockedCall.checkAllHeld();
            if (transaction instanceof DefaultTransactionStatus status && status.isNewSynchronization()) {
                CallerTransaction.watchCommit();
            }
        }
    };

    @Override
    public Object postProcessAfterInitialization(Object bean, String name) {
        if (bean instanceof PlatformTransactionManager && bean instanceof ConfigurableTransactionManager manager) {
            // The application may have set a list that cannot be added to.
            List<TransactionExecutionListener> listeners = new ArrayList<>(manager.getTransactionExecutionListeners());
            listeners.add(LISTENER);
            manager.setTransactionExecutionListeners(listeners);
        }
        return bean;
    }

    @Override
    public int getOrder() {
        return LOWEST_PRECEDENCE;
    }
}
