package redislock.spring.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static redislock.spring.test.Apps.until;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Supplier;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.transaction.IllegalTransactionStateException;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.reactive.AbstractReactiveTransactionManager;
import org.springframework.transaction.reactive.GenericReactiveTransaction;
import org.springframework.transaction.reactive.TransactionSynchronizationManager;
import org.springframework.transaction.reactive.TransactionalOperator;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import redislock.LockException;
import redislock.spring.LockBusyException;
import redislock.spring.Locked;
import redislock.testing.TestServer;

class ReactiveTest {
    static final List<String> events = new CopyOnWriteArrayList<>();

    static class Service {
        @Locked(value = "'k'", waitTime = "0")
        public <T> Mono<T> one(Supplier<Mono<T>> work) {
            return work.get();
        }

        @Locked(value = "'k'", waitTime = "0", onBusy = Locked.OnBusy.SKIP)
        public Flux<Object> many() {
            return Flux.range(0, 2).map(index -> mode());
        }

        @Locked("'k'")
        @Transactional
        public Mono<String> inTransaction() {
            return Mono.just("done");
        }
    }

    /** Notes the lock's mode at each step. */
    static class Transactions extends AbstractReactiveTransactionManager {
        @Override
        protected Object doGetTransaction(TransactionSynchronizationManager manager) {
            return manager;
        }

        @Override
        protected Mono<Void> doBegin(
                TransactionSynchronizationManager manager, Object transaction, TransactionDefinition terms) {
            return Mono.fromRunnable(() -> events.add("begin " + mode()));
        }

        @Override
        protected Mono<Void> doCommit(TransactionSynchronizationManager manager, GenericReactiveTransaction status) {
            return Mono.fromRunnable(() -> events.add("commit " + mode()));
        }

        @Override
        protected Mono<Void> doRollback(TransactionSynchronizationManager manager, GenericReactiveTransaction status) {
            return Mono.empty();
        }
    }

    @AutoClose
    static TestServer redis;

    @AutoClose
    static ConfigurableApplicationContext app;

    static Service service;

    @BeforeAll
    static void start() {
        redis = TestServer.start();
        app = Apps.start(redis, Service.class, Transactions.class);
        service = app.getBean(Service.class);
    }

    @BeforeEach
    void reset() {
        redis.call("FLUSHALL");
        events.clear();
    }

    static Object mode() {
        return redis.lockInfo("k", "mode");
    }

    @Test
    void theMethodRunsUnderTheLockAtEachSubscription() {
        Mono<Boolean> call = service.one(() -> Mono.just(events.add("body " + mode())));
        assertThat(events).isEmpty();
        call.block();
        call.block();
        assertThat(events).containsExactly("body exclusive", "body exclusive");
        assertThat(service.many().collectList().block()).containsExactly("exclusive", "exclusive");
        assertThat(mode()).isEqualTo("free");
    }

    @Test
    void anErrorAndACancellationRelease() {
        assertThatThrownBy(service.one(() -> Mono.error(new ArithmeticException()))::block)
                .isInstanceOf(ArithmeticException.class);
        assertThat(mode()).isEqualTo("free");
        Disposable subscription = service.one(Mono::never).subscribe();
        until(() -> mode().equals("exclusive"));
        subscription.dispose();
        until(() -> mode().equals("free"));
    }

    @Test
    void aRefusedReleaseDoesNotPassForAMethodThatDidNotRun() {
        try {
            assertThat(service.one(() -> Mono.just(redis.call("ACL", "SETUSER", "default", "-lock.release")))
                            .block())
                    .isEqualTo("OK");
        } finally {
            redis.call("ACL", "SETUSER", "default", "+lock.release");
        }
    }

    @Test
    void aBusyLockIsAnErrorOrIsSkipped() {
        redis.call("LOCK.ACQUIRE", "k", "rival", "600000");
        assertThatThrownBy(service.one(Mono::empty)::block)
                .isInstanceOf(LockBusyException.class)
                .isInstanceOf(LockException.class);
        assertThat(service.many().collectList().block()).isEmpty();
    }

    @Test
    void theLockIsOutsideTheMethodsTransactionAndJoinsNoCallers() {
        assertThat(service.inTransaction().block()).isEqualTo("done");
        assertThat(events).containsExactly("begin exclusive", "commit exclusive");
        TransactionalOperator caller = TransactionalOperator.create(app.getBean(Transactions.class));
        assertThatThrownBy(caller.transactional(service.inTransaction())::block)
                .isInstanceOf(IllegalTransactionStateException.class);
    }
}
