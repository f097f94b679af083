"""The parts of `Lock` and `Hold` that are the same on both faces."""

import inspect
from collections.abc import Hashable, Iterable
from typing import Self

import redis

from .acquisition import Acquisition
from .engines import Engines
from .entry import Entry
from .grant import Grant, show
from .terms import Name, Options, Terms


class BaseHold:
    __slots__ = ("_entry", "_grant")

    def __init__(self, entry: Entry, grant: Grant | None = None) -> None:
        self._entry = entry
        self._grant = grant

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
        return self._entry.remaining(self._grant)

    def __getitem__(self, name: Name) -> Self:
        """The hold on one of the locks of `lock_all`."""
        if grant := self._entry.grants.get(self._entry.engine.source.key(name)):
            return type(self)(self._entry, grant)
        raise KeyError(name)

    def __repr__(self) -> str:
        grants = [self._grant] if self._grant else self._entry.grants.values()
        return f"<Hold {', '.join(f'{show(grant.key)} fence={grant.fence}' for grant in grants)}>"

    def _only(self) -> Grant:
        if self._grant:
            return self._grant
        if len(self._entry.grants) > 1:
            raise TypeError("This hold has several locks: choose one with hold[name]")
        return next(iter(self._entry.grants.values()))


class BaseLock:
    __slots__ = ("_blocks", "_engines", "_keys", "_terms")

    def __init__(self, engines: Engines, names: Iterable[Name], options: Options) -> None:
        if isinstance(names, str | bytes):
            raise TypeError(f"lock_all takes a list of names, not the one name {names!r}")
        self._engines = engines
        self._keys = sorted(set(map(engines.source.key, names)))
        if not self._keys:
            raise ValueError("lock_all needs at least one name")
        self._terms = Terms(engines.settings, options)
        # The blocks that are open, oldest first, with the thread or task that entered each.
        self._blocks: dict[Entry, Hashable] = {}

    def __repr__(self) -> str:
        return f"<Lock {', '.join(map(show, self._keys))}>"

    def _new_entry(self) -> Entry:
        return Entry(self._engines.current(), self._engines.owner() if self._terms.is_reentrant else object())

    async def _enter(self, entry: Entry) -> None:
        await Acquisition(entry, self._keys, self._terms).run()
        self._blocks[entry] = entry.owner if self._terms.is_reentrant else self._engines.owner()

    def _innermost(self) -> Entry:
        blocks = self._blocks.copy()
        # A framework may leave a block in another thread or task than the one that entered it.
        if len(blocks) == 1:
            return next(iter(blocks))
        caller = self._engines.owner()
        for entry, enterer in reversed(blocks.items()):
            if enterer == caller:
                return entry
        raise RuntimeError(f"{self!r} was not entered here: a block that changes threads or tasks needs its own Lock")

    async def _exit(self, entry: Entry, error: BaseException | None) -> None:
        try:
            await entry.release()
        except redis.RedisError as failure:
            if error is None or isinstance(error, GeneratorExit):
                raise
            if str(failure) != str(error):
                error.add_note(f"Releasing the lock failed too: {failure}")
        finally:
            self._blocks.pop(entry, None)

    def _forget(self, entry: Entry) -> None:
        entry.abandon()
        self._blocks.pop(entry, None)


def check_not_generator(function: object) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{function!r} is a generator, which would run after the release: take the lock inside it")
