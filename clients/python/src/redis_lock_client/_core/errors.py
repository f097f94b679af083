"""What can go wrong, and what each of the server's errors means."""

import copy
import ssl

import redis
from redis.exceptions import AuthorizationError, ClusterDownError, TryAgainError


class LockTimeout(TimeoutError):
    """The lock was still busy at the end of the wait."""


class LockLost(redis.RedisError):
    """The hold ended before its release, so someone else may have had the lock meanwhile."""


class Deadlock(redis.RedisError):
    """The wait could never end: the lock's holder is itself waiting for a lock that the caller holds."""


class Unavailable(redis.ConnectionError):
    """The server did not run the command, but may if it is asked again."""


class Unanswered(Unavailable):
    """The server may have run the command."""


class Demoted(Unavailable):
    """The connection leads to a server that is not the primary."""


def caused(error: Exception, cause: BaseException) -> Exception:
    error.__cause__ = cause
    return error


def of_reply(error: redis.ResponseError) -> Exception:
    text = str(error)
    code = text.partition(" ")[0]
    if code == "NOTHELD":
        return LockLost(text)
    if code == "DEADLOCK":
        return Deadlock(text)
    if isinstance(error, redis.ReadOnlyError) or code == "UNBLOCKED":
        return Demoted(f"The server is not the primary: {text}")
    if isinstance(error, TryAgainError | ClusterDownError) or code in ("BUSY", "NOREPLICAS"):
        return Unavailable(f"The server cannot serve the lock now: {text}")
    if text.startswith("unknown command 'LOCK."):
        return redis.ResponseError("The server does not have the lock module: load it with loadmodule")
    if text.startswith("unknown option"):
        return redis.ResponseError(f"The server's lock module is too old: upgrade it to 0.2 or newer ({text})")
    return error


def is_loss(reply: object) -> bool:
    """For the reply to a renewal or a release. A key of another type has overwritten the hold."""
    return isinstance(reply, LockLost) or (
        isinstance(reply, redis.ResponseError) and str(reply).startswith("WRONGTYPE")
    )


def of_connecting(error: Exception) -> Exception:
    """A new error each time, since several threads may raise it. Trying again cures no bad password or certificate."""
    is_mistake = isinstance(error, redis.AuthenticationError | AuthorizationError) or isinstance(
        error.__cause__ or error.__context__, ssl.SSLCertVerificationError
    )
    if isinstance(error, redis.ResponseError):
        is_mistake = not isinstance(of_reply(error), Unavailable)
    elif not isinstance(error, redis.ConnectionError | redis.TimeoutError | OSError):
        is_mistake = True
    return caused(copy.copy(error) if is_mistake else Unavailable(f"Cannot connect: {error}"), error)


def integer(reply: object) -> int:
    """Only an integer is a grant."""
    if type(reply) is int:
        return reply
    if isinstance(reply, Exception):
        raise reply
    raise redis.InvalidResponse(f"The server's reply is not an integer: {reply!r}")
