"""The runtime of the asyncio face."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Hashable, Sequence
from contextvars import Context
from functools import partial
from time import monotonic
from typing import Any

import redis

from .runtime import Address, Command, Work, log, pack
from .source import Source

_REVIVAL_SECONDS = 0.05
_LONGEST_SLEEP_SECONDS = 86_400
# The transport's buffer is empty before each trip, and takes more than this.
_NEVER_WAITS_BYTES = 16_000


class Tasks:
    def __init__(self, source: Source, timeout: float) -> None:
        self.loop = asyncio.get_running_loop()
        self._source = source
        self._timeout = timeout
        self._tasks: set[asyncio.Task[None]] = set()
        self._wires: set[_Wire] = set()
        self._finalizer: AsyncGenerator[None, None] | None = None
        self._is_stopped = False

    @staticmethod
    def owner() -> Hashable:
        return asyncio.current_task() or object()

    def is_current(self) -> bool:
        try:
            return asyncio.get_running_loop() is self.loop
        except RuntimeError:
            return False

    def bell(self) -> "_Bell":
        return _Bell(self.loop)

    def spawn(self, work: Work) -> None:
        if not self._is_stopped and not self.loop.is_closed():
            # Through the loop, since an eager task factory would run it here and now, under the caller's mutex.
            self.loop.call_soon(self._start, work, context=Context())

    def call_back(self, callback: Callable[[], object]) -> None:
        self.loop.call_soon(callback)

    async def connect(self, address: Address | None) -> "_Wire":
        if self._finalizer is None:
            self._finalizer = self._stop_with_loop()
            await anext(self._finalizer)
        connection = self._source.new_connection(address, self._timeout)
        try:
            await connection.connect()
            # It uses asyncio.wait_for, which in Python 3.11 can swallow a cancellation.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        # The wire keeps the time from here on. With a timeout of its own, redis-py starts a task for every write.
        connection.socket_timeout = None
        return _Wire(connection, self._timeout, self._wires)

    async def stop(self, until: float) -> None:
        self._is_stopped = True
        tasks = self._tasks - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        for wire in list(self._wires):
            await wire.close()
        if tasks:
            await asyncio.wait(tasks, timeout=max(0, until - monotonic()))

    async def _stop_with_loop(self) -> AsyncGenerator[None, None]:
        """A loop closes its generators as it shuts down, and when they are garbage. It has no other hook for that."""
        try:
            yield
        finally:
            await self.stop(monotonic() + self._timeout)

    def _start(self, work: Work) -> None:
        if not self._is_stopped:
            task = self.loop.create_task(work(), name="redis-lock")
            self._tasks.add(task)
            task.add_done_callback(partial(self._end, work))

    def _end(self, work: Work, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            if error := task.exception():
                log.error("Error in the background", exc_info=error)
        elif not self._is_stopped:
            # A program that cancels all tasks may go on, and its holders still need their renewals and releases.
            self.loop.call_later(_REVIVAL_SECONDS, self._start, work)


class _Bell:
    __slots__ = ("_has_rung", "_loop", "_sleeper")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._has_rung = False
        self._sleeper: asyncio.Future[None] | None = None

    def ring(self) -> None:
        self._has_rung = True
        if self._sleeper and not self._sleeper.done():
            self._sleeper.set_result(None)

    async def wait(self, until: float) -> None:
        if not self._has_rung:
            self._sleeper = self._loop.create_future()
            # Some loops refuse an infinite delay.
            timer = self._loop.call_later(min(until - monotonic(), _LONGEST_SLEEP_SECONDS), self.ring)
            try:
                await self._sleeper
            finally:
                timer.cancel()
        self._has_rung = False


class _Wire:
    def __init__(self, connection: Any, timeout: float, open_wires: "set[_Wire]") -> None:
        self.address: Hashable = getattr(connection, "host", None), getattr(connection, "port", None)
        self._connection = connection
        self._timeout = timeout
        self._open_wires = open_wires
        open_wires.add(self)

    async def send(self, commands: Sequence[Command]) -> None:
        self._check_open()
        packed = pack(commands)
        if len(packed) < _NEVER_WAITS_BYTES:
            await self._connection.send_packed_command(packed)
            return
        try:
            async with asyncio.timeout(self._timeout):
                await self._connection.send_packed_command(packed)
        except TimeoutError:
            raise redis.TimeoutError("The server did not read the command in time") from None

    async def receive(self, replies: list[Any], count: int, until: float, *, pushed: bool = False) -> bool:
        self._check_open()
        try:
            async with asyncio.timeout(until - monotonic()):
                while len(replies) < count:
                    try:
                        reply = await self._connection.read_response(disconnect_on_error=False, push_request=pushed)
                    except redis.ResponseError as error:
                        reply = error.with_traceback(None)
                    replies.append(reply)
        except TimeoutError:
            return False
        return True

    async def close(self) -> None:
        self._open_wires.discard(self)
        await self._connection.disconnect(nowait=True)

    def _check_open(self) -> None:
        # redis-py would connect again.
        if not self._connection.is_connected:
            raise redis.ConnectionError("The connection is closed")
