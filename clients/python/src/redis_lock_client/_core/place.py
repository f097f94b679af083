"""A waiter's place in the server's queue, refreshed by the keeper while the waiter sleeps.

Were each thread to wake for its own, a few thousand would spend all their time contending for the interpreter's lock.
"""

from collections.abc import Callable
from time import monotonic
from typing import Any

from .errors import Unavailable
from .keeper import Chore, Keeper
from .lines import Spot
from .runtime import Backoff, Command

_GRID_SECONDS = 0.05


class Place(Chore):
    """It is used under the mutex."""

    def __init__(self, keeper: Keeper, spot: Spot, compose: Callable[[], tuple[Command, float]]) -> None:
        """`compose` gives the call that refreshes it, and how soon the next is due."""
        self.key = spot.key
        self.is_out = False  # The keeper has taken a call, and not brought its reply.
        self._keeper = keeper
        self._spot = spot
        self._compose = compose
        self._refresh = 0.0
        self._backoff: Backoff | None = None
        self._is_stopped = False

    def start(self, due_at: float) -> None:
        self._spot.on_doubt = self._hasten
        self._keeper.set(self, _on_grid(due_at))

    def stop(self) -> None:
        self._is_stopped = True
        self._spot.on_doubt = None
        self._keeper.clear(self)

    def is_in_flight(self) -> bool:
        return self.is_out or any(job.is_in_flight() for job in self.trail)

    def fall_due(self) -> Command:
        command, self._refresh = self._compose()
        self.is_out = True
        return command

    def settle(self, reply: Any, sent_at: float) -> float | None:
        self.is_out = False
        if self._is_stopped:
            self._spot.bell.ring()
        elif reply is None:
            self._backoff = None
            return _on_grid(sent_at + self._refresh)
        elif isinstance(reply, Unavailable):
            self._backoff = self._backoff or Backoff()
            return _on_grid(self._backoff.next_try(1.0) + _GRID_SECONDS)
        else:
            # A grant or a refusal, which the waiter gets by asking again.
            self._spot.call()
        return None

    def _hasten(self) -> None:
        self._refresh = 0.0
        if not self.is_out:
            self._keeper.set(self, _on_grid(monotonic()))


def _on_grid(at: float) -> float:
    """A little earlier, so that refreshes go together."""
    return at // _GRID_SECONDS * _GRID_SECONDS
