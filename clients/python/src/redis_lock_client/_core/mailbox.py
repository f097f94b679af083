"""The one poll that brings the answers of all the calls that wait on a node."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import redis

from . import errors
from .adapter import Adapter
from .errors import Unanswered, Unavailable, WrongServer
from .runtime import Address, Command, Connection, now
from .scheduler import Scheduler, Worker

# Short, so that a frozen primary is soon noticed.
_POLL_SECONDS = 1.0
# A thread that polls for a stalled worker has work of its own.
_BORROWED_POLL_SECONDS = 0.02
# It polls on for this long, so that the next answer costs no round trip.
_LINGER_SECONDS = 2.0


class Recipient(Protocol):
    key: bytes
    is_asking: bool

    def on_answer(self, reply: Any, polled_at: float, lease_ms: int) -> None: ...

    def on_mailbox_failure(self, mailbox: "Mailbox", failure: Exception) -> None: ...


class Mailbox:
    def __init__(
        self,
        address: Address | None,
        adapter: Adapter,
        scheduler: Scheduler,
        timeout: float,
        recipients: Mapping[bytes, Recipient],
        on_broken: Callable[[], None],
    ) -> None:
        """`recipients` has the calls by id from before they are sent, since an answer can overtake its LATER."""
        self.address = address
        self._adapter = adapter
        self._scheduler = scheduler
        self._timeout = timeout
        self._recipients = recipients
        self._on_broken = on_broken
        self._worker = Worker(scheduler, self._poll)
        self._connection: Connection | None = None
        self._waiting: dict[Recipient, None] = {}
        self._box = self._key = b""
        self._is_asking = self._has_failed = False
        self._after = 0
        self._linger_until = 0.0

    def add(self, call: Recipient, box: bytes) -> None:
        """Under the mutex."""
        if box != self._box:
            self._fail(Unanswered("The server has lost the waiting calls"))
            self._box, self._after = box, 0
        self._key, self._is_asking = call.key, call.is_asking
        self._waiting[call] = None
        self._worker.wake()

    def discard(self, call: Recipient) -> None:
        """Under the mutex."""
        self._waiting.pop(call, None)
        self._linger_until = now() + _LINGER_SECONDS

    async def _poll(self) -> float | None:
        with self._scheduler.mutex:
            if not self._waiting and now() > self._linger_until:
                return None
            box, seconds = self._box, _BORROWED_POLL_SECONDS if self._worker.is_stalled() else _POLL_SECONDS
            poll = b"LOCK.POLL", self._key, box, b"%d" % self._after, b"%d" % (seconds * 1000)
            commands: list[Command] = [(b"ASKING",), poll] if self._is_asking else [poll]
        connection, self._connection = self._connection, None
        replies: list[Any] = []
        is_reused, sent_at = connection is not None, now()
        try:
            if connection and self._adapter.is_stale(connection):
                await connection.close()
                connection = None
            connection = connection or await self._adapter.connect(self.address, _POLL_SECONDS + self._timeout)
            sent_at = now()
            await connection.exchange(commands, replies)
            self._connection = connection
        except Exception as error:
            if connection:
                self._on_broken()
            # The box outlives its connection by a second, so a new one finds the calls still in their places.
            if is_reused and not errors.is_named(error, "TimeoutError"):
                return 0
            answers: Any = errors.of_connection(error, was_sent=connection is not None)
        else:
            answers = errors.of_reply(replies[-1]) if isinstance(replies[-1], Exception) else replies[-1]
        finally:
            if connection and connection is not self._connection:
                await connection.close()
        with self._scheduler.mutex:
            self._deliver(box, answers, sent_at)
        return 0

    def _deliver(self, box: bytes, answers: Any, sent_at: float) -> None:
        """Under the mutex."""
        if not isinstance(answers, (list, Exception)):
            answers = redis.InvalidResponse(f"The server's reply to a poll is not a list: {answers!r}")
        had_failed, self._has_failed = self._has_failed, isinstance(answers, Exception)
        if isinstance(answers, Exception):
            # Once, it is more likely that the box has lapsed, which is no reason to give up good connections.
            if isinstance(answers, WrongServer) and not had_failed:
                answers = Unavailable(str(answers))
            if box == self._box:
                self._fail(answers)
            return
        for number, call_id, reply, lease_ms in answers:
            # An unknown id may be a repeat of an answer that is in use, so it is left alone.
            if call := self._recipients.get(call_id):
                call.on_answer(errors.of_answer(reply) if isinstance(reply, bytes) else reply, sent_at, lease_ms)
            if box == self._box:
                self._after = number

    def _fail(self, failure: Exception) -> None:
        for call in list(self._waiting):
            call.on_mailbox_failure(self, failure)
        self._linger_until = 0.0
