package redislock;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.ProtocolKeyword;
import java.util.List;
import java.util.Set;

/** A command on one key. It can be sent any number of times. */
final class Call {
    enum Verb implements ProtocolKeyword {
        ACQUIRE,
        RELEASE,
        RENEW,
        CANCEL,
        DOWNGRADE,
        CALL,
        INFO,
        DEL,
        WAIT,
        ASKING;

        private final String word = Set.of("DEL", "WAIT", "ASKING").contains(name()) ? name() : "LOCK." + name();

        @Override
        public byte[] getBytes() {
            return word.getBytes(UTF_8);
        }

        @Override
        public String toString() {
            return word;
        }
    }

    final Verb verb;
    final byte[] key;
    final CommandArgs<byte[], byte[]> arguments = new CommandArgs<>(ByteArrayCodec.INSTANCE);
    /** How long the server may take on purpose. */
    long blockMs;
    /** Whether a second copy finds no hold, because of the first. */
    boolean endsHold;

    Call(Verb verb) {
        this.verb = verb;
        this.key = new byte[0];
    }

    Call(Verb verb, String key) {
        this.verb = verb;
        this.key = key.getBytes(UTF_8);
        arguments.addKey(this.key);
    }

    Call add(String word) {
        arguments.add(word.getBytes(UTF_8));
        return this;
    }

    Call add(long number) {
        arguments.add(number);
        return this;
    }

    Call addAll(List<String> words) {
        words.forEach(this::add);
        return this;
    }

    Call block(long millis) {
        blockMs = millis;
        return add("BLOCK").add(millis);
    }

    /** Whether a lease is counted from it, so that replicas must have it. */
    boolean givesLease() {
        return verb == Verb.ACQUIRE || verb == Verb.RENEW;
    }

    /** A second DEL could free the next holder's lock. */
    boolean isSafeToRepeat() {
        return verb != Verb.CALL && verb != Verb.DEL;
    }
}
