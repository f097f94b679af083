package redislock;

import java.util.Objects;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Why a call has no result. */
record Fault(Kind kind, String text, @Nullable Throwable cause) {
    static final Fault CLOSED = new Fault(Kind.CLOSED, "This RedisLocks is closed", null);
    static final Fault TIMEOUT = new Fault(Kind.UNANSWERED, "The server did not answer in time", null);

    enum Kind {
        /** It did not reach the server. */
        UNSENT,
        /** It may have run. */
        UNANSWERED,
        /** It ran, but too few replicas have it. */
        UNREPLICATED,
        TRY_AGAIN,
        DEMOTED,
        MOVED,
        ASK,
        NOT_HELD,
        WRONG_TYPE,
        DEADLOCK,
        REFUSED,
        CLOSED
    }

    static Fault ofError(String error) {
        Kind kind = switch (error.split(" ", 2)[0]) {
            case "TRYAGAIN", "LOADING", "BUSY", "CLUSTERDOWN", "NOREPLICAS" -> Kind.TRY_AGAIN;
            case "READONLY", "UNBLOCKED", "MASTERDOWN" -> Kind.DEMOTED;
            case "MOVED" -> Kind.MOVED;
            case "ASK" -> Kind.ASK;
            case "NOTHELD" -> Kind.NOT_HELD;
            case "WRONGTYPE" -> Kind.WRONG_TYPE;
            case "DEADLOCK" -> Kind.DEADLOCK;
            default -> Kind.REFUSED;
        };
        return new Fault(kind, kind == Kind.REFUSED ? explain(error) : error, null);
    }

    /** Trying again cures neither a wrong password, nor a bad certificate, nor a client that cannot connect at all. */
    static Fault ofConnecting(Throwable error) {
        Throwable mistake = findMistake(error);
        return mistake == null
                ? new Fault(Kind.UNSENT, "Cannot connect: " + error.getMessage(), error)
                : new Fault(Kind.REFUSED, "Cannot connect: " + mistake.getMessage(), error);
    }

    boolean isTransient() {
        return switch (kind) {
            case UNSENT, UNANSWERED, UNREPLICATED, TRY_AGAIN, DEMOTED, MOVED, ASK -> true;
            default -> false;
        };
    }

    boolean mayHaveRun() {
        return kind == Kind.UNANSWERED || kind == Kind.UNREPLICATED;
    }

    RuntimeException toException() {
        return switch (kind) {
            case CLOSED -> new IllegalStateException(text);
            case DEADLOCK -> new DeadlockException(text);
            default -> isTransient() ? new LockUnavailableException(text, cause) : new LockException(text, cause);
        };
    }

    private static String explain(String error) {
        if (error.startsWith("ERR unknown command 'LOCK.")) {
            return "The server does not have the lock module: load version 0.2 or newer with loadmodule";
        }
        if (error.startsWith("ERR unknown option") || error.contains("arguments for 'lock.info'")) {
            return "The server's lock module is too old: upgrade it to version 0.2 or newer (" + error + ")";
        }
        return error;
    }

    private static @Nullable Throwable findMistake(Throwable error) {
        String message = String.valueOf(error.getMessage());
        if (error instanceof java.security.cert.CertificateException
                || message.contains("RedisURI is not available")
                || Stream.of("WRONGPASS", "NOAUTH", "NOPERM", "ERR AUTH", "ERR DB index")
                        .anyMatch(message::contains)) {
            return error;
        }
        return Stream.concat(Stream.ofNullable(error.getCause()), Stream.of(error.getSuppressed()))
                .map(Fault::findMistake)
                .filter(Objects::nonNull)
                .findFirst()
                .orElse(null);
    }
}
