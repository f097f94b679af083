package shop;

import java.time.Duration;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.LockSupport;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import redislock.RedisLocks;
import redislock.spring.Locked;

/** Sells each buyer at most one unit, while there is stock. */
@Service
class Checkout {
    enum Answer {
        SOLD,
        ALREADY_ORDERED,
        SOLD_OUT
    }

    private static final Duration COMMIT_TIME = Duration.ofMillis(10);

    private final JdbcClient database;
    private final RedisLocks locks;

    Checkout(JdbcClient database, RedisLocks locks) {
        this.database = database;
        this.locks = locks;
    }

    @Locked("'stock:' + #item")
    @Transactional
    public Answer buy(String item, long buyer) {
        return sell(item, buyer);
    }

    /** The control, and the usual mistake: {@code finally} runs before the commit, so the next holder reads old rows. */
    @Transactional
    public Answer buyUnlockingBeforeCommit(String item, long buyer) {
        Lock lock = locks.getLock("stock:" + item);
        lock.lock();
        try {
            return sell(item, buyer);
        } finally {
            lock.unlock();
        }
    }

    private Answer sell(String item, long buyer) {
        if (number("SELECT COUNT(*) FROM orders WHERE item = ? AND buyer = ?", item, buyer) > 0) {
            return Answer.ALREADY_ORDERED;
        }
        int units = number("SELECT units FROM stock WHERE item = ?", item);
        if (units == 0) {
            return Answer.SOLD_OUT;
        }
        database.sql("UPDATE stock SET units = ? WHERE item = ?")
                .params(units - 1, item)
                .update();
        database.sql("INSERT INTO orders VALUES (?, ?)").params(item, buyer).update();
        slowTheCommit();
        return Answer.SOLD;
    }

    private int number(String query, Object... parameters) {
        return database.sql(query).params(parameters).query(Integer.class).single();
    }

    /** Stands for the network and the replica that a commit waits for in production. */
    private static void slowTheCommit() {
        TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronization() {
            @Override
            public void beforeCommit(boolean readOnly) {
                LockSupport.parkNanos(COMMIT_TIME.toNanos());
            }
        });
    }
}
