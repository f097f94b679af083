"""The blocking face."""

import functools
import inspect
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Any, ParamSpec, Self, TypeVar, Unpack

import redis
from redis.typing import EncodableT

from ._core.engines import Engines
from ._core.face import BaseHold, BaseLock, check_not_generator
from ._core.terms import Name, Options, Seconds, Settings
from ._core.threads import run

P = ParamSpec("P")
T = TypeVar("T")


class Hold(BaseHold):
    """What a `with` block has, until it ends or the lock is lost."""

    __slots__ = ()

    def call(self, command: str, key: Name, *args: EncodableT) -> Any:
        """Runs a command on one key only if the lock is still held at that instant, and returns the server's reply.

        It raises `LockLost` if not. After a `redis.ConnectionError` the command may have run, but never twice.
        """
        return run(self._entry.call(self._only(), (command, key, *args)))

    def downgrade(self) -> None:
        """Turns a writer into a reader, with no other writer in between."""
        run(self._entry.downgrade(self._only()))


class Lock(BaseLock):
    """A context manager and a decorator, from `Locks.lock` or `Locks.lock_all`. Threads may share one."""

    __slots__ = ()

    def __enter__(self) -> Hold:
        entry = self._new_entry()
        try:
            run(self._enter(entry))
            entry.watch(self._terms.on_lost)
            return Hold(entry)
        except BaseException:
            # A signal handler can raise just after the grant.
            self._forget(entry)
            raise

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        run(self._exit(self._innermost(), error))

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        check_not_generator(function)
        if inspect.iscoroutinefunction(function):
            raise TypeError(f"{function!r} would run after the release: use redis_lock_client.asyncio")

        @functools.wraps(function)
        def locked(*args: P.args, **kwargs: P.kwargs) -> T:
            with self:
                return function(*args, **kwargs)

        return locked


class Locks:
    """Takes locks on the server of a redis-py client. Make one, and share it between threads and forked processes.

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
        client: redis.Redis | redis.RedisCluster,
        *,
        lease: Seconds = 30,
        timeout: Seconds = 2,
        replicas: int = 0,
        label: str | None = None,
        max_connections: int = 20,
    ) -> None:
        settings = Settings.of(lease, timeout, replicas, label, max_connections)
        self._engines = Engines(client, settings, is_asyncio=False)

    def lock(self, name: Name, **options: Unpack[Options]) -> Lock:
        """The lock with this key, to be taken by `with`. The thread that holds it may enter it again."""
        return Lock(self._engines, [name], options)

    def lock_all(self, names: Iterable[Name], **options: Unpack[Options]) -> Lock:
        """All of these locks or none, within one `wait`. Their order does not matter."""
        return Lock(self._engines, names, options)

    def close(self) -> None:
        """Ends all waits, threads and connections, but leaves the client open. Locks that are still held are lost."""
        run(self._engines.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
