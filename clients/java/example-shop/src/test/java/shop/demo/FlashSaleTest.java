package shop.demo;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.InputStream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.MethodOrderer;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestMethodOrder;
import org.junit.jupiter.api.Timeout;
import redislock.testing.TestServer;
import shop.demo.Database.Tally;

@Timeout(600)
@TestMethodOrder(MethodOrderer.OrderAnnotation.class)
class FlashSaleTest {
    @AutoClose
    static TestServer redis;

    @AutoClose
    static MySql mysql;

    @AutoClose
    static Instance first;

    @AutoClose
    static Instance second;

    static FlashSale sale;

    @BeforeAll
    @Timeout(600)
    static void open() throws Exception {
        redis = TestServer.start();
        mysql = new MySql();
        first = new Instance(redis.port(), mysql.url());
        second = new Instance(redis.port(), mysql.url());
        sale = new FlashSale(redis, new Database(mysql.url()), first, second);
    }

    @Test
    void unlockingBeforeTheCommitOversellsAndSellsTwice() throws Exception {
        Tally tally = sale.control();
        assertThat(tally.sold()).isGreaterThan(100);
        assertThat(tally.buyersWithTwoOrders()).isPositive();
    }

    @Test
    void exactlyTheStockIsSoldAndNobodyHasTwoOrders() throws Exception {
        assertThat(sale.locked()).isEqualTo(new Tally(100, 0, 0));
    }

    @Test
    void theHealthEndpointListsTheLocks() throws Exception {
        try (InputStream body = first.uri("/actuator/health/redisLock").toURL().openStream()) {
            assertThat(new String(body.readAllBytes(), UTF_8)).contains("\"UP\"");
        }
    }

    @Test
    @Order(Integer.MAX_VALUE)
    void theSameHoldsWhenTheHolderIsKilled() throws Exception {
        assertThat(sale.lockedWithKill()).isEqualTo(new Tally(100, 0, 0));
        assertThat(second.isAlive()).isFalse();
    }
}
