package redislock.spring.test;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static redislock.spring.test.Apps.until;

import jakarta.persistence.Entity;
import jakarta.persistence.EntityManager;
import jakarta.persistence.EntityManagerFactory;
import jakarta.persistence.Id;
import jakarta.persistence.PersistenceContext;
import jakarta.persistence.PostPersist;
import javax.sql.DataSource;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.orm.jpa.JpaTransactionManager;
import org.springframework.orm.jpa.LocalContainerEntityManagerFactoryBean;
import org.springframework.orm.jpa.persistenceunit.PersistenceManagedTypes;
import org.springframework.orm.jpa.vendor.HibernateJpaVendorAdapter;
import org.springframework.transaction.IllegalTransactionStateException;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.support.TransactionTemplate;
import redislock.LockLostException;
import redislock.RedisLocks;
import redislock.spring.Locked;
import redislock.testing.TestServer;

/** Hibernate writes only at the commit, after the method has returned. The pool's default is REPEATABLE READ, as MySQL's. */
class JpaTest {
    @Entity(name = "Ticket")
    static class Ticket {
        @Id
        long id;

        @PostPersist
        void noteTheLock() {
            modeAtInsert = redis.lockInfo("k", "mode");
        }
    }

    static class Jpa {
        @Bean
        LocalContainerEntityManagerFactoryBean entityManagerFactory(DataSource dataSource) {
            var factory = new LocalContainerEntityManagerFactoryBean();
            factory.setDataSource(dataSource);
            factory.setJpaVendorAdapter(new HibernateJpaVendorAdapter());
            factory.setManagedTypes(PersistenceManagedTypes.of(Ticket.class.getName()));
            return factory;
        }

        @Bean
        JpaTransactionManager transactionManager(EntityManagerFactory factory) {
            return new JpaTransactionManager(factory);
        }
    }

    static class Service {
        @PersistenceContext
        EntityManager entities;

        @Locked(value = "'k'", lease = "3s")
        @Transactional
        public void sell(Runnable afterwards) {
            entities.persist(new Ticket());
            afterwards.run();
        }
    }

    @AutoClose
    static TestServer redis;

    @AutoClose
    static ConfigurableApplicationContext app;

    static Service service;
    static JdbcTemplate sql;
    static Object modeAtInsert;

    @BeforeAll
    static void start() {
        redis = TestServer.start();
        app = Apps.on(redis, Jpa.class, Service.class)
                .properties("spring.datasource.hikari.transaction-isolation=TRANSACTION_REPEATABLE_READ")
                .run();
        service = app.getBean(Service.class);
        sql = app.getBean(JdbcTemplate.class);
        sql.execute("CREATE TABLE Ticket (id BIGINT)");
    }

    @BeforeEach
    void reset() {
        modeAtInsert = null;
        sql.execute("DELETE FROM Ticket");
    }

    static int rows() {
        return sql.queryForObject("SELECT COUNT(*) FROM Ticket", Integer.class);
    }

    static void assertSoldUnderTheLock() {
        assertThat(modeAtInsert).isEqualTo("exclusive");
        assertThat(rows()).isOne();
        assertThat(redis.lockInfo("k", "mode")).isEqualTo("free");
    }

    @Test
    void theFlushIsUnderTheLock() {
        service.sell(() -> assertThat(modeAtInsert).isNull());
        assertSoldUnderTheLock();
    }

    @Test
    void theCallersTransactionIsJoinedOnlyAtReadCommitted() {
        var caller = new TransactionTemplate(app.getBean(JpaTransactionManager.class));
        assertThatThrownBy(() -> caller.executeWithoutResult(status -> service.sell(() -> {})))
                .isInstanceOf(IllegalTransactionStateException.class);

        caller.setIsolationLevel(TransactionDefinition.ISOLATION_READ_COMMITTED);
        caller.executeWithoutResult(status -> service.sell(() -> {}));
        assertSoldUnderTheLock();
    }

    @Test
    void aLossRollsBack() {
        assertThatThrownBy(() -> service.sell(JpaTest::lose)).isInstanceOf(LockLostException.class);
        assertThat(rows()).isZero();
    }

    static void lose() {
        redis.call("DEL", "k");
        until(() -> !app.getBean(RedisLocks.class).getLock("k").isValid());
    }
}
