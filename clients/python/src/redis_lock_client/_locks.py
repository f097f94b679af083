"""The blocking face."""

import functools
import inspect
from collections.abc import Callable, Iterable
from traceback import walk_stack
from types import TracebackType
from typing import Any, ParamSpec, Self, TypeVar, Unpack

from redis.typing import EncodableT

from . import _core
from ._core.acquisition import Acquisition
from ._core.adapter import Client
from ._core.block import Statement
from ._core.decorator import result_check_for
from ._core.face import BaseHold, BaseLock, tracks_statement
from ._core.options import Name, Options, Seconds, Settings
from ._core.session import Sessions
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
        return run(self._block.call(self._only(), (command, key, *args)))

    def downgrade(self) -> None:
        """Turns a writer into a reader, with no other writer in between."""
        run(self._block.downgrade(self._only()))


class Lock(BaseLock):
    """A context manager and a decorator, from `Locks.lock` or `Locks.lock_all`. Threads may share one."""

    __slots__ = ()

    def __enter__(self) -> Hold:
        block = self._new_block()
        try:
            run(Acquisition(block, self._keys, self._terms).run(self._terms.on_lost))
            self._note_entered(block)
            return Hold(block)
        except BaseException:
            # A signal handler can raise just after the grant.
            if block.is_open:
                block.abandon()
            raise

    @tracks_statement
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        *,
        _statement: Statement | None = None,
    ) -> None:
        block = self._block_to_leave(_statement)
        if kind is GeneratorExit and _has_interrupted_core():
            # A generator is being collected, perhaps under the mutex or in the thread that would read the answer.
            block.abandon()
            self._blocks.pop(block, None)
        else:
            run(self._exit(block, error, _statement))

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        check, lock_for = result_check_for(function), self._for_calls_of(function)
        if inspect.iscoroutinefunction(function):
            raise TypeError(f"{function!r} would run after the release: use redis_lock_client.asyncio")

        @functools.wraps(function)
        def locked(*args: P.args, **kwargs: P.kwargs) -> T:
            with lock_for(args, kwargs):
                result = function(*args, **kwargs)
                check(result)
                return result

        return locked


def _has_interrupted_core() -> bool:
    return any(frame.f_globals.get("__package__") == _core.__name__ for frame, _ in walk_stack(inspect.currentframe()))


class Locks:
    """Takes locks on the server of a redis-py client. Make one, and share it between threads and forked processes.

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
        self._sessions = Sessions(client, settings, is_asyncio=False)

    def lock(self, name: Name | Callable[..., Name], **options: Unpack[Options]) -> Lock:
        """The lock with this key, to be taken by `with`. The thread that holds it may enter it again.

        For a decorator, `name` can be a function. It gets those arguments of each call that it has parameters for.
        """
        return Lock(self._sessions, name, options, is_single=True)

    def lock_all(self, names: Iterable[Name] | Callable[..., Iterable[Name]], **options: Unpack[Options]) -> Lock:
        """All of these locks or none, within one `wait`. Their order does not matter."""
        return Lock(self._sessions, names, options, is_single=False)

    def is_locked(self, name: Name) -> bool:
        """Whether anyone holds the lock. That can change at once, so it is no substitute for taking it."""
        return run(self._sessions.is_locked(self._sessions.key(name)))

    def close(self) -> None:
        """Ends all waits, and refuses new ones. Its threads and connections end with the last hold."""
        run(self._sessions.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
