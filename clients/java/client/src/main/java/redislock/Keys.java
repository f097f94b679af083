package redislock;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import redislock.internal.hold.Text;

/** A request's keys are kept in the order in which every library waits for them. */
final class Keys {
    static final Comparator<String> BYTE_ORDER =
            Comparator.comparing(key -> key.getBytes(UTF_8), Arrays::compareUnsigned);

    private Keys() {}

    static int indexOf(String key, List<String> sorted) {
        int index = Collections.binarySearch(sorted, key, BYTE_ORDER);
        if (index < 0) {
            throw new IllegalArgumentException(Text.quote(key) + " is not one of the keys");
        }
        return index;
    }
}
