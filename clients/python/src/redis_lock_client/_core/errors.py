"""What can go wrong, and what each error of the server or of the Redis client means."""

import re
import ssl
from collections.abc import Iterator
from typing import Any

import redis
from redis.connection import DefaultParser

from .runtime import Address

CLOSED = "This Locks is closed"
NO_ANSWER = "The server did not answer in time"

# redis-py takes the code off some errors' texts. Which ones depends on its version and on the kind of client.
_CODES = {
    "AskError": "ASK",
    "ClusterDownError": "CLUSTERDOWN",
    "MasterDownError": "MASTERDOWN",
    "MovedError": "MOVED",
    "ReadOnlyError": "READONLY",
    "TryAgainError": "TRYAGAIN",
}
_PASSING = {"BUSY", "CLUSTERDOWN", "NOREPLICAS", "TRYAGAIN"}
_MISPLACED = {"MASTERDOWN", "NOMAILBOX", "READONLY", "UNBLOCKED"}
_TLS_MISTAKE = re.compile("CERTIFICATE|UNKNOWN_CA|HANDSHAKE_FAILURE|WRONG_VERSION|PROTOCOL_VERSION|PEM lib|KEY_VALUES")


class LockTimeout(TimeoutError):
    """The lock was still busy at the end of the wait."""


class _Error(redis.RedisError):
    # redis-py's own leaves out the message.
    __repr__ = Exception.__repr__


class LockLost(_Error):
    """The hold ended before its release, so someone else may have had the lock meanwhile."""


class Deadlock(_Error):
    """The wait could never end: the lock's holder is itself waiting for a lock that the caller holds."""


class Unavailable(_Error, redis.ConnectionError):
    """The server did not run the command, but may if it is asked again."""


class Unanswered(Unavailable):
    """The server may have run the command."""


class WrongServer(Unavailable):
    """The server is no longer a primary, or is not the one that has the mailbox."""


class Redirected(Unavailable):
    """A node of a Cluster has named another."""

    address: Address
    slot: int
    is_ask: bool


def of_reply(error: Exception) -> Exception:
    text = str(error)
    if code := _CODES.get(type(error).__name__):
        text = f"{code} {text}"
    code, _, detail = text.partition(" ")
    if code == "NOTHELD":
        return LockLost(text)
    if code == "DEADLOCK":
        return Deadlock(text)
    if code in ("MOVED", "ASK") and (match := re.fullmatch(r"(\d+) (.*):(\d+)", detail)):
        redirection = Redirected(f"The lock is on another node: {text}")
        redirection.slot, redirection.is_ask = int(match[1]), code == "ASK"
        redirection.address = match[2], int(match[3])
        return redirection
    if code in _PASSING or code in _MISPLACED or text.startswith("max number of clients"):
        return (WrongServer if code in _MISPLACED else Unavailable)(f"The server cannot serve the lock now: {text}")
    if text.startswith("unknown command 'LOCK."):
        return redis.ResponseError("The server does not have the lock module: load it with loadmodule")
    if text.startswith("unknown option"):
        return redis.ResponseError(f"The server's lock module is too old: upgrade it to 0.3.0 or later ({text})")
    return _as_redis_py(error)


def of_answer(text: bytes) -> Exception:
    """An error from a mailbox, where it is a string."""
    parser: Any = DefaultParser
    return of_reply(parser.parse_error(text.decode(errors="backslashreplace")))


def of_connection(error: Exception, *, was_sent: bool = False) -> Exception:
    """Trying again cures no bad password or certificate. It may cure anything else, such as a credential provider."""
    if isinstance(error, Unavailable):
        return error
    if is_named(error, "ResponseError"):
        return of_reply(error)
    if is_named(error, "AuthenticationError", "AuthorizationError", "DataError"):
        return _as_redis_py(error)
    if was_sent:
        return Unanswered(NO_ANSWER if is_named(error, "TimeoutError") else f"The connection broke: {error}")
    cause = next((it for it in causes(error) if isinstance(it, ssl.SSLError)), None)
    if cause and _TLS_MISTAKE.search(str(cause)):
        return redis.ConnectionError(f"TLS failed, so check the client's certificate and settings: {cause}")
    return Unavailable(f"Cannot connect: {type(error).__name__}: {error}")


def causes(error: BaseException | None, outer: BaseException | None = None) -> Iterator[BaseException]:
    """The error and those that it wraps, up to one that was already being handled."""
    while error and error is not outer:
        yield error
        error = error.__cause__ or error.__context__


def is_named(error: BaseException, *names: str) -> bool:
    """valkey-py has redis-py's errors, as classes of its own."""
    return any(kind.__name__ in names for kind in type(error).__mro__)


def is_loss(reply: object) -> bool:
    """For the reply to a renewal or a release. A key of another type has overwritten the hold."""
    return isinstance(reply, LockLost) or (isinstance(reply, Exception) and str(reply).startswith("WRONGTYPE"))


def checked(reply: Any) -> Any:
    """Raises a reply that is an error. It raises a copy, since many callers can get the same one."""
    if isinstance(reply, Exception):
        raise type(reply)(*reply.args)
    return reply


def integer(reply: object) -> int:
    """Only an integer is a grant."""
    if type(reply) is int:
        return reply
    raise redis.InvalidResponse(f"The server's reply is not an integer: {checked(reply)!r}")


def show(key: bytes) -> str:
    return repr(key.decode(errors="backslashreplace"))


def _as_redis_py(error: Exception) -> Exception:
    kind: type[Exception] = getattr(redis.exceptions, type(error).__name__, redis.ResponseError)
    return kind(str(error))
