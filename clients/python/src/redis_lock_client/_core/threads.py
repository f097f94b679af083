"""The runtime of the blocking face, on threads or greenlets. None of its coroutines ever suspends."""

import asyncio
import importlib
import socket
import sys
import threading
from collections.abc import Callable, Coroutine, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet, ref

import redis

from .errors import causes
from .runtime import Address, Command, Work, now

T = TypeVar("T")

_local = threading.local()


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("The core awaited something other than its runtime")


class Threads:
    is_asyncio = False

    def __init__(self, hub: Any) -> None:
        self._threads: WeakSet[threading.Thread] = WeakSet()
        self._new_lock: Callable[[], Any] = threading.Lock
        self._start: Callable[[Callable[[], None]], object] = self._start_thread
        # A patched socket works only on its own hub, so these are greenlets even if threads have not been patched.
        if hub is not None:
            library = type(hub).__module__.partition(".")[0]
            self._start = sys.modules[library].spawn
            self._new_lock = importlib.import_module("gevent.lock" if library == "gevent" else library).Semaphore

    @staticmethod
    def host() -> Any:
        """The hub of gevent or eventlet, if it has patched the sockets by now."""
        patcher = socket.socket.__module__
        if patcher.startswith("gevent."):
            return sys.modules["gevent"].get_hub()
        return sys.modules["eventlet.hubs"].get_hub() if patcher.startswith("eventlet.") else None

    @staticmethod
    def has_ended(hub: Any) -> bool:
        return bool(getattr(getattr(hub, "greenlet", hub), "dead", False))

    @staticmethod
    def owner() -> Hashable:
        """Greenlets and tasks that share a thread must not enter each other's holds. It keeps none of them alive."""
        try:
            task = asyncio.current_task()
        except RuntimeError:
            task = None
        getcurrent = getattr(sys.modules.get("greenlet"), "getcurrent", None)
        # A thread's main greenlet is the thread, since greenlet may be imported in the middle of a block.
        if getcurrent and (greenlet := getcurrent()).parent is not None:
            return ref(greenlet), task and ref(task)
        # Not its ident, which a later thread can have.
        return _local.__dict__.setdefault("thread", object()), task and ref(task)

    def event(self) -> "_Event":
        return _Event(self._new_lock())

    def spawn(self, work: Work) -> None:
        self._start(partial(self._serve, work))

    async def connection(
        self, raw: Any, address: Address | None, timeout: float, refusal: type[Exception]
    ) -> "_Connection":
        return _Connection(raw, address, timeout, refusal)

    async def stop(self, until: float) -> None:
        for thread in list(self._threads):
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(max(0, until - now()))

    def _start_thread(self, target: Callable[[], None]) -> None:
        thread = threading.Thread(target=target, name="redis-lock", daemon=True)
        self._threads.add(thread)
        thread.start()

    def _serve(self, work: Work) -> None:
        try:
            run(work())
        except BaseException:
            # A signal handler raises in whichever greenlet is running.
            if not sys.is_finalizing():
                self.spawn(work)
            raise


class _Event:
    """A bare lock, at a tenth of the cost of threading.Event."""

    __slots__ = ("_lock",)

    def __init__(self, lock: Any) -> None:
        self._lock = lock
        lock.acquire()

    def set(self) -> None:
        if self._lock.locked():
            try:
                self._lock.release()
            except RuntimeError:
                pass  # Another thread has just set it.

    def is_set(self) -> bool:
        return not self._lock.locked()

    async def wait(self, until: float) -> bool:
        # The handler of a signal that comes just before the wait runs only after it.
        longest = 0.5 if threading.get_ident() == threading.main_thread().ident else 3600
        return bool(self._lock.acquire(timeout=min(max(0, until - now()), longest)))


class _Connection:
    def __init__(self, raw: Any, address: Address | None, timeout: float, refusal: type[Exception]) -> None:
        self.address = address
        self.is_retired = False
        self._raw = raw
        self._timeout = timeout
        self._refusal = refusal
        self._is_closed = False

    async def exchange(self, commands: Sequence[Command], replies: list[Any]) -> None:
        if self._is_closed:
            raise redis.ConnectionError("The connection is closed")
        raw = self._raw
        pieces = raw.pack_commands(commands) if len(commands) > 1 else raw.pack_command(*commands[0])
        outer, started_at = sys.exception(), now()
        try:
            # In one piece, since other threads can take the interpreter at each system call.
            raw.send_packed_command([b"".join(pieces)])
            for _ in commands:
                try:
                    replies.append(raw.read_response())
                except self._refusal as error:
                    replies.append(error.with_traceback(None))
        except Exception as error:
            # redis-py takes a signal handler's TimeoutError for its socket's, which would not come this early.
            *_, cause = causes(error, outer)
            if isinstance(cause, TimeoutError) and cause.errno is None and now() < started_at + self._timeout * 0.9:
                raise cause from None
            raise

    async def check(self) -> None:
        if self._is_closed or self._raw.can_read(0):
            raise redis.ConnectionError("The connection is closed")

    async def close(self) -> None:
        """It also wakes a thread that is reading."""
        self._is_closed = True
        self._raw.disconnect()
