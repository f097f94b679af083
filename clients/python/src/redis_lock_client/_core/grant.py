"""One hold on one lock, and how long it can be counted on."""

import math
from collections.abc import Callable
from time import monotonic
from typing import Any

from .errors import LockLost, is_loss
from .keeper import Chore, Keeper
from .runtime import Backoff, Command, log
from .terms import millis
from .trip import Manner


def safe_end(sent_at: float, lease: float) -> float:
    """Allows 1% for the two clocks' drift, and 2 ms for their resolution."""
    return sent_at + lease * 0.99 - 0.002


class Grant(Chore):
    """It is used under the mutex. Once it is not valid it never is again."""

    def __init__(self, keeper: Keeper, key: bytes, token: bytes, fence: int, lease: float, manner: Manner) -> None:
        self.key = key
        self.token = token
        self.fence = fence
        self.lease = lease
        self.manner = manner
        self.min_hold = 0.0
        self.is_renewed = True
        self.is_exclusive = True
        # One for each level of depth, to be told of a loss.
        self.levels: list[Callable[[], None]] = []
        self.renewal: Command = b"LOCK.RENEW", key, token, b"%d" % millis(lease), b"FENCE", b"%d" % fence
        self._keeper = keeper
        self._step = min(lease / 60, 0.1)
        self._until = -math.inf
        self._loss: str | None = None
        self._is_over = False
        self._failure: object = None
        self._backoff: Backoff | None = None

    def release(self, depth: int, min_hold: float) -> Command:
        command = b"LOCK.RELEASE", self.key, self.token, b"DEPTH", depth, b"FENCE", self.fence
        return (*command, b"MINHOLD", millis(min_hold)) if min_hold else command

    def begin(self, sent_at: float, lease: float) -> None:
        self._until = safe_end(sent_at, lease)
        self._keeper.set(self, self._next_alarm(sent_at))

    def remaining(self) -> float:
        return max(0.0, self._until - monotonic())

    def loss(self) -> LockLost:
        return LockLost(f"The lock {show(self.key)} was lost: {self._loss or self._expiry()}")

    def lose(self, reason: str) -> None:
        if not self._is_over:
            self._loss = reason
            self.end()
            log.warning("%s", self.loss())
            for tell in self.levels:
                tell()

    def end(self) -> None:
        self._until = -math.inf
        self._keeper.clear(self)
        self._is_over = True

    def fall_due(self) -> Command | None:
        if not self.remaining():
            self.lose(self._expiry())
            return None
        # The reply may never come.
        self._keeper.set(self, self._until)
        return self.renewal if self.is_renewed else None

    def settle(self, reply: Any, sent_at: float) -> float | None:
        if type(reply) is not int and is_loss(reply):
            self.lose(str(reply))
        if not self.remaining():
            return None
        if type(reply) is not int:
            self._failure, self._backoff = reply, self._backoff or Backoff()
            return min(self._until, self._on_grid(self._backoff.next_try(self._step * 5) + self._step))
        self._failure = self._backoff = None
        # Under a maximum hold it gets less than it asked for.
        self._until = max(self._until, safe_end(sent_at, min(self.lease, reply / 1000)))
        return self._next_alarm(sent_at)

    def _next_alarm(self, renewed_at: float) -> float:
        return min(self._until, self._on_grid(renewed_at + self.lease / 3)) if self.is_renewed else self._until

    def _on_grid(self, at: float) -> float:
        """A little earlier, so that renewals go together."""
        return at // self._step * self._step

    def _expiry(self) -> str:
        return f"its lease could not be renewed ({self._failure})" if self._failure else "its lease ran out"


def show(key: bytes) -> str:
    return repr(key.decode(errors="backslashreplace"))
