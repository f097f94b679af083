package redislock.spring;

import java.util.List;
import java.util.regex.Pattern;

/** Keys in messages. They often come from a request, so they must not be able to forge a line of a log. */
final class Keys {
    private static final Pattern CONTROL = Pattern.compile("[\\p{Cc}\\p{Zl}\\p{Zp}]");

    private Keys() {}

    static String show(List<String> keys) {
        return CONTROL.matcher(keys.toString())
                .replaceAll(
                        control -> "\\\\u%04x".formatted((int) control.group().charAt(0)));
    }
}
