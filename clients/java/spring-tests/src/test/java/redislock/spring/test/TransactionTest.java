package redislock.spring.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.assertj.core.api.Assertions.fail;
import static org.springframework.transaction.TransactionDefinition.ISOLATION_READ_COMMITTED;
import static org.springframework.transaction.TransactionDefinition.ISOLATION_REPEATABLE_READ;
import static org.springframework.transaction.TransactionDefinition.ISOLATION_SERIALIZABLE;
import static redislock.spring.test.Apps.until;

import io.lettuce.core.RedisClient;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import javax.sql.DataSource;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.aop.Advisor;
import org.springframework.aop.support.NameMatchMethodPointcutAdvisor;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Role;
import org.springframework.core.Ordered;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.transaction.IllegalTransactionStateException;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.annotation.AnnotationTransactionAttributeSource;
import org.springframework.transaction.annotation.EnableTransactionManagement;
import org.springframework.transaction.annotation.Isolation;
import org.springframework.transaction.annotation.Propagation;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.interceptor.TransactionInterceptor;
import org.springframework.transaction.support.DefaultTransactionStatus;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;
import redislock.LockLostException;
import redislock.RedisLocks;
import redislock.spring.Locked;
import redislock.testing.TestServer;

class TransactionTest {
    /** Notes whether the server has the lock as each transaction begins, and once it has ended. */
    static class WatchedTransactions extends DataSourceTransactionManager {
        WatchedTransactions(DataSource dataSource) {
            super(dataSource);
            setTransactionExecutionListeners(List.of());
        }

        @Override
        protected void doBegin(Object transaction, TransactionDefinition definition) {
            note("begin");
            super.doBegin(transaction, definition);
        }

        @Override
        protected void doCommit(DefaultTransactionStatus status) {
            super.doCommit(status);
            note("commit");
        }

        @Override
        protected void doRollback(DefaultTransactionStatus status) {
            super.doRollback(status);
            note("rollback");
        }
    }

    static class Service {
        @Locked("'k'")
        @Transactional
        public void required(Runnable work) {
            work.run();
        }

        @Locked("'k'")
        public void plain(Runnable work) {
            work.run();
        }

        @Locked("'k'")
        @Transactional(propagation = Propagation.REQUIRES_NEW)
        public void requiresNew(Runnable work) {
            work.run();
        }

        @Locked("'k'")
        @Transactional(propagation = Propagation.NOT_SUPPORTED)
        public void notSupported(Runnable work) {
            work.run();
        }

        @Locked("'k'")
        @Transactional(propagation = Propagation.NESTED)
        public void nested(Runnable work) {
            work.run();
        }

        @Locked("'k'")
        @Transactional(isolation = Isolation.SERIALIZABLE)
        public void serializable(Runnable work) {
            work.run();
        }

        @Locked("'other'")
        public void otherKey() {}

        @Locked(value = "'k'", allowStaleSnapshot = true)
        @Transactional
        public void allowing(Runnable work) {
            work.run();
        }

        @Locked(value = "'k'", lease = "3s")
        @Transactional
        public void brief(Runnable work) {
            work.run();
        }

        @Locked(value = "'k'", lease = "3s")
        public void briefPlain(Runnable work) {
            work.run();
        }
    }

    @EnableTransactionManagement(order = 0, proxyTargetClass = true)
    static class EarlyTransactions {}

    @EnableTransactionManagement(order = Ordered.HIGHEST_PRECEDENCE, proxyTargetClass = true)
    static class EarliestTransactions {}

    static class OwnAdvice {
        @Bean
        @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
        static Advisor transactionsByName(BeanFactory beans) {
            var advice = new TransactionInterceptor();
            advice.setBeanFactory(beans);
            advice.setTransactionAttributeSource(new AnnotationTransactionAttributeSource());
            var advisor = new NameMatchMethodPointcutAdvisor(advice);
            advisor.setMappedName("requiresNew");
            advisor.setOrder(1);
            return advisor;
        }
    }

    static final List<String> events = new ArrayList<>();

    @AutoClose
    static TestServer redis;

    @AutoClose
    static ConfigurableApplicationContext app;

    static Service service;
    static JdbcTemplate sql;

    @BeforeAll
    static void start() {
        redis = TestServer.start();
        app = Apps.start(redis, Service.class, WatchedTransactions.class);
        service = app.getBean(Service.class);
        sql = app.getBean(JdbcTemplate.class);
        sql.execute("CREATE TABLE orders (id INT)");
    }

    @BeforeEach
    void reset() {
        events.clear();
        sql.execute("DELETE FROM orders");
    }

    @AfterEach
    void nothingStaysLocked() {
        until(() -> redis.call("DBSIZE").equals(0L));
    }

    static void note(String event) {
        events.add(event + " " + redis.lockInfo("k", "mode"));
    }

    static void write() {
        sql.execute("INSERT INTO orders VALUES (1)");
    }

    static void writeAndFail() {
        write();
        throw new ArithmeticException();
    }

    static int rows() {
        return sql.queryForObject("SELECT COUNT(*) FROM orders", Integer.class);
    }

    static void lose() {
        redis.call("DEL", "k");
        until(() -> !app.getBean(RedisLocks.class).getLock("k").isValid());
    }

    static void writeAndLose() {
        write();
        lose();
    }

    static void inTransaction(Runnable work) {
        inTransaction(TransactionDefinition.ISOLATION_DEFAULT, work);
    }

    static void inTransaction(int isolation, Runnable work) {
        TransactionTemplate template = new TransactionTemplate(app.getBean(PlatformTransactionManager.class));
        template.setIsolationLevel(isolation);
        template.executeWithoutResult(status -> work.run());
    }

    @Test
    void theLockIsAroundTheCommit() {
        service.required(TransactionTest::write);
        note("return");
        assertThat(events).containsExactly("begin exclusive", "commit exclusive", "return free");
        assertThat(rows()).isOne();
    }

    @Test
    void theLockIsAroundTheRollback() {
        assertThatThrownBy(() -> service.required(TransactionTest::writeAndFail))
                .isInstanceOf(ArithmeticException.class);
        note("return");
        assertThat(events).containsExactly("begin exclusive", "rollback exclusive", "return free");
    }

    @Test
    void theOrderOfTheTransactionAdviceDoesNotMatter() {
        try (var early = Apps.start(redis, Service.class, WatchedTransactions.class, EarlyTransactions.class)) {
            early.getBean(Service.class).required(() -> {});
            assertThat(events).containsExactly("begin exclusive", "commit exclusive");
        }
        events.clear();
        try (var earliest = Apps.start(redis, Service.class, WatchedTransactions.class, EarliestTransactions.class)) {
            earliest.getBean(Service.class).required(() -> {});
            assertThat(events).endsWith("commit exclusive");
            earliest.getBean(Service.class).requiresNew(() -> {});
            assertThat(events).endsWith("commit exclusive");
        }
    }

    @Test
    void adviceOfTheApplicationsOwnMayBeginTheTransactionFirst() {
        try (var own = Apps.start(redis, Service.class, WatchedTransactions.class, OwnAdvice.class)) {
            own.getBean(Service.class).requiresNew(() -> {});
            note("return");
            assertThat(events)
                    .containsExactly(
                            "begin free", "begin exclusive", "commit exclusive", "commit exclusive", "return free");
        }
    }

    @Test
    void theLockStaysUntilTheCallersCommit() {
        List<Runnable> calls = List.of(
                () -> service.required(TransactionTest::write),
                () -> service.plain(TransactionTest::write),
                () -> service.nested(TransactionTest::write),
                () -> {
                    service.required(TransactionTest::write);
                    service.required(TransactionTest::write);
                });
        for (Runnable call : calls) {
            events.clear();
            inTransaction(call);
            note("return");
            assertThat(events).containsExactly("begin free", "commit exclusive", "return free");
        }
    }

    @Test
    void theLockStaysUntilTheCallersRollback() {
        assertThatThrownBy(() -> inTransaction(() -> service.required(TransactionTest::writeAndFail)))
                .isInstanceOf(ArithmeticException.class);
        note("return");
        assertThat(events).containsExactly("begin free", "rollback exclusive", "return free");
    }

    @Test
    void aTransactionOfItsOwnEndsTheHoldWhateverTheCallers() {
        inTransaction(ISOLATION_SERIALIZABLE, () -> service.requiresNew(TransactionTest::write));
        assertThat(events).containsExactly("begin free", "begin exclusive", "commit exclusive", "commit free");
    }

    @Test
    void aCallJustBeforeTheCommitJoinsIt() {
        inTransaction(() -> TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronization() {
            @Override
            public void beforeCompletion() {
                service.plain(TransactionTest::write);
            }
        }));
        note("return");
        assertThat(events).containsExactly("begin free", "commit exclusive", "return free");
    }

    /** The second is where {@code @TransactionalEventListener} runs. Returns what each threw, which Spring may only log. */
    static List<Throwable> inBothCallbacksAfterTheCommit(Consumer<Runnable> transaction, Runnable call) {
        List<Throwable> thrown = new ArrayList<>();
        transaction.accept(() ->
                TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronization() {
                    @Override
                    public void afterCommit() {
                        thrown.add(catchThrowable(call::run));
                    }

                    @Override
                    public void afterCompletion(int status) {
                        thrown.add(catchThrowable(call::run));
                    }
                }));
        return thrown;
    }

    /** JDBC would commit its statements as the connection goes back to the pool, which is after every callback. */
    @Test
    void joiningATransactionThatHasEndedIsAnError() {
        for (Consumer<Runnable> method :
                List.<Consumer<Runnable>>of(service::plain, service::required, service::allowing)) {
            assertThat(inBothCallbacksAfterTheCommit(
                            TransactionTest::inTransaction, () -> method.accept(TransactionTest::write)))
                    .hasSize(2)
                    .allSatisfy(error -> assertThat(error)
                            .isInstanceOf(IllegalTransactionStateException.class)
                            .hasMessageContainingAll("Service.", "REQUIRES_NEW"));
        }
        assertThat(rows()).isZero();
    }

    @Test
    void afterTheCommitAMethodMayStayOutsideOrReenter() {
        assertThat(inBothCallbacksAfterTheCommit(
                        TransactionTest::inTransaction, () -> service.requiresNew(TransactionTest::write)))
                .containsExactly(null, null);
        assertThat(inBothCallbacksAfterTheCommit(
                        TransactionTest::inTransaction, () -> service.notSupported(TransactionTest::write)))
                .containsExactly(null, null);
        assertThat(rows()).isEqualTo(4);
        assertThat(inBothCallbacksAfterTheCommit(service::required, () -> service.plain(() -> note("callback"))))
                .containsExactly(null, null);
        assertThat(events).endsWith("commit exclusive", "callback exclusive", "callback exclusive");
    }

    @Test
    void aTransactionThatEndsInsideTheCallersDoesNotEndThatOne() {
        inTransaction(() -> {
            service.requiresNew(TransactionTest::write);
            service.nested(TransactionTest::write);
            service.required(TransactionTest::write);
        });
        assertThat(events).endsWith("commit exclusive");
        assertThat(rows()).isEqualTo(3);
    }

    @ParameterizedTest
    @ValueSource(ints = {ISOLATION_REPEATABLE_READ, ISOLATION_SERIALIZABLE})
    void joiningAboveReadCommittedIsAnErrorUnlessAllowed(int isolation) {
        assertThatThrownBy(() -> inTransaction(isolation, () -> service.required(() -> fail("It ran"))))
                .isInstanceOf(IllegalTransactionStateException.class)
                .hasMessageContainingAll("Service.required", "allowStaleSnapshot");
        assertThat(events).containsExactly("begin free", "rollback free");

        inTransaction(isolation, () -> service.allowing(TransactionTest::write));
        assertThat(events).endsWith("commit exclusive");
    }

    @Test
    void soIsJoiningAtAHighDefaultOfTheDatabase() {
        try (var high = Apps.on(redis, Service.class)
                .properties("spring.datasource.hikari.transaction-isolation=TRANSACTION_REPEATABLE_READ")
                .run()) {
            Service its = high.getBean(Service.class);
            TransactionTemplate template = high.getBean(TransactionTemplate.class);
            assertThatThrownBy(() -> template.executeWithoutResult(status -> its.required(() -> fail("It ran"))))
                    .isInstanceOf(IllegalTransactionStateException.class);

            template.setIsolationLevel(ISOLATION_READ_COMMITTED);
            template.executeWithoutResult(status -> its.required(() -> note("ran")));
            assertThat(events).containsExactly("ran exclusive");
        }
    }

    @Test
    void aSnapshotThatIsYoungerThanTheLockIsNoError() {
        service.serializable(() -> service.required(TransactionTest::write));
        assertThat(rows()).isOne();
        assertThatThrownBy(() -> service.serializable(service::otherKey))
                .isInstanceOf(IllegalTransactionStateException.class);
    }

    static void assertRolledBack(Runnable call) {
        assertThatThrownBy(call::run).isInstanceOf(LockLostException.class).hasMessageContaining("Service.brief");
        assertThat(events).endsWith("rollback free");
        assertThat(rows()).isZero();
    }

    @Test
    void aLossRollsBackTheMethodsTransaction() {
        assertRolledBack(() -> service.brief(TransactionTest::writeAndLose));
    }

    @Test
    void aLossRollsBackATransactionThatTheMethodBegins() {
        assertRolledBack(() -> service.briefPlain(() -> inTransaction(TransactionTest::writeAndLose)));
    }

    @Test
    void aLossAfterTheReturnRollsBackTheCallersTransaction() {
        assertRolledBack(() -> inTransaction(() -> {
            service.brief(TransactionTest::write);
            lose();
        }));
    }

    @Test
    void aCallerCannotCommitByCatchingTheLoss() {
        // Not a bean, so that only the synchronization stands in the way.
        TransactionTemplate template = new TransactionTemplate(new WatchedTransactions(app.getBean(DataSource.class)));
        assertRolledBack(() -> template.executeWithoutResult(
                status -> assertThatThrownBy(() -> service.briefPlain(TransactionTest::writeAndLose))
                        .isInstanceOf(LockLostException.class)));
    }

    @Test
    void aLossInTheLastCallbackStillRollsBack() {
        assertRolledBack(() -> service.brief(() -> {
            write();
            TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronization() {
                @Override
                public void beforeCompletion() {
                    lose();
                }
            });
        }));
    }

    @Test
    void takingTheLockAnewDoesNotHideALoss() {
        assertThatThrownBy(() -> service.brief(() -> {
                    writeAndLose();
                    var lock = app.getBean(RedisLocks.class).getLock("k");
                    assertThat(lock.isHeldByCurrentThread()).isFalse();
                    assertThat(lock.tryLock()).isTrue();
                }))
                .isInstanceOf(LockLostException.class);
        assertThat(rows()).isZero();
    }

    @Test
    void norDoesItUnderRedlockWhichHasNoFence() {
        try (RedisClient client = RedisClient.create(redis.uri());
                RedisLocks own = RedisLocks.builder().buildRedlock(List.of(client));
                var other = Apps.on(redis, Service.class)
                        .initializers(context -> context.getBeanFactory().registerSingleton("own", own))
                        .run()) {
            JdbcTemplate its = other.getBean(JdbcTemplate.class);
            its.execute("CREATE TABLE sales (id INT)");
            Service bean = other.getBean(Service.class);
            assertThatThrownBy(() -> bean.brief(() -> {
                        its.execute("INSERT INTO sales VALUES (1)");
                        redis.call("DEL", "k");
                        until(() -> !own.getLock("k").isValid());
                        bean.plain(() -> {});
                    }))
                    .isInstanceOf(LockLostException.class);
            assertThat(its.queryForList("SELECT * FROM sales")).isEmpty();
        }
    }

    @Test
    void aRefusedReleaseDoesNotPassForAMethodThatDidNotRun() {
        try {
            service.brief(() -> {
                write();
                redis.call("ACL", "SETUSER", "default", "-lock.release");
            });
        } finally {
            redis.call("ACL", "SETUSER", "default", "+lock.release");
        }
        assertThat(rows()).isOne();
    }

    @Test
    void aFrozenServerRollsBackByTheLocalClock() {
        assertThatThrownBy(() -> service.brief(() -> {
                    write();
                    redis.call("CLIENT", "PAUSE", "60000", "WRITE");
                    until(() -> !app.getBean(RedisLocks.class).getLock("k").isValid());
                    redis.call("CLIENT", "UNPAUSE");
                }))
                .isInstanceOf(LockLostException.class);
        assertThat(rows()).isZero();
    }
}
