"""The connections for commands to one server.

Calls queue, and a worker sends them in pipelines, one at a time and in order. Only it connects, since connecting can
take longer than a caller has. A thread that finds an idle connection saves the hand-over, and uses it itself.
"""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Protocol
from weakref import WeakSet

from . import errors
from .adapter import Adapter
from .errors import Unanswered
from .mailbox import Mailbox
from .runtime import Command, Connection, now
from .scheduler import Scheduler, Worker

_MAX_PIPELINE = 1000
_CONNECTIONS_FOR_THREADS = 5
_RECONNECT_SECONDS = 0.02


class Request(Protocol):
    is_done: bool
    is_asking: bool
    is_idempotent: bool

    def compose(self) -> Command: ...

    def on_reply(self, reply: Any, sent_at: float) -> None: ...


class Node:
    def __init__(
        self, mailbox: Mailbox, adapter: Adapter, scheduler: Scheduler, timeout: float, on_broken: Callable[[], None]
    ) -> None:
        self.address = mailbox.address
        self.mailbox = mailbox
        self.worker = Worker(scheduler, self._send_queued)
        # Until this time, a queued call was waiting for this process and not for the server.
        self.kept_up_until = 0.0
        self._adapter = adapter
        self._timeout = timeout
        self._on_broken = on_broken
        self._queue: deque[Request] = deque()
        self._was_idle = True
        self._connect_at = 0.0
        self._max_connections = 1 if scheduler.runtime.is_asyncio else _CONNECTIONS_FOR_THREADS
        # Whoever uses a connection takes it out of its list, so one that a signal strands is simply collected.
        self._connections: WeakSet[Connection] = WeakSet()
        self._idle: list[Connection] = []
        self._reserved: list[Connection] = []  # The last that may be opened stays with the worker.

    def submit(self, requests: Iterable[Request], *, is_urgent: bool = False) -> None:
        (self._queue.extendleft if is_urgent else self._queue.extend)(requests)
        self.worker.wake()

    async def send_here(self, request: Request) -> bool:
        """Returns False if no connection is idle."""
        if not self._idle or not (connection := await self._take(self._idle)):
            return False
        # Anything but the Redis client's own error is from the user's signal handler.
        await self._exchange(connection, [request], self._idle, self._adapter.client_error)
        return True

    async def reset(self, failure: Exception) -> None:
        """Gives the queued calls back, and closes the idle connections."""
        for request in self._dequeue(len(self._queue)):
            request.on_reply(failure, now())
        await self._close_idle()

    async def _send_queued(self) -> float | None:
        if self._was_idle:
            self.kept_up_until = now()
        connection = await self._take(self._reserved) or await self._take(self._idle)
        if not connection and self._queue:
            self._was_idle = False
            if now() < self._connect_at:
                return self._connect_at
            try:
                connection = await self._adapter.connect(self.address, self._timeout)
                self._connections.add(connection)
            except Exception as error:
                self._connect_at = now() + _RECONNECT_SECONDS
                for request in self._dequeue(len(self._queue)):
                    request.on_reply(errors.of_connection(error), now())
        if connection:
            home = self._idle if len(self._connections) < self._max_connections else self._reserved
            started_at = now()
            if await self._exchange(connection, self._dequeue(_MAX_PIPELINE), home, Exception):
                self.kept_up_until = started_at
        self._was_idle = not self._queue
        return None if self._was_idle else 0

    async def _exchange(
        self, connection: Connection, requests: list[Request], home: list[Connection], caught: type[Exception]
    ) -> bool:
        """Gives each request a reply or an error, and returns whether the connection has held."""
        commands: list[Command] = []
        replies: list[Any] = []
        places = []
        must_check = not requests
        for request in requests:
            if request.is_asking:
                commands.append((b"ASKING",))
            places.append(len(commands))
            commands.append(request.compose())
            must_check |= not request.is_idempotent
        was_sent, has_held, sent_at = False, False, now()
        failure: Exception | None = None
        try:
            if must_check:
                await connection.check()
            was_sent = True
            if commands:
                await connection.exchange(commands, replies)
            has_held = True
            home.append(connection)
        except caught as error:
            failure = errors.of_connection(error, was_sent=was_sent)
            # The others have been idle for longer, so what ended this one has probably ended them.
            await self._close_idle()
            self._on_broken()
        finally:
            for request, place in zip(requests, places, strict=True):
                if place >= len(replies):
                    request.on_reply(failure or Unanswered("The command was interrupted"), sent_at)
                elif isinstance(reply := replies[place], Exception):
                    request.on_reply(errors.of_reply(reply), sent_at)
                else:
                    request.on_reply(reply, sent_at)
            if not has_held:
                await self._close(connection)
        return has_held

    def _dequeue(self, most: int) -> list[Request]:
        requests: list[Request] = []
        try:
            while self._queue and len(requests) < most:
                if not (request := self._queue.popleft()).is_done:
                    requests.append(request)
        except IndexError:
            pass  # A reset has emptied it.
        return requests

    async def _take(self, connections: list[Connection]) -> Connection | None:
        try:
            while connections:
                if not self._adapter.is_stale(connection := connections.pop()):
                    return connection
                await self._close(connection)
        except IndexError:
            pass  # Another thread was first.
        return None

    async def _close_idle(self) -> None:
        while connection := await self._take(self._reserved) or await self._take(self._idle):
            await self._close(connection)

    async def _close(self, connection: Connection) -> None:
        self._connections.discard(connection)
        await connection.close()
