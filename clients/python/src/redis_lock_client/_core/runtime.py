"""All that the core needs from threads, greenlets or asyncio. Times are those of `now`."""

import logging
import time
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any, Protocol

Address = tuple[str, int]
Command = tuple[Any, ...]
Work = Callable[[], Coroutine[Any, Any, None]]

log = logging.getLogger("redis_lock_client")

# Not time.monotonic, which freezegun replaces in every module. The server's leases run on in a user's tests.
now: Callable[[], float] = (
    partial(time.clock_gettime, time.CLOCK_MONOTONIC) if hasattr(time, "clock_gettime") else partial(time.monotonic)
)


class Event(Protocol):
    """Wakes one waiter, whose wait clears it."""

    def set(self) -> None: ...

    def is_set(self) -> bool: ...

    async def wait(self, until: float) -> bool:
        """Returns whether it was set. It may return early."""


class Connection(Protocol):
    """One of redis-py's connections. It never reconnects, and is not used again after an error."""

    address: Address | None
    is_retired: bool
    """It is to be replaced once it is idle."""

    async def exchange(self, commands: Sequence[Command], replies: list[Any]) -> None:
        """Sends a pipeline, and adds each reply, or the server's error, as it comes.

        If its task is cancelled, the next exchange skips the replies that are still to come.
        """

    async def check(self) -> None:
        """Raises if the server has closed it, without sending anything."""

    async def close(self) -> None: ...


class Runtime(Protocol):
    is_asyncio: bool

    def event(self) -> Event: ...

    def spawn(self, work: Work) -> None:
        """Runs it in the background, and again if it is killed. Raises RuntimeError if no thread can start."""

    async def connection(
        self, raw: Any, address: Address | None, timeout: float, refusal: type[Exception]
    ) -> Connection:
        """Wraps an open connection of redis-py, which raises `refusal` for an error reply."""

    async def stop(self, until: float) -> None:
        """Waits for the background work to end."""
