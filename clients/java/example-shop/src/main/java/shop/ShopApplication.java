package shop;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;

/** One instance of the shop. It needs REDIS_PORT and DATABASE_URL. */
@SpringBootApplication(proxyBeanMethods = false)
public final class ShopApplication {
    private ShopApplication() {}

    public static void main(String[] arguments) {
        SpringApplication.run(ShopApplication.class, arguments);
    }
}
