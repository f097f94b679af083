package redislock.spring;

import java.util.Arrays;
import java.util.Set;
import org.springframework.core.ReactiveAdapterRegistry;

/** The results whose work goes on after the method has returned, and so after its lock is released. */
final class DeferredWork {
    // By name, since most are in optional libraries.
    private static final Set<String> TYPES = Set.of(
            "java.util.concurrent.Callable",
            "java.util.concurrent.CompletionStage",
            "java.util.concurrent.Flow$Publisher",
            "java.util.concurrent.Future",
            "java.util.stream.BaseStream",
            "kotlin.sequences.Sequence",
            "org.springframework.web.context.request.async.DeferredResult",
            "org.springframework.web.context.request.async.WebAsyncTask",
            "org.springframework.web.servlet.mvc.method.annotation.ResponseBodyEmitter",
            "org.springframework.web.servlet.mvc.method.annotation.StreamingResponseBody");

    private static final ClassValue<Boolean> VERDICTS = new ClassValue<>() {
        @Override
        protected Boolean computeValue(Class<?> type) {
            return TYPES.contains(type.getName())
                    || ReactiveAdapterRegistry.getSharedInstance().getAdapter(type) != null
                    || (type.getSuperclass() != null && get(type.getSuperclass()))
                    || Arrays.stream(type.getInterfaces()).anyMatch(this::get);
        }
    };

    private DeferredWork() {}

    static boolean is(Class<?> type) {
        return VERDICTS.get(type);
    }
}
