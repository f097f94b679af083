package redislock.spring;

import org.springframework.boot.SpringBootVersion;
import org.springframework.context.ApplicationContextInitializer;
import org.springframework.context.ConfigurableApplicationContext;

/** Stops an older Spring Boot before it trips over a missing class, or ignores the starter and runs methods unlocked. */
final class BootVersionCheck implements ApplicationContextInitializer<ConfigurableApplicationContext> {
    @Override
    public void initialize(ConfigurableApplicationContext context) {
        String version = String.valueOf(SpringBootVersion.getVersion());
        if (version.matches("([12]\\.|3\\.[0-4]\\.).*")) {
            throw new IllegalStateException("The lock starter needs Spring Boot 3.5 or later, but this is " + version);
        }
    }
}
