"""One `with` block: a level of depth on each of its locks."""

from collections.abc import Callable, Hashable, Sequence
from time import monotonic
from typing import Any

from .engine import Engine
from .errand import Errand
from .errors import LockLost, Unanswered, integer, is_loss
from .grant import Grant, show
from .process import current_process
from .runtime import Command
from .trip import NO_ANSWER, Manner


class Entry:
    def __init__(self, engine: Engine, owner: Hashable) -> None:
        self.engine = engine
        self.owner = owner
        self.grants: dict[bytes, Grant] = {}
        self.errands: list[Errand] = []
        self.on_lost: Callable[[], object] | None = None
        self._was_told = False
        self._is_open = True

    def add(self, grant: Grant) -> None:
        with self.engine.mutex:
            self.grants[grant.key] = grant
            grant.levels.append(self._note_loss)
            self.engine.books.setdefault(self.owner, {})[grant.key] = grant

    def watch(self, on_lost: Callable[[], object] | None) -> None:
        if on_lost:
            with self.engine.mutex:
                self.on_lost = on_lost
                if self.loss():
                    self._note_loss()

    def remaining(self, grant: Grant | None = None) -> float:
        # In a forked child, a thread that is gone may have the mutex.
        if not self._is_open or self._is_inherited():
            return 0.0
        with self.engine.mutex:
            return min((it.remaining() for it in ([grant] if grant else self.grants.values())), default=float("inf"))

    def loss(self) -> LockLost | None:
        if self._is_inherited():
            return LockLost("The lock belongs to the process that this one was forked from")
        with self.engine.mutex:
            for grant in self.grants.values():
                if not grant.remaining():
                    return grant.loss()
        return None

    async def call(self, grant: Grant, arguments: Sequence[object]) -> Any:
        if not grant.is_exclusive:
            raise RuntimeError(f"A guarded call needs an exclusive hold, but that on {show(grant.key)} is shared")
        words = map(self.engine.source.encode, arguments)
        command: Command = (b"LOCK.CALL", grant.key, grant.token, grant.fence, *words)
        try:
            return self.engine.source.decode(await self.ask(grant, command, Manner.ONCE))
        except Unanswered as error:
            raise Unanswered(f"The command may or may not have run: {error}") from None

    async def downgrade(self, grant: Grant) -> None:
        if len(grant.levels) > 1:
            raise RuntimeError(f"Cannot downgrade {show(grant.key)} while it is re-entered: the other block writes")
        # Even if the reply is lost.
        grant.is_exclusive = False
        await self.ask(grant, (b"LOCK.DOWNGRADE", grant.key, grant.token, b"FENCE", grant.fence))

    async def ask(
        self, grant: Grant, command: Command, manner: Manner = Manner.QUICK, deadline: float | None = None
    ) -> Any:
        """A command that only a holder may send."""
        if not self._is_open:
            raise LockLost(f"The lock {show(grant.key)} has been released")
        if not self.remaining(grant):
            raise self.loss() or grant.loss()
        reply = await self.engine.ask(command, manner, deadline)
        if isinstance(reply, LockLost):
            with self.engine.mutex:
                grant.lose(str(reply))
            raise grant.loss()
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def release(self) -> None:
        engine = self.engine
        if self._is_inherited():
            raise self.loss() or AssertionError
        try:
            engine.visitors.add(self)
            self._is_open = False
            # Whatever the server says, the work could not count on the lock throughout.
            loss = self.loss()
            self.leave()
            await engine.run_errands(self.errands, engine.deadline(monotonic()))
        finally:
            self.abandon()
        if loss:
            raise loss
        for errand in self.errands:
            if is_loss(errand.reply):
                with engine.mutex:
                    self.grants[errand.key].lose(str(errand.reply))
                raise LockLost(f"The lock {show(errand.key)} was lost: {errand.reply}")
        for errand in self.errands:
            integer(Unanswered(NO_ANSWER) if errand.reply is None else errand.reply)

    def leave(self) -> None:
        """Takes its levels off here, and makes the errands that do so on the server."""
        books = self.engine.books
        with self.engine.mutex:
            for key, grant in self.grants.items():
                if self._note_loss in grant.levels:
                    depth = len(grant.levels) - 1
                    command = grant.release(depth, 0 if depth else grant.min_hold)
                    self.errands.append(Errand(key, command, max(grant.lease, self.engine.settings.timeout)))
                    grant.levels.remove(self._note_loss)
                if not grant.levels:
                    grant.end()
                    if books.get(self.owner, {}).get(key) is grant:
                        del books[self.owner][key]
            if not books.get(self.owner, True):
                del books[self.owner]

    def abandon(self) -> None:
        """Leaves to the background whatever is still to be released."""
        self._is_open = False
        self.leave()
        self.engine.hand_over(self.errands)
        self.engine.visitors.discard(self)

    def disown(self) -> None:
        """Stops looking after its locks, without releasing them."""
        if not self._is_inherited():
            self._is_open = False
            self.leave()
            self.errands.clear()

    def _is_inherited(self) -> bool:
        return self.engine.process != current_process()

    def _note_loss(self) -> None:
        if (on_lost := self.on_lost) and not self._was_told:
            self._was_told = True
            self.engine.runtime.call_back(lambda: self._is_open and on_lost())
