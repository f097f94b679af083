package redislock.driver;

import com.google.gson.JsonObject;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import redislock.Guard;
import redislock.Hold;
import redislock.LockRequest;
import redislock.RedisLocks;

/** Uses futures and {@link Hold}. */
final class AsyncOwner extends Owner {
    AsyncOwner(Driver driver, RedisLocks locks) {
        super(driver, locks);
    }

    @Override
    Optional<Hold> acquire(JsonObject fields, LockRequest request, Optional<Duration> wait) throws Exception {
        List<Hold> enclosing = new ArrayList<>();
        stack.descendingIterator().forEachRemaining(guards -> guards.forEach(guard -> enclosing.add((Hold) guard)));
        LockRequest nested = request.holding(enclosing);
        if (wait.isEmpty()) {
            return Optional.of(await(fields, nested.acquireAsync()));
        }
        return await(fields, nested.tryAcquireAsync(wait.get()));
    }

    @Override
    Guard downgrade(Guard guard) {
        ((Hold) guard).downgrade();
        return guard;
    }

    @Override
    void release(Guard guard, boolean hasWorkFailed) throws Exception {
        if (hasWorkFailed) {
            try (Hold unused = (Hold) guard) {
                throw new Failure("work");
            }
        }
        ((Hold) guard).closeAsync().get();
    }

    private <T> T await(JsonObject fields, CompletableFuture<T> future) throws Exception {
        cancelBy(fields, () -> future.cancel(false));
        return future.get();
    }
}
