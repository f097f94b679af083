"""This process's waiters. The server decides who gets a lock; this only decides who asks it next, and how."""

from collections import OrderedDict
from collections.abc import Callable
from itertools import islice
from threading import RLock

from .runtime import Bell

# So many waiters of a lock may block: the next holder, and one that covers while a third takes up the wire. With more,
# a few hot locks leave so few wires that releases queue for them.
_FRONT = 2


class Spot:
    __slots__ = ("bell", "is_blocking", "is_called", "is_cold", "is_in_front", "key", "on_doubt", "token")

    def __init__(self, key: bytes, token: bytes, bell: Bell) -> None:
        self.key = key
        self.token = token
        self.bell = bell
        self.is_in_front = False
        self.is_blocking = False
        self.is_called = False  # Its turn may have come since it last asked.
        self.is_cold = False  # It has blocked for a whole round, and the line has not moved since.
        self.on_doubt: Callable[[], None] | None = None  # Asks the server on its behalf, without waking it.

    def call(self) -> None:
        self.is_called = True
        self.bell.ring()


class Lines:
    def __init__(self, mutex: RLock) -> None:
        self._mutex = mutex
        self._by_key: dict[bytes, OrderedDict[Spot, None]] = {}
        self._by_token: dict[bytes, Spot] = {}

    def __len__(self) -> int:
        return len(self._by_token)

    def spots(self) -> list[Spot]:
        with self._mutex:
            return list(self._by_token.values())

    def join(self, spot: Spot) -> None:
        with self._mutex:
            line = self._by_key.get(spot.key)
            if line is None:
                line = self._by_key[spot.key] = OrderedDict()
            spot.is_in_front = len(line) < _FRONT
            line[spot] = None
            self._by_token[spot.token] = spot

    def leave(self, spot: Spot) -> None:
        with self._mutex:
            self._by_token.pop(spot.token, None)
            line = self._by_key.get(spot.key)
            if line is None:
                return
            line.pop(spot, None)
            if not line:
                del self._by_key[spot.key]
            elif spot.is_in_front:
                for other in islice(line, _FRONT):
                    other.is_in_front, other.is_cold = True, False
                    if not other.is_blocking:
                        other.bell.ring()

    def doubt(self) -> None:
        """Any of them may have missed its message."""
        with self._mutex:
            for spot in self.spots():
                (spot.on_doubt or spot.call)()

    def call(self, token: bytes) -> None:
        if spot := self._by_token.get(token):
            spot.call()
