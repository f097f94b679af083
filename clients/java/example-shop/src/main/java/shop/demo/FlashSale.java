package shop.demo;

import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.function.IntConsumer;
import redislock.testing.TestServer;
import shop.demo.Database.Tally;

/** Three sales on two instances of the shop: {@code make demo-spring}. */
public final class FlashSale {
    private static final int UNITS = 100;
    private static final Tally RIGHT = new Tally(UNITS, 0, 0);

    private final TestServer redis;
    private final Database database;
    private final Instance victim;
    private final Crowd crowd;

    FlashSale(TestServer redis, Database database, Instance survivor, Instance victim) {
        this.redis = redis;
        this.database = database;
        this.victim = victim;
        crowd = new Crowd(List.of(survivor, victim));
    }

    public static void main(String[] arguments) throws Exception {
        System.out.printf("%d items, %d buyers who each click twice, two instances%n%n", UNITS, Crowd.BUYERS);
        try (TestServer redis = TestServer.start();
                MySql mysql = new MySql();
                Instance first = new Instance(redis.port(), mysql.url());
                Instance second = new Instance(redis.port(), mysql.url())) {
            FlashSale sale = new FlashSale(redis, new Database(mysql.url()), first, second);
            System.out.printf("%-38s %5s %5s %23s%n", "", "Sold", "Left", "Buyers with two orders");
            Tally control = print("Control: unlock before the commit", sale.control());
            Tally locked = print("@Locked", sale.locked());
            Tally killed = print("@Locked, and kill -9 of one instance", sale.lockedWithKill());
            if (control.equals(RIGHT) || !locked.equals(RIGHT) || !killed.equals(RIGHT)) {
                throw new IllegalStateException("The control should go wrong, and only the control");
            }
        }
    }

    private static Tally print(String name, Tally tally) {
        System.out.printf("%-38s %5d %5d %23d%n", name, tally.sold(), tally.left(), tally.buyersWithTwoOrders());
        return tally;
    }

    Tally control() throws InterruptedException, ExecutionException {
        return sell("/control/orders/", "kettle", sales -> {});
    }

    Tally locked() throws InterruptedException, ExecutionException {
        return sell("/orders/", "phone", sales -> {});
    }

    /** Kills an instance in mid-sale, just after the server has named it as the lock's holder. */
    Tally lockedWithKill() throws InterruptedException, ExecutionException {
        Tally tally = sell("/orders/", "ticket", sales -> {
            if (sales >= UNITS / 4
                    && redis.lockInfo("stock:ticket", "holders").toString().contains(":" + victim.pid() + ":")) {
                victim.kill();
            }
        });
        if (victim.isAlive()) {
            throw new IllegalStateException("The instance was never seen to hold the lock, and so was not killed");
        }
        return tally;
    }

    private Tally sell(String path, String item, IntConsumer onSale) throws InterruptedException, ExecutionException {
        database.stock(item, UNITS);
        crowd.rush(path + item, onSale);
        return database.tally(item);
    }
}
