package redislock.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.springframework.aot.hint.annotation.Reflective;

/**
 * Runs a bean's method under a distributed lock.
 *
 * <pre>{@code
 * @Locked("'order:' + #userId") @Transactional
 * public Order placeOrder(long userId) { ... }
 * }</pre>
 *
 * <p>The lock is outside {@code @Transactional}. It is taken before the method's transaction begins, and released after
 * the commit or rollback. If the method joins its caller's transaction, the lock stays until that one has ended. A hold
 * that is known to be lost before the commit rolls the transaction back, with a {@link redislock.LockLostException}.
 *
 * <p>The calling thread owns the hold and may re-enter it, as with {@link redislock.RedisLocks#getLock}.
 *
 * <p>A method that returns a {@code Mono} or a {@code Flux} runs at each subscription, once that has the lock. The lock is
 * released when the result completes, fails or is cancelled. Such a hold cannot be re-entered.
 *
 * <p><b>A call on {@code this} takes no lock</b>, because it does not pass through the bean's proxy.
 */
@Documented
@Reflective
@Target({ElementType.METHOD, ElementType.ANNOTATION_TYPE})
@Retention(RetentionPolicy.RUNTIME)
public @interface Locked {

    /**
     * SpEL expressions for the lock's keys. Each gives one key, or a collection or array of them, and all are taken
     * together or not at all. They can use the arguments ({@code #userId}, {@code #p0}), beans ({@code @name}) and
     * {@code ${...}} placeholders. A key that is null or empty, or has a null joined into it, is an error.
     */
    String[] value();

    /**
     * How long to wait for the lock, such as {@code "500ms"}, {@code "2m"} or a {@code ${...}} placeholder. {@code "0"}
     * tries once. The default is the property {@code redis-lock.wait-time}.
     */
    String waitTime() default "";

    /**
     * How long the lock outlives a process that dies. The lease renews itself, so it does not limit the method's running
     * time. The default is the property {@code redis-lock.lease}.
     */
    String lease() default "";

    /** Whether others may hold the lock at the same time. */
    Mode mode() default Mode.EXCLUSIVE;

    /**
     * For a hot lock: how often in a row the hold may pass straight to another waiter of this application, as in {@link
     * redislock.LockRequest#passLocally}. It needs one key and the exclusive mode.
     */
    int passLocally() default 0;

    /** What happens if the wait ends without the lock. */
    OnBusy onBusy() default OnBusy.FAIL;

    /**
     * Lets the method join an open transaction whose isolation is above READ COMMITTED. Such a transaction may read from a
     * snapshot that is older than the lock, and so miss what the previous holder wrote.
     */
    boolean allowStaleSnapshot() default false;

    /** The kinds of hold. */
    enum Mode {
        /** The only holder: a write lock. */
        EXCLUSIVE,
        /** Beside other shared holders: a read lock. */
        SHARED
    }

    /** The answers to a busy lock. The method runs with neither. */
    enum OnBusy {
        /** Throws {@link LockBusyException}. */
        FAIL,
        /** Returns from a {@code void} method, or gives an empty {@code Optional}, {@code Mono} or {@code Flux}. */
        SKIP
    }
}
