"""The asyncio face."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from types import TracebackType
from typing import Any, ParamSpec, Self, TypeVar, Unpack

from redis.typing import EncodableT

from .._core.acquisition import Acquisition
from .._core.adapter import Client
from .._core.block import Statement
from .._core.decorator import result_check_for
from .._core.face import BaseHold, BaseLock, tracks_statement
from .._core.options import Name, Options, Seconds, Settings
from .._core.session import Sessions
from .._core.tasks import Interruption

P = ParamSpec("P")
T = TypeVar("T")


class Hold(BaseHold):
    """What an `async with` block has, until it ends or the lock is lost."""

    __slots__ = ()

    async def call(self, command: str, key: Name, *args: EncodableT) -> Any:
        """Runs a command on one key only if the lock is still held at that instant, and returns the server's reply.

        It raises `LockLost` if not. After a `redis.ConnectionError` the command may have run, but never twice.
        """
        return await self._block.call(self._only(), (command, key, *args))

    async def downgrade(self) -> None:
        """Turns a writer into a reader, with no other writer in between."""
        await self._block.downgrade(self._only())


class Lock(BaseLock):
    """An asynchronous context manager and a decorator, from `Locks.lock` or `Locks.lock_all`. Tasks may share one.

    Unless it has `on_lost`, a loss cancels the block, as `asyncio.timeout` would, and comes out of it as `LockLost`.
    """

    __slots__ = ()

    async def __aenter__(self) -> Hold:
        block = self._new_block()
        await Acquisition(block, self._keys, self._terms).run(self._terms.on_lost or Interruption())
        self._note_entered(block)
        return Hold(block)

    @tracks_statement
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        *,
        _statement: Statement | None = None,
    ) -> None:
        block = self._block_to_leave(_statement)
        if kind is GeneratorExit and not _is_running(block.session.host):
            # The task is being collected, after the end of its loop.
            block.is_open = False
            return
        is_only_loss = isinstance(block.on_lost, Interruption) and block.on_lost.withdraw()
        await self._exit(block, None if is_only_loss and kind is asyncio.CancelledError else error, _statement)

    def __call__(self, function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
        check, lock_for = result_check_for(function), self._for_calls_of(function)
        if not inspect.iscoroutinefunction(function):
            raise TypeError(f"{function!r} is not an `async def`: use redis_lock_client for a blocking function")

        @functools.wraps(function)
        async def locked(*args: P.args, **kwargs: P.kwargs) -> T:
            async with lock_for(args, kwargs):
                result: T = await function(*args, **kwargs)
                check(result)
                return result

        return locked


def _is_running(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False


class Locks:
    """Takes locks on the server of a `redis.asyncio` client. Make one, and share it between tasks.

    It opens connections of its own with the client's settings, so waiters never use up the client's pool.

    Args:
        client: A `Redis`, a `RedisCluster`, or a Sentinel's `master_for()`, of redis-py or valkey-py.
        lease: How long a lock outlives a holder that has died. It is renewed every third of this.
        timeout: How long the server may take over one command.
        replicas: The fewest replicas that must have a grant or a renewal. 0 leaves it to the server.
        label: Begins each token, so that LOCK.INFO shows whose it is.
        prefix: Begins the key of each lock.
    """

    def __init__(
        self,
        client: Client,
        *,
        lease: Seconds = 30,
        timeout: Seconds = 2,
        replicas: int = 0,
        label: str | None = None,
        prefix: Name = "",
    ) -> None:
        settings = Settings.of(lease, timeout, replicas, label, prefix)
        self._sessions = Sessions(client, settings, is_asyncio=True)

    def lock(self, name: Name | Callable[..., Name], **options: Unpack[Options]) -> Lock:
        """The lock with this key, to be taken by `async with`. The task that holds it may enter it again.

        For a decorator, `name` can be a function. It gets those arguments of each call that it has parameters for.
        """
        return Lock(self._sessions, name, options, is_single=True)

    def lock_all(self, names: Iterable[Name] | Callable[..., Iterable[Name]], **options: Unpack[Options]) -> Lock:
        """All of these locks or none, within one `wait`. Their order does not matter."""
        return Lock(self._sessions, names, options, is_single=False)

    async def is_locked(self, name: Name) -> bool:
        """Whether anyone holds the lock. That can change at once, so it is no substitute for taking it."""
        return await self._sessions.is_locked(self._sessions.key(name))

    async def aclose(self) -> None:
        """Ends all waits, and refuses new ones. Its tasks and connections end with the last hold."""
        await self._sessions.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
