"""The runtime of the asyncio face."""

import asyncio
import inspect
import math
import threading
import time
from collections.abc import AsyncGenerator, Hashable, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any
from weakref import ref

import redis

from .runtime import Address, Command, Work, now

_RESTART_SECONDS = 0.05
_LAST_LOOK_SECONDS = 0.01


class Tasks:
    is_asyncio = True

    def __init__(self, loop: asyncio.AbstractEventLoop, on_shutdown: Work) -> None:
        self._loop = loop
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_stopped = False
        self._on_shutdown = on_shutdown
        self._shutdown_hook: AsyncGenerator[None, None] | None = None

    host = staticmethod(asyncio.get_running_loop)

    @staticmethod
    def has_ended(loop: asyncio.AbstractEventLoop) -> bool:
        return loop.is_closed()

    @staticmethod
    def owner() -> Hashable:
        task = asyncio.current_task()
        return ref(task) if task else object()

    def event(self) -> "_Event":
        return _Event(self._loop)

    def spawn(self, work: Work) -> None:
        # Through the loop, since an eager task factory would run it here and now, under the caller's mutex.
        self._loop.call_soon(self._start, work, context=Context())

    async def connection(
        self, raw: Any, address: Address | None, timeout: float, refusal: type[Exception]
    ) -> "_Connection":
        if self._shutdown_hook is None:
            self._shutdown_hook = self._await_shutdown()
            await anext(self._shutdown_hook)
        # redis-py connects with asyncio.wait_for, which in Python 3.11 can swallow a cancellation.
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError
        # With a timeout of its own, redis-py starts a task for every write.
        raw.socket_timeout = None
        return _Connection(raw, address, timeout, refusal)

    async def stop(self, until: float) -> None:
        self._is_stopped = True
        if tasks := self._tasks - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=max(0, until - now()))

    async def _await_shutdown(self) -> AsyncGenerator[None, None]:
        """A loop closes its generators as it shuts down, and when they are garbage. It has no other hook for that."""
        try:
            yield
        finally:
            await self._on_shutdown()

    def _start(self, work: Work) -> None:
        if not self._is_stopped:
            task = self._loop.create_task(work(), name="redis-lock")
            self._tasks.add(task)
            task.add_done_callback(partial(self._end, work))

    def _end(self, work: Work, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        # A program that cancels all tasks may go on, and its holders still need their renewals and releases.
        if not self._is_stopped and (task.cancelled() or task.exception()):
            self._loop.call_later(_RESTART_SECONDS, self._start, work)


class _Event:
    __slots__ = ("_is_set", "_loop", "_waiter")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._is_set = False
        self._waiter: asyncio.Future[None] | None = None

    def set(self) -> None:
        self._is_set = True
        self._wake()

    def is_set(self) -> bool:
        return self._is_set

    async def wait(self, until: float) -> bool:
        if not self._is_set and (delay := until - now()) > 0:
            self._waiter = self._loop.create_future()
            timer = None if delay == math.inf else self._start_timer(min(delay, 3600))
            try:
                await self._waiter
            finally:
                if timer:
                    timer.cancel()
        was_set, self._is_set = self._is_set, False
        return was_set

    def _start_timer(self, delay: float) -> asyncio.TimerHandle | threading.Timer:
        if inspect.isbuiltin(time.monotonic):
            return self._loop.call_later(delay, self._wake)
        # A test has replaced the loop's clock, as freezegun does, so the loop's timers may never fire.
        timer = threading.Timer(delay, self._loop.call_soon_threadsafe, [self._wake])
        timer.daemon = True
        timer.start()
        return timer

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class _Connection:
    def __init__(self, raw: Any, address: Address | None, timeout: float, refusal: type[Exception]) -> None:
        self.address = address
        self._raw = raw
        self._timeout = timeout
        self._refusal = refusal
        self._unread = 0

    async def exchange(self, commands: Sequence[Command], replies: list[Any]) -> None:
        if not self._raw.is_connected:
            raise redis.ConnectionError("The connection is closed")
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timeout):
                await self._raw.send_packed_command(self._raw.pack_commands(commands))
                self._unread += len(commands)
                return await self._read(len(commands), replies)
        if self._raw.is_connected:
            # If it was the loop that was slow, the replies are there.
            with suppress(TimeoutError):
                async with asyncio.timeout(_LAST_LOOK_SECONDS):
                    return await self._read(len(commands), replies)
        raise redis.TimeoutError

    async def check(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(0):
                await self._read(0, [])
                await self._raw.read_response(disconnect_on_error=False)
            raise redis.ConnectionError("The connection is closed")

    async def close(self) -> None:
        await self._raw.disconnect(nowait=True)

    async def _read(self, count: int, replies: list[Any]) -> None:
        """Keeps the last `count` of the replies that are to come."""
        while self._unread:
            try:
                reply = await self._raw.read_response(disconnect_on_error=False)
            except self._refusal as error:
                reply = error.with_traceback(None)
            self._unread -= 1
            if self._unread < count:
                replies.append(reply)
