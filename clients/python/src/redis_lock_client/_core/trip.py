"""One round trip on one wire."""

from enum import IntEnum, auto
from time import monotonic
from typing import Any, Protocol

import redis

from . import errors
from .errors import Unanswered, Unavailable
from .runtime import Bell, Command, Wire
from .terms import Settings, millis

NO_ANSWER = "The server did not answer in time"


class Manner(IntEnum):
    QUICK = auto()
    ONCE = auto()
    """It must not be resent, so the wire is first checked for having been closed."""
    REPLICATED = auto()
    """WAIT follows it on the same wire."""
    BLOCKING = auto()


class Flight(Protocol):
    def is_in_flight(self) -> bool:
        """Whether a call may still be on its way to the server."""


class Job:
    """One caller's commands for one node. A reply may be an exception."""

    __slots__ = ("bell", "commands", "is_withdrawn", "manner", "replies", "span", "was_sent")

    def __init__(self, commands: list[Command], manner: Manner, span: float = 0) -> None:
        self.commands = commands
        self.manner = manner
        self.span = span  # How long the server may take on purpose.
        self.replies: list[Any] | None = None
        self.bell: Bell | None = None
        self.was_sent = False
        self.is_withdrawn = False

    def is_in_flight(self) -> bool:
        return self.was_sent and self.replies is None

    def finish(self, replies: list[Any]) -> None:
        self.replies = replies
        if self.bell:
            self.bell.ring()

    def failure(self, text: str) -> list[Any]:
        return [(Unanswered if self.was_sent else Unavailable)(text) for _ in self.commands]


class Trip:
    """Whoever stops waiting for one can leave it to be finished in the background."""

    __slots__ = ("_count", "_replies", "_settings", "due", "is_slow", "is_sound", "jobs", "wire")

    def __init__(self, wire: Wire, jobs: list[Job], settings: Settings) -> None:
        self.wire = wire
        self.jobs = jobs
        self.is_slow = jobs[0].manner in (Manner.REPLICATED, Manner.BLOCKING)
        self.is_sound = True  # The wire can be used again.
        self.due: float | None = None
        self._settings = settings
        self._count = 0
        self._replies: list[Any] = []

    async def check_wire(self) -> None:
        if any(job.manner is Manner.ONCE for job in self.jobs) and await self.wire.receive([], 1, 0):
            raise redis.ConnectionError("The server sent a reply that nobody asked for")

    def load(self) -> list[Command]:
        """Under the mutex, so that a job is either withdrawn or sent."""
        self.jobs = [job for job in self.jobs if not job.is_withdrawn]
        commands: list[Command] = []
        span = min((job.span for job in self.jobs), default=0)
        for job in self.jobs:
            job.was_sent = True
            commands += job.commands
        if commands and self.jobs[0].manner is Manner.REPLICATED:
            commands.append((b"WAIT", self._settings.replicas, millis(span)))
        self._count = len(commands)
        self.due = monotonic() + span + self._settings.timeout
        return commands

    async def receive(self, until: float) -> bool:
        return await self.wire.receive(self._replies, self._count, until)

    def deliver(self) -> None:
        replies = [errors.of_reply(it) if isinstance(it, redis.ResponseError) else it for it in self._replies]
        if any(isinstance(reply, errors.Demoted) for reply in replies):
            self.is_sound = False
        if replies and self.jobs[0].manner is Manner.REPLICATED:
            acks = replies.pop()
            if type(acks) is not int or acks < self._settings.replicas:
                replies = [self._unreplicated(acks) if type(reply) is int else reply for reply in replies]
        start = 0
        for job in self.jobs:
            job.finish(replies[start : start + len(job.commands)])
            start += len(job.commands)

    def fail(self, text: str) -> None:
        self.is_sound = False
        for job in self.jobs:
            job.finish(job.failure(text))

    def _unreplicated(self, acks: object) -> Exception:
        if isinstance(acks, redis.ResponseError):
            return type(acks)(f"WAIT for replicas failed: {acks}")
        return Unanswered(f"The lease did not reach {self._settings.replicas} replicas in time: WAIT gave {acks}")
