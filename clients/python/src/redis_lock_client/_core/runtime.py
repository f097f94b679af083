"""All that the core needs from threads or from asyncio. Times are those of `time.monotonic`."""

import logging
import random
from collections.abc import Callable, Coroutine, Hashable, Sequence
from time import monotonic
from typing import Any, Protocol

Address = tuple[str, int]
Command = tuple[bytes | int, ...]
Work = Callable[[], Coroutine[Any, Any, None]]

log = logging.getLogger("redis_lock_client")


class Bell(Protocol):
    """Wakes one sleeper. A ring that comes first ends the next wait."""

    def ring(self) -> None: ...

    async def wait(self, until: float) -> None: ...


class Wire(Protocol):
    """One physical connection. It is not used again after an error."""

    address: Hashable

    async def send(self, commands: Sequence[Command]) -> None: ...

    async def receive(self, replies: list[Any], count: int, until: float, *, pushed: bool = False) -> bool:
        """Adds replies, errors included, until there are `count`. If time runs out first, it can be called again."""

    async def close(self) -> None: ...


class Runtime(Protocol):
    def is_current(self) -> bool:
        """Whether the caller can await it."""

    def bell(self) -> Bell: ...

    def spawn(self, work: Work) -> None:
        """Runs it in the background. If it is cancelled from outside, it is run again from the start."""

    def call_back(self, callback: Callable[[], object]) -> None:
        """Runs the user's code where it can neither delay nor break the caller."""

    async def connect(self, address: Address | None) -> Wire:
        """To this node of a Cluster, or else to wherever the user's client would."""

    async def stop(self, until: float) -> None:
        """Closes every wire, and ends the background work."""


def pack(commands: Sequence[Command]) -> bytes:
    """redis-py's packer takes any type of value, at several times the cost, which many renewals cannot afford."""
    parts = []
    for command in commands:
        parts.append(b"*%d" % len(command))
        for word in command:
            if not isinstance(word, bytes):
                word = b"%d" % word
            parts += b"$%d" % len(word), word
    parts.append(b"")
    return b"\r\n".join(parts)


class Backoff:
    """Random pauses that grow from about a millisecond."""

    __slots__ = ("_ceiling",)

    def __init__(self) -> None:
        self._ceiling = 0.001

    def next_try(self, longest: float = 0.1) -> float:
        self._ceiling = min(self._ceiling * 2, longest)
        return monotonic() + self._ceiling * _jitter.uniform(0.25, 1)


# The user's own sequence may be seeded, and is not ours to draw from.
_jitter = random.SystemRandom()
