package redislock.internal.hold;

import java.util.List;
import redislock.internal.adapter.Command;

/**
 * One token's request for one key.
 *
 * @param holding the tokens that will not be released while it waits
 * @param waitUntil when to stop waiting for a busy lock
 * @param answerBy when to stop waiting for the server
 */
record Claim(
        Settings settings, String key, String token, Terms terms, List<String> holding, long waitUntil, long answerBy) {

    Claim withToken(String other) {
        return new Claim(settings, key, other, terms, holding, waitUntil, answerBy);
    }

    Command command(Command.Verb verb) {
        return settings.command(verb, key).add(token);
    }

    Command acquire(long leaseMs, int depth, Terms.Mode mode) {
        Command command =
                command(Command.Verb.ACQUIRE).add(leaseMs).add("DEPTH").add(depth);
        // If the hold has begun earlier, only RENEW says how much its maximum has left.
        command.leaseMs = terms.maxHoldMs() == 0 ? leaseMs : 0;
        return settings.confirmed(command.addAll(mode.words()));
    }

    Command acquire() {
        Command command = acquire(terms.ttlMs(), 1, terms.mode());
        return terms.maxHoldMs() == 0 ? command : command.add("MAXHOLD").add(terms.maxHoldMs());
    }

    Command renew(long leaseMs, long fence) {
        return settings.confirmed(fenced(command(Command.Verb.RENEW).add(leaseMs), fence));
    }

    /** Redlock's fence is 0, which stands for none. */
    static Command fenced(Command command, long fence) {
        return fence == 0 ? command : command.add("FENCE").add(fence);
    }
}
