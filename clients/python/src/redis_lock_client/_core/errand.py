"""A RELEASE or CANCEL that has to reach the server, even if its caller cannot wait for that."""

import math
from collections.abc import Sequence
from time import monotonic
from typing import Any

from .errors import Unavailable
from .keeper import Chore
from .runtime import Backoff, Command
from .trip import NO_ANSWER, Flight

_GRID_SECONDS = 0.01


class Errand(Chore):
    def __init__(self, key: bytes, command: Command, lease: float, after: Sequence[Flight] = ()) -> None:
        """`after` are calls that it could overtake. It is sent until it is answered with none of them in flight."""
        self.key = key
        self.is_done = False
        self.reply: Any = None
        self._command = command
        self._after = after
        self._is_last = False
        self._useful_until = monotonic() + lease
        self._backoff = Backoff()

    def fall_due(self) -> Command:
        self._is_last = not self._after or not any(job.is_in_flight() for job in self._after)
        return self._command

    def settle(self, reply: Any, sent_at: float) -> float | None:
        # The failure before a timeout says more.
        if self.reply is None or str(reply) != NO_ANSWER:
            self.reply = reply
        self.is_done = (self._is_last and not isinstance(reply, Unavailable)) or sent_at > self._useful_until
        return None if self.is_done else math.ceil(self._backoff.next_try(0.5) / _GRID_SECONDS) * _GRID_SECONDS
