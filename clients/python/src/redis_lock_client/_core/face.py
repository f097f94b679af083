"""The parts of `Lock` and `Hold` that are the same on both faces."""

import copy
import threading
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, Self, TypeVar, cast
from weakref import ref

import redis

from .block import Block, Statement
from .decorator import namer_for
from .errors import show
from .lease import Lease
from .options import Name, Options, Terms
from .session import Sessions

F = TypeVar("F", bound=Callable[..., Any])

_latest = threading.local()


class BaseHold:
    __slots__ = ("_block", "_lease")

    def __init__(self, block: Block, lease: Lease | None = None) -> None:
        self._block = block
        self._lease = lease

    @property
    def fence(self) -> int:
        """Higher than that of every earlier hold. A store that refuses a lower one is safe from a paused holder."""
        return self._only().fence

    @property
    def token(self) -> str:
        """The holder's name in LOCK.INFO."""
        return self._only().token.decode()

    def is_valid(self) -> bool:
        """Whether the lock can still be counted on, by the local clock. Once it is False, it stays so."""
        return self.remaining() > 0

    def remaining(self) -> float:
        """The seconds for which it can be counted on even if no renewal succeeds."""
        return self._block.remaining(self._lease)

    def __getitem__(self, name: Name) -> Self:
        """The hold on one of the locks of `lock_all`."""
        if lease := self._block.leases.get(self._block.session.sessions.key(name)):
            return type(self)(self._block, lease)
        raise KeyError(name)

    def __repr__(self) -> str:
        leases = [self._lease] if self._lease else self._block.leases.values()
        return f"<Hold {', '.join(f'{show(lease.key)} fence={lease.fence}' for lease in leases)}>"

    def _only(self) -> Lease:
        if self._lease:
            return self._lease
        if len(self._block.leases) > 1:
            raise TypeError("This hold has several locks: choose one with hold[name]")
        return next(iter(self._block.leases.values()))


class BaseLock:
    __slots__ = ("_blocks", "_is_single", "_keys", "_namer", "_sessions", "_terms")

    def __init__(self, sessions: Sessions, names: Any, options: Options, *, is_single: bool) -> None:
        self._sessions = sessions
        self._is_single = is_single
        self._namer = names if callable(names) else None
        self._keys = [] if self._namer else self._keys_of(names)
        self._terms = Terms(sessions.settings, options) if options else sessions.default_terms
        # The blocks that are open, oldest first, with the thread or task that entered each.
        self._blocks: dict[Block, Hashable] = {}

    def __repr__(self) -> str:
        return f"<Lock {self._namer or ', '.join(map(show, self._keys))}>"

    def _keys_of(self, names: Any) -> list[bytes]:
        if self._is_single:
            return [self._sessions.key(names)]
        if isinstance(names, str | bytes) or not isinstance(names, Iterable):
            raise TypeError(f"lock_all takes a list of names, not {names!r}")
        if keys := sorted(set(map(self._sessions.key, names))):
            return keys
        raise ValueError("lock_all needs at least one name")

    def _for_calls_of(self, function: Callable[..., Any]) -> Callable[[Any, Any], Self]:
        """Returns what makes the lock for one call of a decorated function, from the call's arguments."""
        if not self._namer:
            return lambda args, kwargs: self
        name_of = namer_for(function, self._namer)

        def lock_for(args: Any, kwargs: Any) -> Any:
            lock = copy.copy(self)
            lock._keys, lock._blocks = self._keys_of(name_of(args, kwargs)), {}
            return lock

        return lock_for

    def _new_block(self) -> Block:
        if not self._keys:
            raise TypeError("A lock whose name is a function can only decorate: `with` has no arguments to give it")
        statement = _latest.__dict__.pop("statement", None)
        bound_exit = statement and statement.bound_exit and statement.bound_exit()
        owner = self._sessions.runtime.owner() if self._terms.is_reentrant else object()
        return Block(self._sessions.current(), owner, statement if bound_exit and bound_exit.args[0] is self else None)

    def _note_entered(self, block: Block) -> None:
        self._blocks[block] = block.owner if self._terms.is_reentrant else self._sessions.runtime.owner()
        if block.statement:
            block.statement.block = block

    def _block_to_leave(self, statement: Statement | None) -> Block:
        # Generators can end in any order, so the caller's latest block may be another statement's.
        if statement and statement.block:
            return statement.block
        blocks = self._blocks.copy()
        for block in list(blocks):
            if not block.is_running():
                del blocks[block]
                self._blocks.pop(block, None)
        # A framework may leave a block in another thread or task than the one that entered it.
        if len(blocks) == 1:
            return next(iter(blocks))
        caller = self._sessions.runtime.owner()
        own = [block for block, enterer in blocks.items() if enterer == caller]
        # An ExitStack does not say which block ends. Leaving a lost one first frees no hold under running work.
        if lost := [block for block in own if not self._terms.is_reentrant and not block.remaining()]:
            return lost[0]
        if own:
            return own[-1]
        raise RuntimeError(f"{self!r} was not entered here: a block that changes threads or tasks needs its own Lock")

    async def _exit(self, block: Block, error: BaseException | None, statement: Statement | None) -> None:
        try:
            await block.release()
        except redis.RedisError as failure:
            if error is None or isinstance(error, GeneratorExit):
                raise
            if str(failure) != str(error):
                error.add_note(f"Releasing the lock failed too: {failure}")
        finally:
            block.is_open = False
            self._blocks.pop(block, None)
            if statement:
                statement.block = statement.bound_exit = None


def tracks_statement(exit_method: F) -> F:
    """Lets a block see that its `with` statement has ended, even if `__exit__` never ran.

    A signal handler can raise as any function begins, where no `try` can catch it. But the statement binds `__exit__`
    just before it calls `__enter__`, and drops it when it ends. So each binding is a new object, which is watched.
    """

    class Descriptor:
        def __get__(self, lock: object, kind: type | None = None) -> Callable[..., Any]:
            if lock is None:
                return exit_method
            _latest.statement = statement = Statement()
            bound_exit = partial(exit_method, lock, _statement=statement)
            statement.block, statement.bound_exit = None, ref(bound_exit)
            return bound_exit

    return cast(F, Descriptor())
