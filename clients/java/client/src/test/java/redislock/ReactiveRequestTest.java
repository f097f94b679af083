package redislock;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.junit.jupiter.api.Test;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

class ReactiveRequestTest extends WithServer {
    private ReactiveRequest request() {
        return locks.request("k").reactive();
    }

    private static Object mode() {
        return server.lockInfo("k", "mode");
    }

    @Test
    void eachSubscriptionTakesTheLockAndFreesItBeforeItsResult() {
        Mono<Long> fence = request().mono(hold -> Mono.just(hold.fence()));
        assertThat(mode()).isEqualTo("free");
        assertThat(fence.block()).isLessThan(fence.block());
        assertThat(fence.map(unused -> mode()).block()).isEqualTo("free");
        assertThat(request()
                        .flux(hold -> Flux.range(0, 2).map(index -> mode()))
                        .collectList()
                        .block())
                .containsExactly("exclusive", "exclusive");
    }

    @Test
    void anErrorFreesTheLockAndIsNotHiddenByALoss() {
        assertThatThrownBy(request().mono(hold -> {
                    throw new ArithmeticException();
                })::block)
                .isInstanceOf(ArithmeticException.class);
        assertThat(mode()).isEqualTo("free");
        Mono<Object> losing = request().mono(hold -> Mono.fromCallable(() -> server.call("DEL", "k")));
        assertThatThrownBy(losing::block).isInstanceOf(LockLostException.class);
    }

    @Test
    void aBusyLockGivesTheOtherPublisher() {
        takeAsRival("k");
        assertThat(request()
                        .mono(Duration.ZERO, hold -> Mono.just("ran"), Mono.just("busy"))
                        .block())
                .isEqualTo("busy");
    }

    @Test
    void aLossCancelsTheWork() throws Exception {
        CompletableFuture<Boolean> cancelled = new CompletableFuture<>();
        Mono<Object> work = locks.request("k")
                .lease(Duration.ofSeconds(1))
                .reactive()
                .mono(hold -> {
                    server.call("DEL", "k");
                    return Mono.never().doOnCancel(() -> cancelled.complete(true));
                });
        assertThatThrownBy(work::block).isInstanceOf(LockLostException.class);
        assertThat(cancelled.get()).isTrue();
    }

    @Test
    void noWorkStartsUnderAHoldThatWasLostWhileTheWorkersWereBusy() throws Exception {
        CompletableFuture<Boolean> lost = new CompletableFuture<>();
        AtomicInteger acquired = new AtomicInteger();
        AtomicInteger ended = new AtomicInteger();
        LockObserver observer = new LockObserver() {
            @Override
            public void waitEnded(List<String> keys, Outcome outcome, Duration waited) {
                acquired.incrementAndGet();
            }

            @Override
            public void holdEnded(String key, boolean wasLost, Duration held) {
                if (ended.incrementAndGet() == 2) {
                    lost.complete(wasLost);
                }
            }
        };
        try (RedisLocks busy = RedisLocks.builder()
                .commandTimeout(Duration.ofSeconds(20))
                .observer(observer)
                .build(client)) {
            takeAsRival("gate");
            ReactiveRequest reader = busy.request("gate").shared().reactive();
            Flux.range(0, 20)
                    .flatMap(index -> reader.mono(hold -> Mono.fromCallable(lost::join)))
                    .subscribe();
            awaitWaiters("gate", 20);
            takeAsRival("k");
            AtomicBoolean hasStarted = new AtomicBoolean();
            CompletableFuture<Boolean> result = busy.request("k")
                    .shared()
                    .fixedLease(Duration.ofSeconds(2))
                    .reactive()
                    .mono(hold -> Mono.just(hasStarted.getAndSet(true)))
                    .toFuture();
            CompletableFuture<Hold> future =
                    busy.request("k").shared().fixedLease(Duration.ofSeconds(1)).acquireAsync();
            awaitWaiters("k", 2);
            server.call("LOCK.RELEASE", "gate", "rival");
            eventually(() -> acquired.get() == 20);
            server.call("LOCK.RELEASE", "k", "rival");
            assertThatThrownBy(result::get).hasCauseInstanceOf(LockLostException.class);
            assertThat(hasStarted).isFalse();
            assertThatThrownBy(future::get).hasCauseInstanceOf(LockLostException.class);
        }
    }

    @Test
    void askingAgainForAnEnclosingKeyIsADeadlock() {
        assertThatThrownBy(request().mono(outer -> request().mono(Mono::just))::block)
                .isInstanceOf(DeadlockException.class);
    }

    @Test
    void aCancellationAtAnyMomentLeavesNoHold() {
        for (int round = 0; round < 2000; round++) {
            Disposable subscription = locks.request("k" + round)
                    .reactive()
                    .mono(hold -> Mono.never())
                    .subscribe();
            LockSupport.parkNanos(round % 100 * 5000L);
            subscription.dispose();
        }
        // Its reply follows those of the calls before it.
        assertThat(locks.getLock("k").isLocked()).isFalse();
        eventually(() -> server.call("DBSIZE").equals(0L));
    }

    @Test
    void aCancellationDoesNotFreeTheLockUnderTheFunctionThatStartsTheWork() throws Exception {
        takeAsRival("k");
        CompletableFuture<Hold> started = new CompletableFuture<>();
        CompletableFuture<Boolean> mayEnd = new CompletableFuture<>();
        Disposable subscription = request()
                .mono(hold -> {
                    started.complete(hold);
                    return Mono.just(mayEnd.join());
                })
                .subscribe();
        server.call("DEL", "k");
        Hold hold = started.get();
        subscription.dispose();
        assertThat(locks.getLock("k").isLocked() && hold.isValid()).isTrue();
        mayEnd.complete(true);
        eventually(() -> mode().equals("free"));
    }

    @Test
    void norDoesTheLossOfAnotherKey() throws Exception {
        takeAsRival("k");
        CompletableFuture<Boolean> started = new CompletableFuture<>();
        CompletableFuture<Boolean> told = new CompletableFuture<>();
        CompletableFuture<Boolean> mayEnd = new CompletableFuture<>();
        CompletableFuture<Boolean> outcome = locks.request("a", "k")
                .lease(Duration.ofSeconds(3))
                .reactive()
                .mono(hold -> {
                    hold.onLost(loss -> told.complete(true));
                    started.complete(true);
                    return Mono.just(mayEnd.join());
                })
                .toFuture();
        server.call("DEL", "k");
        started.get();
        server.call("DEL", "a");
        told.get();
        Object end = server.call("PEXPIRETIME", "k");
        eventually(() -> !server.call("PEXPIRETIME", "k").equals(end));
        assertThat(mode()).isEqualTo("exclusive");
        mayEnd.complete(true);
        assertThatThrownBy(outcome::get).hasCauseInstanceOf(LockLostException.class);
        assertThat(mode()).isEqualTo("free");
    }
}
