package redislock.spring.integration;

import java.util.concurrent.locks.Lock;
import org.springframework.integration.support.locks.DistributedLock;

/** The same lock under the interface of Spring Integration 7. It must not be loaded on 6. */
final class TtlRegistryLock extends RegistryLock implements DistributedLock {
    private TtlRegistryLock(Terms terms) {
        super(terms);
    }

    /** Typed as a plain lock, so that the JVM need not load this class to verify its caller. */
    static Lock of(Terms terms) {
        return new TtlRegistryLock(terms);
    }
}
