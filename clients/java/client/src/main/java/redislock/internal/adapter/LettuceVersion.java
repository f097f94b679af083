package redislock.internal.adapter;

import io.lettuce.core.RedisClient;
import java.util.Optional;
import java.util.regex.Pattern;

/** An older Lettuce lacks methods that are first called deep in a step, where the error would reach no caller. */
public final class LettuceVersion {
    private static final Pattern TOO_OLD = Pattern.compile("([0-5]\\.|6\\.[0-5]\\.).*");

    private LettuceVersion() {}

    /** A jar that has been repackaged does not say its version, and passes. */
    public static Optional<Fault> check() {
        String version = String.valueOf(RedisClient.class.getPackage().getImplementationVersion());
        return TOO_OLD.matcher(version).matches()
                ? Optional.of(new Fault(Fault.Kind.REFUSED, "Locks need Lettuce 6.6 or later, but this is " + version))
                : Optional.empty();
    }
}
