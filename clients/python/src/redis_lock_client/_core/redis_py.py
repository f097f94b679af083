"""redis-py's `Lock` in the module's commands. As there, only the server says who owns the lock."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NoReturn
from uuid import uuid4

from redis.exceptions import LockError, LockNotOwnedError

from .acquisition import Acquisition
from .adapter import check_client
from .block import Block, clean_up
from .call import Call
from .errors import LockLost, LockTimeout, integer, is_loss
from .options import Settings, Terms, millis
from .runtime import now
from .session import Sessions, as_map

_SETTINGS = Settings.of(lease=30, timeout=2, replicas=0, label=None, prefix="")
# The server's token is the user's and then this, so that equal tokens do not re-enter.
_TOKEN_SUFFIX = rb"@[^:@]*:\d+:[0-9a-f-]{36}"


class _Token(bytes):
    """The user's token, which knows its hold. A copy that is sent to another process has to look that up."""

    block: Block

    def __reduce__(self) -> tuple[type[bytes], tuple[bytes]]:
        return bytes, (bytes(self),)


class RedisPyCore:
    def __init__(self, lock: Any, *, is_asyncio: bool) -> None:
        self._lock = lock
        self._sessions = _sessions_of(lock.redis, is_asyncio)

    async def acquire(self, blocking: bool | None, wait: float | None, token: str | bytes | None) -> bool:
        lock = self._lock
        if not (lock.blocking if blocking is None else blocking):
            wait = 0
        elif wait is None:
            wait = lock.blocking_timeout
        terms = Terms(_SETTINGS, {"wait": wait and max(0, wait), "lease": lock.timeout or None})
        own = _Token(self._sessions.encode(uuid4().hex if token is None else token))
        block = own.block = Block(self._sessions.current(), object())
        try:
            await Acquisition(block, [self._key()], terms, own + b"@").run()
            if lock.timeout:
                block.disown()
            lock.local.token = own
        except LockTimeout:
            return False
        except LockLost as error:
            raise _error(LockError, str(error), lock) from None
        except BaseException:
            block.abandon()
            raise
        return True

    async def locked(self) -> bool:
        return await self._sessions.is_locked(self._key())

    async def owned(self) -> bool:
        token = getattr(self._lock.local, "token", None)
        hold = None if token is None else await self._find(token)
        depth = await self._sessions.current().ask((b"LOCK.HELD", self._key(), hold[0])) if hold else 0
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
        session = self._sessions.current()
        holder, fence = await self._find(token) or self._refuse("release")
        if isinstance(token, _Token):
            token.block.disown()
        call = clean_up(session, (b"LOCK.RELEASE", self._key(), holder, b"DEPTH", 0, b"FENCE", fence), _SETTINGS.lease)
        await Call.start_all([call], call.deadline)
        await call.wait(session.deadline(now()))
        reply = call.reply if call.is_done else call.failure()
        if not is_loss(reply):
            integer(reply)
        elif not call.is_uncertain:
            self._refuse("release")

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
        session, command = self._sessions.current(), (b"LOCK.RENEW", self._key(), holder, lease_ms, b"FENCE", fence)
        reply = await Call(session.router, command, session.deadline(now()), may_wait=True).run()
        return self._refuse(verb) if is_loss(reply) else integer(reply)

    async def _find(self, token: str | bytes) -> tuple[bytes, int] | None:
        """The server's token and the fence."""
        if isinstance(token, _Token) and (lease := token.block.leases.get(self._key())):
            return lease.token, lease.fence
        pattern = re.escape(self._sessions.encode(token)) + _TOKEN_SUFFIX
        holders = map(as_map, (await self._sessions.current().info(self._key()))[b"holders"])
        return next(((it[b"token"], it[b"fence"]) for it in holders if re.fullmatch(pattern, it[b"token"])), None)

    def _key(self) -> bytes:
        return self._sessions.encode(self._lock.name)

    def _refuse(self, verb: str) -> NoReturn:
        raise _error(LockNotOwnedError, f"Cannot {verb} a lock that's no longer owned", self._lock)


def _sessions_of(client: Any, is_asyncio: bool) -> Sessions:
    """They are kept on the pool, which many short-lived clients may share, and go with it."""
    check_client(client, is_asyncio)
    home = vars(getattr(client, "connection_pool", client))
    sessions: Sessions = home.get("_redis_lock_client") or home.setdefault(
        "_redis_lock_client", Sessions(client, _SETTINGS, is_asyncio=is_asyncio)
    )
    return sessions


def _error(kind: Callable[..., LockError], message: str, lock: Any) -> LockError:
    return kind(message, lock_name=lock.name)
