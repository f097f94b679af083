package redislock;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Function;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/**
 * Runs a {@code Mono} or a {@code Flux} under the locks of a {@link LockRequest}.
 *
 * <pre>{@code
 * Mono<Order> order = locks.request("stock:42").reactive().mono(hold -> sell(hold.fence()));
 * }</pre>
 *
 * <p>Each subscription is an owner of its own. It takes the locks, and releases them when the work completes, fails or is
 * cancelled. A loss cancels the work, and ends it with {@link LockLostException}. The enclosing holds are in the Reactor
 * context, so that asking again for one of their keys is a {@link DeadlockException}.
 */
public final class ReactiveRequest {
    private static final Duration NO_LIMIT = Duration.ofNanos(Long.MAX_VALUE);

    private final LockRequest request;

    private record Enclosing(List<Hold> holds) {
        static final Enclosing NONE = new Enclosing(List.of());

        Enclosing and(Hold hold) {
            List<Hold> all = new ArrayList<>(holds);
            all.add(hold);
            return new Enclosing(all);
        }
    }

    ReactiveRequest(LockRequest request) {
        this.request = request;
    }

    /** Waits without limit. The value is passed on after the release. */
    public <T> Mono<T> mono(Function<? super Hold, ? extends Mono<T>> work) {
        return mono(NO_LIMIT, work, Mono.empty());
    }

    /** Waits this long, and goes on with {@code ifBusy} if a lock stayed busy. */
    public <T> Mono<T> mono(Duration wait, Function<? super Hold, ? extends Mono<T>> work, Mono<T> ifBusy) {
        return flux(wait, work, ifBusy).singleOrEmpty();
    }

    /** Waits without limit. The completion or the error is passed on after the release. */
    public <T> Flux<T> flux(Function<? super Hold, ? extends Publisher<T>> work) {
        return flux(NO_LIMIT, work, Mono.empty());
    }

    /** Waits this long, and goes on with {@code ifBusy} if a lock stayed busy. */
    public <T> Flux<T> flux(Duration wait, Function<? super Hold, ? extends Publisher<T>> work, Publisher<T> ifBusy) {
        return Flux.deferContextual(context -> {
            Enclosing enclosing = context.<Enclosing>getOrEmpty(Enclosing.class).orElse(Enclosing.NONE);
            Run run = new Run(request.alsoHolding(enclosing.holds).tryAcquireAsync(wait));
            return Mono.fromFuture(run.grant, true)
                    .flatMapMany(grant -> grant.<Publisher<T>>map(hold -> run.guard(hold, work)
                                    .contextWrite(inner -> inner.put(Enclosing.class, enclosing.and(hold))))
                            .orElse(ifBusy))
                    .doFinally(signal -> run.leave());
        });
    }

    /** One subscription. It keeps the future itself, so a grant that meets a cancellation is released too. */
    @SuppressWarnings("FutureReturnValueIgnored") // After a cancellation nobody is left to tell.
    private static final class Run {
        private final CompletableFuture<Optional<Hold>> grant;
        /** The subscription, and the thread that is starting the work: a cancellation cannot stop that. */
        private final AtomicInteger users = new AtomicInteger(1);
        /** Nor can a loss, so the release waits for this. */
        private volatile CompletableFuture<Boolean> start = CompletableFuture.completedFuture(true);

        Run(CompletableFuture<Optional<Hold>> grant) {
            this.grant = grant;
        }

        <T> Flux<T> guard(Hold hold, Function<? super Hold, ? extends Publisher<T>> work) {
            Publisher<T> started = subscriber -> {
                boolean isWanted = users.getAndUpdate(count -> count == 0 ? 0 : count + 1) > 0;
                start = new CompletableFuture<>();
                try {
                    // The hold can be lost while its grant waits for a worker.
                    Flux.defer(() -> isWanted && hold.isValid() ? work.apply(hold) : Flux.<T>empty())
                            .subscribe(subscriber);
                } finally {
                    start.complete(true);
                    if (isWanted) {
                        leave();
                    }
                }
            };
            CompletableFuture<Boolean> lost = new CompletableFuture<>();
            hold.onLost(loss -> lost.complete(true));
            // The release reports the loss.
            Mono<Void> release = Mono.fromFuture(() -> start, true).then(Mono.fromFuture(hold::closeAsync, true));
            return Flux.from(started)
                    .takeUntilOther(Mono.fromFuture(lost, true))
                    .onErrorResume(error -> release.doOnError(error::addSuppressed)
                            .onErrorComplete()
                            .then(Mono.error(error)))
                    .concatWith(release.then(Mono.empty()));
        }

        void leave() {
            if (users.decrementAndGet() == 0) {
                grant.cancel(false);
                grant.thenAccept(granted -> granted.ifPresent(Hold::closeAsync));
            }
        }
    }
}
