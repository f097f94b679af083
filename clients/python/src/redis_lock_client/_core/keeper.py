"""The one timer, for renewals, losses, places and clean-ups. What falls due together goes to a node in one trip."""

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from threading import RLock
from time import monotonic
from typing import Any

from .node import Node
from .router import Router
from .runtime import Command, Runtime
from .trip import Flight, Manner

_SPARE_ALARMS = 200
# So that it ends soon after its last chore is cleared.
_LONGEST_SLEEP_SECONDS = 1.0


class Chore(ABC):
    """Its methods are called under the mutex."""

    key: bytes
    manner = Manner.QUICK
    alarm: "dict[Chore, None] | None" = None
    trail: Sequence[Flight] = ()  # The jobs that carried its latest command.

    @abstractmethod
    def fall_due(self) -> Command | None:
        """Returns what to send, if anything."""

    @abstractmethod
    def settle(self, reply: Any, sent_at: float) -> float | None:
        """Returns when it is due again, if ever."""


class Keeper:
    def __init__(self, router: Router, runtime: Runtime, mutex: RLock) -> None:
        self._router = router
        self._runtime = runtime
        self._mutex = mutex
        self._bell = runtime.bell()
        # Most chores share their time with many others, so only the times are in a heap.
        self._alarms: dict[float, dict[Chore, None]] = {}
        self._times: list[float] = []
        self._sweep_above = _SPARE_ALARMS
        self._wakes_at: float | None = None
        self._is_closed = False

    def set(self, chore: Chore, at: float) -> None:
        """Under the mutex."""
        self.clear(chore)
        alarm = self._alarms.get(at)
        if alarm is None:
            if len(self._times) > self._sweep_above:
                self._sweep()
            heapq.heappush(self._times, at)
            alarm = self._alarms[at] = {}
        chore.alarm, alarm[chore] = alarm, None
        if self._wakes_at is None:
            self._runtime.spawn(self._run)
            self._wakes_at = at
        elif at < self._wakes_at:
            self._bell.ring()

    def clear(self, chore: Chore) -> None:
        """Under the mutex. It does not wake the timer, so a run of short holds costs it nothing."""
        if chore.alarm:
            chore.alarm.pop(chore, None)
        chore.alarm = None

    def chores(self) -> list[Chore]:
        """Under the mutex."""
        return [chore for alarm in self._alarms.values() for chore in alarm]

    def close(self) -> None:
        self._is_closed = True
        self._bell.ring()

    def _sweep(self) -> None:
        self._alarms = {at: alarm for at, alarm in self._alarms.items() if alarm}
        self._times = sorted(self._alarms)
        self._sweep_above = 2 * len(self._times) + _SPARE_ALARMS

    async def _run(self) -> None:
        with self._mutex:
            wakes_at = self._wakes_at
        while wakes_at is not None and not self._is_closed:
            await self._bell.wait(min(wakes_at, monotonic() + _LONGEST_SLEEP_SECONDS))
            with self._mutex:
                self._wakes_at = -math.inf
                self._start_due()
                wakes_at = self._wakes_at = self._times[0] if self._times else None

    def _start_due(self) -> None:
        now = monotonic()
        batches: dict[tuple[Node, Manner], dict[Chore, Command]] = {}
        while self._times and (self._times[0] <= now or not self._alarms.get(self._times[0])):
            for chore in self._alarms.pop(heapq.heappop(self._times), ()):
                chore.alarm = None
                if command := chore.fall_due():
                    batches.setdefault((self._router.node_for(chore.key), chore.manner), {})[chore] = command
        for (_, manner), batch in batches.items():
            self._runtime.spawn(partial(self._send, batch, manner))

    async def _send(self, batch: dict[Chore, Command], manner: Manner) -> None:
        sent_at, trail = monotonic(), list[Flight]()
        for chore in batch:
            chore.trail = trail
        replies = await self._router.send_all(list(batch.values()), math.inf, manner, trail)
        with self._mutex:
            for chore, reply in zip(batch, replies, strict=True):
                if (at := chore.settle(reply, sent_at)) is not None and not self._is_closed:
                    self.set(chore, at)
