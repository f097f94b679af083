"""The connections to one server, and who may use them.

A caller that finds an idle wire makes the trip itself. The others queue, and go together in the background on the next
wire. Connecting is always done in the background, since only there can nothing stretch a caller's deadline. Calls that
the server may delay never take the last wire, so a release always has one.
"""

from asyncio import CancelledError
from collections import deque
from collections.abc import Hashable
from functools import partial
from threading import RLock
from time import monotonic
from typing import Any

import redis

from . import errors
from .runtime import Address, Bell, Runtime, Wire
from .terms import Settings
from .trip import NO_ANSWER, Job, Manner, Trip

# One is the subscription, and two are left to the user's client.
_OTHER_CONNECTIONS = 3
_BATCH_COMMANDS = 1000
_REDIAL_SECONDS = 0.02
# After a failure, for a wire that would only make things faster.
_REGROW_SECONDS = 1.0


class Node:
    def __init__(self, address: Address | None, runtime: Runtime, settings: Settings, mutex: RLock) -> None:
        self.address = address
        self.failures = 0  # When this rises, other connections to the node may be dead too.
        self._runtime = runtime
        self._settings = settings
        self._mutex = mutex
        self._max_wires = settings.max_connections - _OTHER_CONNECTIONS
        self._max_blocking = max(1, self._max_wires - 3)
        # The wires that a blocking call leaves: one for releases, and one for WAIT.
        self._reserve = 2 if settings.replicas else 1
        self._idle: list[Wire] = []
        self._quick_trips: set[Trip] = set()
        self._slow_trips: set[Trip] = set()
        self._quick_jobs: deque[Job] = deque()
        self._replicated_jobs: deque[Job] = deque()
        self._hopefuls: set[Bell] = set()
        self._primary: Hashable = None
        self._is_dialing = False
        self._dial_failed_at = -_REGROW_SECONDS
        self._is_closed = False

    async def run(self, job: Job, deadline: float) -> list[Any] | None:
        """Returns the replies, or None if the job would block and no wire can be spared."""
        trip = None
        try:
            with self._mutex:
                if self._can_take(job.manner) and not self._queue_for(job):
                    trip = Trip(self._idle.pop(), [job], self._settings)
                    self._trips_like(trip).add(trip)
                elif job.manner is Manner.BLOCKING:
                    return None
                else:
                    self.post(job)
            if trip is None:
                return await self.collect(job, deadline)
            if await self._travel(trip, deadline):
                return job.replies
        except BaseException as interruption:
            # A signal may have struck in the middle of a read.
            if trip and not isinstance(interruption, CancelledError):
                trip.is_sound = False
            self._leave(job, trip)
            raise
        self._leave(job, trip)
        return job.failure(NO_ANSWER)

    def post(self, job: Job) -> None:
        job.bell = self._runtime.bell()
        with self._mutex:
            self._queue_for(job).append(job)
            self._dispatch()

    async def collect(self, job: Job, deadline: float) -> list[Any]:
        assert job.bell
        if job.replies is None:
            # One timeout to get a wire, and one for the reply.
            await job.bell.wait(min(deadline, monotonic() + job.span + 2 * self._settings.timeout))
        self.withdraw(job)
        return job.replies or job.failure(NO_ANSWER)

    def withdraw(self, job: Job) -> None:
        """If it has not been sent, it never will be."""
        with self._mutex:
            job.is_withdrawn = True
            queue = self._queue_for(job)
            while queue and queue[0].is_withdrawn:
                queue.popleft()

    def can_block(self, *, leaving: int = 0) -> bool:
        return self._can_take(Manner.BLOCKING) and len(self._slow_trips) + leaving < self._max_blocking

    def hope(self, bell: Bell, *, leaving: int = 0) -> None:
        """Rings once a call can block, if there is room for one more."""
        with self._mutex:
            if len(self._slow_trips) + len(self._hopefuls) + leaving < self._max_blocking:
                self._hopefuls.add(bell)
                self._dispatch()

    def stop_hoping(self, bell: Bell) -> None:
        self._hopefuls.discard(bell)

    def close(self) -> None:
        with self._mutex:
            self._is_closed = True
            self._drop_idle()
            self._dispatch()

    def _queue_for(self, job: Job) -> deque[Job]:
        return self._replicated_jobs if job.manner is Manner.REPLICATED else self._quick_jobs

    def _trips_like(self, trip: Trip) -> set[Trip]:
        return self._slow_trips if trip.is_slow else self._quick_trips

    def _unhindered_wires(self) -> int:
        return len(self._idle) + len(self._quick_trips)

    def _can_take(self, manner: Manner) -> bool:
        reserve = self._reserve if manner is Manner.BLOCKING else 1 if manner is Manner.REPLICATED else 0
        return bool(self._idle) and self._unhindered_wires() > reserve

    def _leave(self, job: Job, trip: Trip | None) -> None:
        self.withdraw(job)
        if trip and trip in self._trips_like(trip):
            self._runtime.spawn(partial(self._carry, trip))

    async def _travel(self, trip: Trip, deadline: float) -> bool:
        """Returns False if the deadline came before the trip's own."""
        try:
            if trip.due is None:
                await trip.check_wire()
                with self._mutex:
                    commands = trip.load()
                if commands:
                    await trip.wire.send(commands)
            assert trip.due is not None
            if await trip.receive(min(deadline, trip.due)):
                trip.deliver()
            elif deadline < trip.due:
                return False
            else:
                trip.fail(NO_ANSWER)
        except Exception as error:
            # Reading a wire that another thread closes can raise anything. Otherwise it is from a signal handler.
            if not isinstance(error, redis.RedisError) and not self._is_closed:
                raise
            trip.fail(str(error))
        self._end(trip)
        return True

    async def _carry(self, trip: Trip) -> None:
        try:
            await self._travel(trip, float("inf"))
        except Exception as error:
            trip.fail(f"{type(error).__name__}: {error}")
            self._end(trip)

    def _end(self, trip: Trip) -> None:
        with self._mutex:
            trips = self._trips_like(trip)
            was_counted = trip in trips
            trips.discard(trip)
            if was_counted and trip.is_sound and trip.wire.address == self._primary and not self._is_closed:
                self._idle.append(trip.wire)
            else:
                self._runtime.spawn(trip.wire.close)
                if not trip.is_sound:
                    # They have been idle for longer, so what ended this one has probably ended them.
                    self._drop_idle()
            if self._quick_jobs or self._replicated_jobs or self._hopefuls:
                self._dispatch()

    def _drop_idle(self) -> None:
        self.failures += 1
        wires, self._idle = self._idle, []

        async def close() -> None:
            for wire in wires:
                await wire.close()

        if wires:
            self._runtime.spawn(close)

    def _dispatch(self) -> None:
        for queue in self._quick_jobs, self._replicated_jobs:
            while queue and self._is_closed:
                job = queue.popleft()
                job.finish(job.failure("The connection is closed"))
            while queue and self._can_take(queue[0].manner):
                jobs, room = [], _BATCH_COMMANDS
                while queue and room > 0:
                    jobs.append(queue.popleft())
                    room -= len(jobs[-1].commands)
                trip = Trip(self._idle.pop(), jobs, self._settings)
                self._runtime.spawn(partial(self._carry, trip))
                self._trips_like(trip).add(trip)
        while self._hopefuls and self.can_block():
            hopefuls, self._hopefuls = self._hopefuls, set()
            for bell in list(hopefuls):
                bell.ring()
        if self._should_dial():
            self._runtime.spawn(self._dial)
            self._is_dialing = True

    def _starved_queues(self) -> list[deque[Job]]:
        """Those that no present wire will serve soon."""
        queues = self._quick_jobs, self._replicated_jobs
        return [queue for reserve, queue in enumerate(queues) if queue and self._unhindered_wires() <= reserve]

    def _should_dial(self) -> bool:
        if self._is_dialing or self._is_closed or self._unhindered_wires() + len(self._slow_trips) >= self._max_wires:
            return False
        is_wanted = self._quick_jobs or self._replicated_jobs or self._hopefuls
        return bool(is_wanted and (monotonic() > self._dial_failed_at + _REGROW_SECONDS or self._starved_queues()))

    async def _dial(self) -> None:
        await self._runtime.bell().wait(self._dial_failed_at + _REDIAL_SECONDS)
        try:
            wire = await self._runtime.connect(self.address)
        except Exception as error:
            with self._mutex:
                self._is_dialing = False
                self._dial_failed_at = monotonic()
                for queue in self._starved_queues():
                    while queue:
                        job = queue.popleft()
                        job.finish([errors.of_connecting(error) for _ in job.commands])
            return
        with self._mutex:
            self._is_dialing = False
            if wire.address != self._primary:
                # Sentinel names another server now, and the former may still answer as a primary.
                self._primary = wire.address
                self._drop_idle()
            self._idle.append(wire)
            if self._is_closed:
                self._drop_idle()
            self._dispatch()
