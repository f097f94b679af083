"""The runtime of the asyncio face."""

import asyncio
import inspect
import math
import threading
import time
from collections.abc import AsyncGenerator, Hashable, Sequence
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


class Interruption:
    """Cancels the task that made it."""

    __slots__ = ("_earlier_requests", "_has_cancelled", "_task")

    def __init__(self) -> None:
        task = asyncio.current_task()
        assert task
        self._task = task
        self._earlier_requests = task.cancelling()
        self._has_cancelled = False

    def __call__(self) -> None:
        self._has_cancelled = self._task.cancel()

    def withdraw(self) -> bool:
        """Returns whether it has cancelled the task, and nobody else has."""
        return self._has_cancelled and self._task.uncancel() <= self._earlier_requests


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
    """One timer watches many exchanges, since setting one for each would slow a free lock by 5%."""

    def __init__(self, raw: Any, address: Address | None, timeout: float, refusal: type[Exception]) -> None:
        self.address = address
        self.is_retired = False
        self._raw = raw
        self._timeout = timeout
        self._refusal = refusal
        self._loop = asyncio.get_running_loop()
        self._unread = 0
        self._interrupt: Interruption | None = None  # Of the exchange that is under way.
        self._timer: asyncio.TimerHandle | None = None
        self._deadline = self._timer_at = math.inf
        self._is_late = False

    async def exchange(self, commands: Sequence[Command], replies: list[Any]) -> None:
        raw = self._raw
        if not raw.is_connected:
            raise redis.ConnectionError("The connection is closed")
        started_at = self._loop.time()
        self._deadline, self._is_late = started_at + self._timeout, False
        if not started_at < self._timer_at <= self._deadline:
            self._set_timer()
        self._interrupt = interruption = Interruption()
        try:
            if count := len(commands):
                pieces = raw.pack_commands(commands) if count > 1 else raw.pack_command(*commands[0])
                try:
                    await raw.send_packed_command(pieces)
                except (AttributeError, RuntimeError, TypeError) as error:
                    # From uvloop and some releases of Python, if the connection has been reset.
                    raise redis.ConnectionError("The connection is closed") from error
                self._unread += count
            while self._unread:
                try:
                    reply = await raw.read_response(disconnect_on_error=False)
                except self._refusal as error:
                    reply = error.with_traceback(None)
                self._unread -= 1
                if self._unread < count:
                    replies.append(reply)
        except BaseException as error:
            if interruption.withdraw() and isinstance(error, asyncio.CancelledError):
                raise redis.TimeoutError from None
            raise
        finally:
            self._interrupt = None

    async def check(self) -> None:
        if (task := asyncio.current_task()) and task.cancelling():
            # A cancellation that is still to be delivered would pass for ours.
            await asyncio.sleep(0)
        # Not asyncio.timeout, which before Python 3.11.3 fails in a task that is being cancelled.
        soon = self._loop.call_soon(interruption := Interruption())
        try:
            await self.exchange([], [])
            await self._raw.read_response(disconnect_on_error=False)
        except asyncio.CancelledError:
            if interruption.withdraw():
                return
            raise
        finally:
            soon.cancel()
        raise redis.ConnectionError("The connection is closed")

    async def close(self) -> None:
        await self._raw.disconnect(nowait=True)

    def _on_timer(self) -> None:
        self._timer_at = math.inf
        if not self._interrupt:
            return
        if self._loop.time() < self._deadline:
            self._set_timer()
        elif self._is_late:
            self._interrupt()
        else:
            # If it was the loop that was slow, the replies are there.
            self._deadline, self._is_late = self._loop.time() + _LAST_LOOK_SECONDS, True
            self._set_timer()

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_at = self._loop.call_at(self._deadline, self._on_timer), self._deadline
