package redislock.spring;

import org.aopalliance.aop.Advice;
import org.springframework.aop.Pointcut;
import org.springframework.aop.PointcutAdvisor;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.core.Ordered;
import org.springframework.transaction.interceptor.BeanFactoryTransactionAttributeSourceAdvisor;

/** Puts the lock just outside the transaction advice, and so inside method security. */
final class LockedAdvisor implements PointcutAdvisor, Ordered {
    private final ConfigurableListableBeanFactory beans;
    private final LockedMethods methods;
    private final LockedInterceptor interceptor;

    LockedAdvisor(ConfigurableListableBeanFactory beans) {
        this.beans = beans;
        methods = new LockedMethods(beans);
        interceptor = new LockedInterceptor(methods, beans);
    }

    @Override
    public Pointcut getPointcut() {
        return methods;
    }

    @Override
    public Advice getAdvice() {
        return interceptor;
    }

    /** Follows {@code @EnableTransactionManagement(order = ...)}. */
    @Override
    public int getOrder() {
        int transactions =
                beans.getBeansOfType(BeanFactoryTransactionAttributeSourceAdvisor.class, false, false).values().stream()
                        .mapToInt(Ordered::getOrder)
                        .min()
                        .orElse(LOWEST_PRECEDENCE);
        // If nothing can precede it, the method finds its transaction open, and the release still follows the commit.
        return transactions == HIGHEST_PRECEDENCE ? transactions : transactions - 1;
    }
}
