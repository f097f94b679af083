package redislock.internal.adapter;

import java.io.FileNotFoundException;
import java.security.UnrecoverableKeyException;
import java.security.cert.CertificateException;
import java.util.Locale;
import java.util.Objects;
import java.util.concurrent.RejectedExecutionException;
import java.util.stream.Stream;
import javax.net.ssl.SSLException;
import org.jspecify.annotations.Nullable;

/** Why a call has no result. */
public record Fault(Kind kind, String text, @Nullable Throwable cause) {
    public static final Fault CLOSED = new Fault(Kind.CLOSED, "This RedisLocks is closed");
    public static final Fault TIMEOUT = new Fault(Kind.UNANSWERED, "The server did not answer in time");

    static final Fault BROKEN = new Fault(Kind.UNANSWERED, "The connection was closed");

    public enum Kind {
        /** It did not reach the server. */
        UNSENT,
        /** It may have run. */
        UNANSWERED,
        /** The same server will take it later. */
        BUSY,
        /** The server may no longer be the key's primary. */
        TRY_AGAIN,
        NO_MAILBOX,
        NOT_HELD,
        WRONG_TYPE,
        DEADLOCK,
        REFUSED,
        LOST,
        CANCELLED,
        CLOSED
    }

    public Fault(Kind kind, String text) {
        this(kind, text, null);
    }

    public static Fault ofError(String error) {
        Kind kind = switch (error.split(" ", 2)[0]) {
            case "LOADING", "BUSY", "NOREPLICAS" -> Kind.BUSY;
            case "TRYAGAIN", "CLUSTERDOWN", "READONLY", "UNBLOCKED", "MASTERDOWN", "MOVED", "ASK" -> Kind.TRY_AGAIN;
            case "NOMAILBOX" -> Kind.NO_MAILBOX;
            case "NOTHELD" -> Kind.NOT_HELD;
            case "WRONGTYPE" -> Kind.WRONG_TYPE;
            case "DEADLOCK" -> Kind.DEADLOCK;
            default -> Kind.REFUSED;
        };
        return new Fault(kind, kind == Kind.REFUSED ? explain(error) : error);
    }

    /** Trying again cures neither a wrong password or certificate, nor a client that cannot connect at all. */
    static Fault ofConnecting(Throwable error) {
        String mistake = findMistake(error);
        return mistake == null
                ? new Fault(Kind.UNSENT, "Cannot connect: " + error.getMessage(), error)
                : new Fault(Kind.REFUSED, "Cannot connect: " + mistake, error);
    }

    public boolean isTransient() {
        return switch (kind) {
            case UNSENT, UNANSWERED, BUSY, TRY_AGAIN, NO_MAILBOX -> true;
            default -> false;
        };
    }

    /** The server has become a replica. */
    boolean isDemotion() {
        return kind == Kind.TRY_AGAIN
                && Stream.of("READONLY", "MASTERDOWN", "UNBLOCKED").anyMatch(text::startsWith);
    }

    Fault as(Kind other) {
        return new Fault(other, text, cause);
    }

    private static String explain(String error) {
        if (error.startsWith("ERR unknown command 'LOCK.")) {
            return "The server does not have the lock module: load version 0.3.0 or later with loadmodule";
        }
        if (error.startsWith("ERR unknown option") || error.contains("arguments for 'lock.info'")) {
            return "The server's lock module is too old: upgrade it to version 0.3.0 or later (" + error + ")";
        }
        return error;
    }

    private static @Nullable String findMistake(Throwable error) {
        String message = String.valueOf(error.getMessage());
        if (error instanceof RejectedExecutionException || message.contains("Event executor group is terminated")) {
            return "the Lettuce client has been shut down";
        }
        String lowerCase = message.toLowerCase(Locale.ROOT);
        if (error instanceof SSLException
                && lowerCase.contains("alert")
                && Stream.of("certificate", "unknown_ca", "handshake_failure").anyMatch(lowerCase::contains)) {
            return "the server refuses the client's certificate, or the lack of one (" + message + ")";
        }
        // A Unix socket, or a credentials provider's file, may be missing only for now.
        boolean isBadFile = error instanceof FileNotFoundException
                && Stream.of(error.getStackTrace())
                        .anyMatch(frame -> frame.getClassName().startsWith("io.lettuce.core.Ssl"));
        if (isBadFile
                || error instanceof CertificateException
                || error instanceof UnrecoverableKeyException
                || Stream.of("RedisURI is not available", "WRONGPASS", "NOAUTH", "NOPERM", "ERR AUTH", "ERR DB index")
                        .anyMatch(message::contains)) {
            return message;
        }
        return Stream.concat(Stream.ofNullable(error.getCause()), Stream.of(error.getSuppressed()))
                .map(Fault::findMistake)
                .filter(Objects::nonNull)
                .findFirst()
                .orElse(null);
    }
}
