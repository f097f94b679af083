package redislock.spring;

import java.util.Objects;
import org.jspecify.annotations.Nullable;
import org.springframework.aot.hint.RuntimeHints;
import org.springframework.aot.hint.RuntimeHintsRegistrar;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.util.ReflectionUtils;

/** Tells a native image of the two fields that the starter reads by reflection. */
final class NativeHints implements RuntimeHintsRegistrar {
    @Override
    public void registerHints(RuntimeHints hints, @Nullable ClassLoader loader) {
        hints.reflection()
                .registerField(KeyPart.CHILDREN)
                .registerField(Objects.requireNonNull(
                        ReflectionUtils.findField(LettuceConnectionFactory.class, Endpoint.FACTORY_FIELD)));
    }
}
