"""redis-py's `Lock` in the module's commands. As there, only the server says who owns the lock."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any, Literal, NoReturn
from uuid import uuid4

from redis.exceptions import LockError, LockNotOwnedError

from .acquisition import Acquisition
from .engines import Engines
from .entry import Entry
from .errand import Errand
from .errors import LockLost, LockTimeout, Unanswered, integer, is_loss
from .runtime import Command
from .source import check_client
from .terms import Settings, Terms, millis
from .trip import NO_ANSWER

_SETTINGS = Settings.of(lease=30, timeout=2, replicas=0, label=None, max_connections=20)
# The server's token is the user's and then this, so that equal tokens do not re-enter.
_TOKEN_SUFFIX = rb"@[^:@]*:\d+:[0-9a-f-]{36}"


class _Token(bytes):
    """The user's token, which knows its hold. A copy that is sent to another process has to look that up."""

    entry: Entry

    def __reduce__(self) -> tuple[type[bytes], tuple[bytes]]:
        return bytes, (bytes(self),)


class StandIn:
    def __init__(self, lock: Any, *, is_asyncio: bool) -> None:
        self._lock = lock
        self._engines = _engines_of(lock.redis, is_asyncio)

    async def acquire(self, blocking: bool | None, wait: float | None, token: str | bytes | None) -> bool:
        lock = self._lock
        if not (lock.blocking if blocking is None else blocking):
            wait = 0
        elif wait is None:
            wait = lock.blocking_timeout
        terms = Terms(_SETTINGS, {"wait": wait and max(0, wait), "lease": lock.timeout or None})
        own = _Token(self._engines.source.encode(uuid4().hex if token is None else token))
        entry = own.entry = Entry(self._engines.current(), object())
        try:
            await Acquisition(entry, [self._key()], terms, own + b"@").run()
            if lock.timeout:
                entry.disown()
            lock.local.token = own
        except LockTimeout:
            return False
        except LockLost as error:
            raise _error(LockError, str(error), lock) from None
        except BaseException:
            entry.abandon()
            raise
        return True

    async def locked(self) -> bool:
        # Not by its holders, since a string key that counts as held has none.
        return bool((await self._info())[b"mode"] != b"free")

    async def owned(self) -> bool:
        token = getattr(self._lock.local, "token", None)
        hold = None if token is None else await self._find(token)
        depth = await self._ask((b"LOCK.HELD", self._key(), hold[0])) if hold else 0
        return not is_loss(depth) and integer(depth) > 0

    @contextmanager
    def giving_up_token(self) -> Iterator[Any]:
        """redis-py clears it after the release, by when the next holder may have put its own in a shared `Lock`."""
        local = self._lock.local
        token = getattr(local, "token", None)
        if token is None:
            raise _error(LockError, "Cannot release a lock that's not owned or is already unlocked.", self._lock)
        local.token = None
        try:
            yield token
        except BaseException as error:
            # So that the release can be tried again.
            if local.token is None and not isinstance(error, LockNotOwnedError):
                local.token = token
            raise

    async def release(self, token: str | bytes) -> None:
        engine, key = self._engines.current(), self._key()
        holder, fence = await self._find(token) or self._refuse("release")
        errand = Errand(key, (b"LOCK.RELEASE", key, holder, b"DEPTH", 0, b"FENCE", fence), _SETTINGS.lease)
        try:
            if isinstance(token, _Token):
                token.entry.disown()
            await engine.run_errands([errand], engine.deadline(monotonic()))
        finally:
            engine.hand_over([errand])
        if is_loss(errand.reply):
            self._refuse("release")
        integer(Unanswered(NO_ANSWER) if errand.reply is None else errand.reply)

    async def extend(self, seconds: float, replace_ttl: bool) -> Literal[True]:
        if not self._lock.timeout:
            raise _error(LockNotOwnedError, "Cannot extend a lock with no timeout", self._lock)
        # In two steps, so that a resend cannot add the time twice.
        left = 0 if replace_ttl else await self._renew("extend", 1)
        await self._renew("extend", max(1, left + int(seconds * 1000)))
        return True

    async def reacquire(self) -> Literal[True]:
        await self._renew("reacquire", millis(self._lock.timeout))
        return True

    async def _renew(self, verb: str, lease_ms: int) -> int:
        holder, fence = await self._find(self._lock.local.token) or self._refuse(verb)
        reply = await self._ask((b"LOCK.RENEW", self._key(), holder, lease_ms, b"FENCE", fence))
        return self._refuse(verb) if is_loss(reply) else integer(reply)

    async def _find(self, token: str | bytes) -> tuple[bytes, int] | None:
        """The server's token and the fence."""
        if isinstance(token, _Token) and (grant := token.entry.grants.get(self._key())):
            return grant.token, grant.fence
        pattern = re.escape(self._engines.source.encode(token)) + _TOKEN_SUFFIX
        holders = map(_as_map, (await self._info())[b"holders"])
        return next(((it[b"token"], it[b"fence"]) for it in holders if re.fullmatch(pattern, it[b"token"])), None)

    async def _info(self) -> dict[bytes, Any]:
        reply = await self._ask((b"LOCK.INFO", self._key(), b"COUNT", 1))
        if isinstance(reply, Exception):
            raise reply
        return _as_map(reply)

    async def _ask(self, command: Command) -> Any:
        return await self._engines.current().ask(command)

    def _key(self) -> bytes:
        return self._engines.source.encode(self._lock.name)

    def _refuse(self, verb: str) -> NoReturn:
        raise _error(LockNotOwnedError, f"Cannot {verb} a lock that's no longer owned", self._lock)


def _engines_of(client: Any, is_asyncio: bool) -> Engines:
    """They are kept on the pool, which many short-lived clients may share, and go with it."""
    check_client(client, is_asyncio)
    home = vars(getattr(client, "connection_pool", client))
    engines: Engines = home.get("_redis_lock_client") or home.setdefault(
        "_redis_lock_client", Engines(client, _SETTINGS, is_asyncio=is_asyncio)
    )
    return engines


def _error(kind: Callable[..., LockError], message: str, lock: Any) -> LockError:
    return kind(message, lock_name=lock.name)


def _as_map(reply: Any) -> dict[bytes, Any]:
    return reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))
