"""The connections for commands to one server.

Calls queue, and a worker sends them in pipelines, one at a time and in order. Only it connects, since connecting can
take longer than a caller has. A caller that finds an idle connection saves the hand-over, and uses it itself.
"""

from asyncio import CancelledError
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from . import errors
from .adapter import Adapter, Errors
from .errors import Unanswered, Unavailable
from .mailbox import Mailbox
from .runtime import Command, Connection, now
from .scheduler import Scheduler, Worker

_MAX_PIPELINE = 1000
# More, since their replies wake nobody.
_MAX_RENEWALS = 5000
# About one packet, since a socket's timeout begins again with each piece of the replies.
_MAX_DIRECT = 8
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
        # More calls have queued than a pipeline takes, so they wait for this process and not for the server.
        self.has_backlog = False
        self._adapter = adapter
        self._mutex = scheduler.mutex
        self._timeout = timeout
        self._on_broken = on_broken
        self._queue: deque[Request] = deque()
        self._renewals: deque[Request] = deque()  # They go first, so that no burst of other calls costs a hold.
        self._is_failing = False
        self._connect_at = 0.0
        self._max_connections = 1 if scheduler.runtime.is_asyncio else _CONNECTIONS_FOR_THREADS
        self._users: dict[Connection, object] = {}  # Of each connection: a caller's requests, the worker, or None.

    def submit(self, requests: Sequence[Request], *, are_renewals: bool = False) -> None:
        (self._renewals if are_renewals else self._queue).extend(requests)
        if len(self._queue) > _MAX_PIPELINE and not self._is_failing:
            self.has_backlog = True
        self.worker.wake()

    async def send(self, requests: Sequence[Request], deadline: float) -> None:
        """In the caller's thread, if it is its turn, a connection is idle, and there is time for that to time out."""
        try:
            is_queued = self._has_queued() or len(requests) > _MAX_DIRECT
            if is_queued or deadline - now() <= self._timeout or not (connection := self._take(requests)):
                return self.submit(requests)
            # Anything but the Redis client's own error is from the user's signal handler.
            await self._exchange(connection, requests, self._adapter.client_errors)
        except BaseException:
            await self._close(user=requests)
            raise
        finally:
            if self._has_queued():
                self.worker.wake()

    async def reset(self, failure: Exception) -> None:
        """Gives the queued calls back, and closes the idle connections."""
        self._fail_queued(failure)
        await self._close(user=None)

    async def _send_queued(self) -> float | None:
        with self._mutex:
            stale = [it for it, user in self._users.items() if user is None and self._adapter.is_stale(it)]
            self._users.update(dict.fromkeys(stale, self.worker))
        # Its own is also left over if it was killed in its last step.
        await self._close(user=self.worker)
        if stale:
            self._on_broken()
        connection = self._take(self.worker)
        if not connection and self._has_queued():
            if now() < self._connect_at or len(self._users) >= self._max_connections:
                return now() + _RECONNECT_SECONDS
            try:
                connection = await self._adapter.connect(self.address, self._timeout)
                with self._mutex:
                    self._users[connection] = self.worker
            except Exception as error:
                self._connect_at = now() + _RECONNECT_SECONDS
                self._fail_queued(errors.of_connection(error))
        if connection:
            requests = self._dequeue(self._renewals, _MAX_RENEWALS) + self._dequeue(self._queue, _MAX_PIPELINE)
            await self._exchange(connection, requests, (Exception,))
        if self._has_queued():
            return 0
        self.has_backlog = False
        return None

    async def _exchange(self, connection: Connection, requests: Sequence[Request], caught: Errors) -> None:
        """Gives each request a reply or an error."""
        commands: list[Command] = []
        replies: list[Any] = []
        must_check = not requests
        for request in requests:
            if request.is_asking:
                commands.append((b"ASKING",))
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
            has_held, self._is_failing = True, False
        except CancelledError:
            # The caller's CANCEL then follows on the same connection, and so cannot overtake.
            has_held = True
            raise
        except caught as error:
            failure = errors.of_connection(error, was_sent=True) if was_sent else Unavailable(str(error))
            # The others have been idle for longer, so what ended this one has probably ended them.
            await self._close(user=None)
            self._fail_queued(Unavailable(str(failure)))
            self._on_broken()
        finally:
            if has_held:
                self._users[connection] = None
            else:
                await self._close(user=self._users[connection])
            with self._mutex:
                place = -1
                for request in requests:
                    place += 2 if request.is_asking else 1
                    if place >= len(replies):
                        reply = failure or Unanswered("The command was interrupted")
                    elif isinstance(reply := replies[place], Exception):
                        reply = errors.of_reply(reply)
                    request.on_reply(reply, sent_at)

    def _has_queued(self) -> bool:
        return bool(self._queue or self._renewals)

    def _dequeue(self, queue: deque[Request], most: int) -> list[Request]:
        with self._mutex:
            requests = (queue.popleft() for _ in range(min(most, len(queue))))
            return [request for request in requests if not request.is_done]

    def _fail_queued(self, failure: Exception) -> None:
        with self._mutex:
            self._is_failing, self.has_backlog = True, False
            for queue in self._renewals, self._queue:
                for request in self._dequeue(queue, len(queue)):
                    request.on_reply(failure, now())

    def _take(self, user: object) -> Connection | None:
        with self._mutex:
            for connection, other in self._users.items():
                if other is None and not self._adapter.is_stale(connection):
                    self._users[connection] = user
                    return connection
        return None

    async def _close(self, *, user: object) -> None:
        with self._mutex:
            connections = [connection for connection, other in self._users.items() if other is user]
            for connection in connections:
                del self._users[connection]
        for connection in connections:
            await connection.close()
