"""The asyncio face."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from types import TracebackType
from typing import Any, ParamSpec, Self, TypeVar, Unpack

import redis.asyncio
from redis.typing import EncodableT

from .._core.engines import Engines
from .._core.face import BaseHold, BaseLock, check_not_generator
from .._core.terms import Name, Options, Seconds, Settings

P = ParamSpec("P")
T = TypeVar("T")


class Hold(BaseHold):
    """What an `async with` block has, until it ends or the lock is lost."""

    __slots__ = ()

    async def call(self, command: str, key: Name, *args: EncodableT) -> Any:
        """Runs a command on one key only if the lock is still held at that instant, and returns the server's reply.

        It raises `LockLost` if not. After a `redis.ConnectionError` the command may have run, but never twice.
        """
        return await self._entry.call(self._only(), (command, key, *args))

    async def downgrade(self) -> None:
        """Turns a writer into a reader, with no other writer in between."""
        await self._entry.downgrade(self._only())


class Lock(BaseLock):
    """An asynchronous context manager and a decorator, from `Locks.lock` or `Locks.lock_all`. Tasks may share one.

    Unless it has `on_lost`, a loss cancels the block, as `asyncio.timeout` would, and comes out of it as `LockLost`.
    """

    __slots__ = ()

    async def __aenter__(self) -> Hold:
        entry = self._new_entry()
        await self._enter(entry)
        entry.watch(self._terms.on_lost or _Interruption())
        return Hold(entry)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        entry = self._innermost()
        if kind is GeneratorExit and not entry.engine.runtime.is_current():
            # The task is being collected, after the end of its loop.
            self._forget(entry)
            return
        is_only_loss = isinstance(entry.on_lost, _Interruption) and entry.on_lost.withdraw()
        await self._exit(entry, None if is_only_loss and kind is asyncio.CancelledError else error)

    def __call__(self, function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
        check_not_generator(function)
        if not inspect.iscoroutinefunction(function):
            raise TypeError(f"{function!r} is not an `async def`: use redis_lock_client for a blocking function")

        @functools.wraps(function)
        async def locked(*args: P.args, **kwargs: P.kwargs) -> T:
            async with self:
                result: T = await function(*args, **kwargs)
                return result

        return locked


class _Interruption:
    """Cancels the task that made it."""

    __slots__ = ("_earlier_requests", "_has_cancelled", "_task")

    def __init__(self) -> None:
        task = asyncio.current_task()
        assert task
        self._task = task
        self._earlier_requests = task.cancelling()
        self._has_cancelled = False

    def __call__(self) -> None:
        self._has_cancelled = self._task.cancel()

    def withdraw(self) -> bool:
        """Returns whether it has cancelled the task, and nobody else has."""
        return self._has_cancelled and self._task.uncancel() <= self._earlier_requests


class Locks:
    """Takes locks on the server of a `redis.asyncio` client. Make one, and share it between tasks.

    It opens connections of its own with the client's settings, so waiters never use up the client's pool.

    Args:
        client: A `Redis`, a `RedisCluster`, or a Sentinel's `master_for()`.
        lease: How long a lock outlives a holder that has died. It is renewed every third of this.
        timeout: How long the server may take over one command.
        replicas: How many replicas must have a grant or a renewal before it counts.
        label: Begins each token, so that LOCK.INFO shows whose it is.
        max_connections: The most per node, of which two are left to the client.
    """

    def __init__(
        self,
        client: redis.asyncio.Redis | redis.asyncio.RedisCluster,
        *,
        lease: Seconds = 30,
        timeout: Seconds = 2,
        replicas: int = 0,
        label: str | None = None,
        max_connections: int = 20,
    ) -> None:
        settings = Settings.of(lease, timeout, replicas, label, max_connections)
        self._engines = Engines(client, settings, is_asyncio=True)

    def lock(self, name: Name, **options: Unpack[Options]) -> Lock:
        """The lock with this key, to be taken by `async with`. The task that holds it may enter it again."""
        return Lock(self._engines, [name], options)

    def lock_all(self, names: Iterable[Name], **options: Unpack[Options]) -> Lock:
        """All of these locks or none, within one `wait`. Their order does not matter."""
        return Lock(self._engines, names, options)

    async def aclose(self) -> None:
        """Ends all waits, tasks and connections, but leaves the client open. Locks that are still held are lost."""
        await self._engines.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
