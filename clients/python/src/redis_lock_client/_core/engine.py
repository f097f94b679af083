"""What the users of one `Locks` share, in one process and on one runtime."""

import os
import socket
from collections.abc import Hashable, Sequence
from threading import RLock
from time import monotonic
from typing import Any
from uuid import uuid4
from weakref import WeakSet

from .errand import Errand
from .errors import Unanswered, Unavailable
from .grant import Grant
from .keeper import Keeper
from .lines import Lines
from .listener import Listener
from .node import Node
from .process import current_process
from .router import ClusterRouter, Router
from .runtime import Address, Backoff, Command, Runtime
from .source import Source
from .terms import Settings
from .trip import NO_ANSWER, Manner

CLOSED = "This Locks is closed"


class Engine:
    def __init__(self, source: Source, settings: Settings, runtime: Runtime) -> None:
        self.source = source
        self.settings = settings
        self.runtime = runtime
        self.process = current_process()
        self.mutex = mutex = RLock()

        def new_node(address: Address | None) -> Node:
            return Node(address, runtime, settings, mutex)

        self.router = (
            ClusterRouter(new_node, settings.timeout, source, runtime)
            if source.is_cluster
            else Router(new_node, settings.timeout)
        )
        self.keeper = Keeper(self.router, runtime, mutex)
        self.lines = Lines(mutex)
        # Each owner's holds, oldest first.
        self.books: dict[Hashable, dict[bytes, Grant]] = {}
        # The acquisitions and releases under way, which closing waits for.
        self.visitors: set[object] = set()
        self.is_closed = False
        self._errands: WeakSet[Errand] = WeakSet()
        self._listeners: dict[Node, Listener] = {}
        self._token_prefix = settings.label + f"{socket.gethostname()}:{os.getpid()}:".encode()

    def new_token(self) -> bytes:
        return self._token_prefix + str(uuid4()).encode()

    def deadline(self, after: float) -> float:
        """One command timeout later, less a little so that the caller is back in time."""
        return after + self.settings.timeout * 0.95

    def check_open(self) -> None:
        if self.is_closed:
            raise RuntimeError(CLOSED)

    def listener(self, node: Node) -> Listener:
        return self._listeners.get(node) or self._listeners.setdefault(
            node, Listener(node, self.lines, self.runtime, self.settings, self.mutex)
        )

    async def ask(self, command: Command, manner: Manner = Manner.QUICK, deadline: float | None = None) -> Any:
        """Sends it until it is answered, or with ONCE until it may have run. The reply may be an exception."""
        deadline = deadline or self.deadline(monotonic())
        backoff, earlier = Backoff(), None
        while True:
            self.check_open()
            reply = await self.router.send(command, deadline, manner)
            if not isinstance(reply, Unavailable) or (manner is Manner.ONCE and isinstance(reply, Unanswered)):
                return reply
            earlier = most_telling(earlier, reply)
            if not await self.pause(backoff.next_try(), deadline):
                return earlier

    async def pause(self, until: float, deadline: float) -> bool:
        """Returns whether there is time for another try."""
        await self.runtime.bell().wait(min(until, deadline))
        return until < deadline and monotonic() < deadline

    async def run_errands(self, errands: Sequence[Errand], deadline: float) -> None:
        """The caller then passes them to `hand_over`, however this ends."""
        backoff = Backoff()
        while errands and (sent_at := monotonic()) < deadline:
            replies = await self.router.send_all([errand.fall_due() for errand in errands], deadline)
            for errand, reply in zip(errands, replies, strict=True):
                errand.settle(reply, sent_at)
            errands = [errand for errand in errands if not errand.is_done]
            if errands and (self.is_closed or not await self.pause(backoff.next_try(), deadline)):
                return

    def hand_over(self, errands: Sequence[Errand]) -> None:
        for errand in errands:
            if not errand.is_done:
                with self.mutex:
                    self._errands.add(errand)
                    self.keeper.set(errand, monotonic())

    async def close(self) -> None:
        until = monotonic() + self.settings.timeout
        with self.mutex:
            if self.is_closed:
                return
            self.is_closed = True
            # They are not released, since their work may still be running.
            for chore in self.keeper.chores():
                if isinstance(chore, Grant):
                    chore.lose("its Locks was closed")
            # Only the server can wake a call that is blocked. None of these can still become a hold.
            for spot in self.lines.spots():
                spot.call()
                if spot.is_blocking:
                    self.hand_over([Errand(spot.key, (b"LOCK.CANCEL", spot.key, spot.token), self.settings.timeout)])
        try:
            while self._is_busy() and await self.pause(monotonic() + 0.002, until):
                pass
        finally:
            self.keeper.close()
            self.router.close()
            for listener in list(self._listeners.values()):
                listener.close()
            await self.runtime.stop(monotonic() + self.settings.timeout / 4)

    def _is_busy(self) -> bool:
        with self.mutex:
            return bool(self.visitors) or not all(errand.is_done for errand in self._errands)


def most_telling(earlier: Exception | None, latest: Exception) -> Exception:
    """A deadline cuts the last try short, so the one before may say more."""
    return earlier if earlier and str(latest) == NO_ANSWER else latest
