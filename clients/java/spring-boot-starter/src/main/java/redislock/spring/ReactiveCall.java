package redislock.spring;

import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicBoolean;
import org.reactivestreams.Publisher;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.aop.interceptor.ExposeInvocationInterceptor;
import org.springframework.transaction.IllegalTransactionStateException;
import org.springframework.transaction.NoTransactionException;
import org.springframework.transaction.reactive.TransactionSynchronizationManager;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import redislock.LockException;
import redislock.LockRequest;

/** One call of a {@link Locked} method that returns a {@code Mono} or a {@code Flux}. Each subscription runs the method. */
record ReactiveCall(LockedMethod method, ProxyMethodInvocation invocation, List<String> keys) {

    /** The release could not follow the commit of a caller's transaction, so joining one is refused. */
    Publisher<?> under(LockRequest request, Duration waitTime, boolean wouldJoin) {
        Mono<Object> ifBusy = Mono.fromRunnable(() -> method.answerBusy(keys, waitTime));
        Flux<Object> locked = Flux.defer(() -> {
            AtomicBoolean hasRun = new AtomicBoolean();
            return request.reactive()
                    .flux(waitTime, hold -> proceed().doOnComplete(() -> hasRun.set(true)), ifBusy)
                    .onErrorResume(
                            LockException.class,
                            error -> hasRun.get()
                                    ? Mono.fromRunnable(() -> LockedCall.logFailedRelease(method, keys, error))
                                    : Mono.error(error));
        });
        Flux<Object> checked = wouldJoin ? refuseOpenTransaction().thenMany(locked) : locked;
        return method.returnsMono() ? checked.singleOrEmpty() : checked;
    }

    private Mono<Object> refuseOpenTransaction() {
        return TransactionSynchronizationManager.forCurrentTransaction()
                .onErrorComplete(NoTransactionException.class)
                .filter(TransactionSynchronizationManager::isActualTransactionActive)
                .flatMap(open -> Mono.error(new IllegalTransactionStateException("@Locked " + method.name()
                        + " would join an open reactive transaction, which would commit after the release."
                        + " Put @Locked on the method that begins it.")));
    }

    private Flux<Object> proceed() {
        try {
            // Aspects further in expect their invocation on the current thread.
            Object result = ExposeInvocationInterceptor.INSTANCE.invoke(invocation.invocableClone());
            return Flux.from((Publisher<?>) Objects.requireNonNull(result, () -> method.name() + " returned null"));
        } catch (Throwable e) {
            return Flux.error(e);
        }
    }
}
