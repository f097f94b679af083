package shop.demo;

import org.springframework.core.io.ClassPathResource;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.jdbc.datasource.init.ResourceDatabasePopulator;

/** The shop's tables, as the demo fills and reads them. */
final class Database {
    private final JdbcClient sql;

    Database(String url) {
        DriverManagerDataSource connections = new DriverManagerDataSource(url);
        new ResourceDatabasePopulator(new ClassPathResource("tables.sql")).execute(connections);
        sql = JdbcClient.create(connections);
    }

    void stock(String item, int units) {
        sql.sql("INSERT INTO stock VALUES (?, ?)").params(item, units).update();
    }

    Tally tally(String item) {
        return new Tally(
                number("SELECT COUNT(*) FROM orders WHERE item = ?", item),
                number("SELECT units FROM stock WHERE item = ?", item),
                number(
                        "SELECT COUNT(*) FROM (SELECT 1 FROM orders WHERE item = ? GROUP BY buyer HAVING COUNT(*) > 1) twice",
                        item));
    }

    private int number(String query, String item) {
        return sql.sql(query).param(item).query(Integer.class).single();
    }

    /** What the tables say after a sale. */
    record Tally(int sold, int left, int buyersWithTwoOrders) {}
}
