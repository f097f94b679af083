package redislock.internal.hold;

import java.lang.ref.WeakReference;
import java.util.Optional;

/** Who is to release a hold: a thread, or whoever can reach a handle. It keeps neither from being collected. */
public final class Owner {
    private final WeakReference<Object> threadOrHandle;

    public Owner(Object threadOrHandle) {
        this.threadOrHandle = new WeakReference<>(threadOrHandle);
    }

    /** Says why no release can come any more, if that is so. */
    Optional<String> whyGone() {
        Object owner = threadOrHandle.get();
        if (owner instanceof Thread thread && !thread.isAlive()) {
            return Optional.of("the thread " + Text.quote(thread.getName()) + " ended without unlocking it");
        }
        return owner == null ? Optional.of("its owner was garbage-collected without releasing it") : Optional.empty();
    }
}
