package redislock;

import java.util.List;

/**
 * One token's request for one key.
 *
 * @param holding the tokens that will not be released while it waits
 * @param waitUntil when to stop waiting for a busy lock
 * @param answerBy when to stop waiting for the server
 */
record Claim(String key, String token, Terms terms, List<String> holding, long waitUntil, long answerBy) {

    Call call(Call.Verb verb) {
        return new Call(verb, key).add(token);
    }

    Call acquire() {
        Call call = call(Call.Verb.ACQUIRE)
                .add(terms.ttlMs())
                .add("DEPTH")
                .add(1)
                .addAll(terms.mode().words());
        return terms.maxHoldMs() == 0 ? call : call.add("MAXHOLD").add(terms.maxHoldMs());
    }
}
