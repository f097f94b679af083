"""The runtime of the blocking face. None of its coroutines ever suspends."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Hashable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, TypeVar
from weakref import WeakSet

import redis

from .runtime import Address, Command, Work, log, pack
from .source import Source

T = TypeVar("T")

_IDLE_SECONDS = 2.5
_local = threading.local()


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("The core awaited something other than its runtime")


class Threads:
    """Its threads are daemons, which those of a ThreadPoolExecutor are not, and there is always one more."""

    def __init__(self, source: Source, timeout: float) -> None:
        self._source = source
        # Just short of a call's deadline, so that a reply can usually be awaited by the socket's own time limit.
        self._socket_timeout = timeout * 0.9
        self._mutex = threading.RLock()
        self._idle: list[SimpleQueue[Callable[[], object] | None]] = []
        self._threads: WeakSet[threading.Thread] = WeakSet()
        self._wires: WeakSet[_Wire] = WeakSet()
        self._is_stopped = False

    @staticmethod
    def owner() -> Hashable:
        # Tasks that share a thread must not enter each other's holds, even if they use the wrong face.
        try:
            task = asyncio.current_task()
        except RuntimeError:
            task = None
        # An ident can be reused after its thread has ended, but it alone tells greenlets apart if gevent came late.
        return task or (_local.__dict__.setdefault("thread", object()), threading.get_ident())

    def is_current(self) -> bool:
        return True

    def bell(self) -> "_Bell":
        return _Bell()

    def spawn(self, work: Work) -> None:
        self.call_back(lambda: run(work()))

    def call_back(self, callback: Callable[[], object]) -> None:
        with self._mutex:
            if self._idle:
                self._idle.pop().put(callback)
                return
            inbox: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
            inbox.put(callback)
            thread = threading.Thread(target=self._serve, args=(inbox,), name="redis-lock", daemon=True)
            self._threads.add(thread)
            thread.start()

    async def connect(self, address: Address | None) -> "_Wire":
        connection = self._source.new_connection(address, self._socket_timeout)
        connection.connect()
        wire = _Wire(connection)
        with self._mutex:
            self._wires.add(wire)
        return wire

    async def stop(self, until: float) -> None:
        with self._mutex:
            self._is_stopped = True
            while self._idle:
                self._idle.pop().put(None)
            wires, threads = list(self._wires), list(self._threads)
        for wire in wires:
            await wire.close()
        for thread in threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(max(0, until - monotonic()))

    def _serve(self, inbox: "SimpleQueue[Callable[[], object] | None]") -> None:
        while callback := self._next(inbox):
            try:
                callback()
            except Exception:
                log.exception("Error in the background")
            del callback
            with self._mutex:
                if self._is_stopped:
                    return
                self._idle.append(inbox)

    def _next(self, inbox: "SimpleQueue[Callable[[], object] | None]") -> Callable[[], object] | None:
        with suppress(Empty):
            return inbox.get(timeout=_IDLE_SECONDS)
        with self._mutex:
            if inbox in self._idle:
                self._idle.remove(inbox)
            return None if inbox.empty() else inbox.get()


class _Bell:
    __slots__ = ("_silent",)

    def __init__(self) -> None:
        self._silent = threading.Lock()
        self._silent.acquire()

    def ring(self) -> None:
        if self._silent.locked():
            try:
                self._silent.release()
            except RuntimeError:
                pass  # Another thread has just rung it.

    async def wait(self, until: float) -> None:
        self._silent.acquire(timeout=min(max(0, until - monotonic()), threading.TIMEOUT_MAX))


class _Wire:
    def __init__(self, connection: Any) -> None:
        self.address: Hashable = getattr(connection, "host", None), getattr(connection, "port", None)
        self._connection = connection
        self._is_closed = False

    async def send(self, commands: Sequence[Command]) -> None:
        self._check_open()
        self._connection.send_packed_command([pack(commands)])

    async def receive(self, replies: list[Any], count: int, until: float, *, pushed: bool = False) -> bool:
        while len(replies) < count:
            self._check_open()
            # Changing the limit takes two system calls, at each of which another thread can take the interpreter.
            time_left = until - monotonic()
            if time_left < self._connection.socket_timeout and not self._connection.can_read(max(0, time_left)):
                return False
            try:
                replies.append(self._connection.read_response(disconnect_on_error=False, push_request=pushed))
            except redis.ResponseError as error:
                replies.append(error.with_traceback(None))
            except redis.TimeoutError:
                # With half a reply in the buffer, the next read would wait out the whole limit again.
                if until - monotonic() < self._connection.socket_timeout and self._connection.can_read(0):
                    raise
        return True

    async def close(self) -> None:
        """It also wakes a thread that is reading."""
        self._is_closed = True
        self._connection.disconnect()

    def _check_open(self) -> None:
        # redis-py would connect again.
        if self._is_closed:
            raise redis.ConnectionError("The connection is closed")
