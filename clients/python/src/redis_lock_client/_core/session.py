"""What the users of one `Locks` share: a session for each process, and for each event loop or hub in it."""

import os
import socket
from typing import Any, Protocol
from uuid import uuid4

from .adapter import check_client, new_adapter
from .call import Call
from .errors import CLOSED, checked
from .lease import Renewer
from .options import Settings, Terms
from .router import Router
from .runtime import Command, Runtime, now
from .scheduler import Scheduler, Worker
from .tasks import Tasks
from .threads import Threads

# A descendant can get the pid of an ancestor that has ended. The pid is for servers that fork without Python's hooks.
_forks: list[None] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _forks.append(None))


def current_process() -> tuple[int, int]:
    return os.getpid(), len(_forks)


class Wait(Protocol):
    """An acquisition that is under way."""

    def end_wait(self) -> None: ...


class Session:
    def __init__(self, sessions: "Sessions", host: Any) -> None:
        self.sessions = sessions
        self.host = host
        self.process = current_process()
        self.timeout = sessions.settings.timeout
        runtime: Runtime = Tasks(host, self._end_with_loop) if sessions.is_asyncio else Threads(host)
        self.scheduler = Scheduler(runtime)
        self.mutex = self.scheduler.mutex
        adapter = new_adapter(sessions.source, sessions.package, runtime, self.timeout)
        self.router = Router(adapter, self.scheduler, self.timeout, lambda node: self.renewer.renew_all(node))
        self.renewer: Renewer = Renewer(self.router)
        self.waits: set[Wait] = set()
        self._token_prefix = sessions.settings.label + f"{socket.gethostname()}:{os.getpid()}:".encode()
        self._closer = Worker(self.scheduler, self._stop_if_unused)
        self._used_at = 0.0

    def new_token(self) -> bytes:
        return self._token_prefix + str(uuid4()).encode()

    def deadline(self, after: float) -> float:
        """One command timeout later, less a little so that the caller is back in time."""
        return after + self.timeout * 0.95

    async def ask(self, command: Command) -> Any:
        return await Call(self.router, command, self.deadline(now())).run()

    async def info(self, key: bytes) -> dict[bytes, Any]:
        return as_map(checked(await self.ask((b"LOCK.INFO", key, b"COUNT", 1))))

    async def close(self) -> None:
        self._used_at = now()
        for wait in list(self.waits):
            wait.end_wait()
        await self._drain(self.timeout)
        if await self._stop_if_unused():
            self._closer.wake()

    async def _drain(self, seconds: float) -> None:
        until = now() + seconds
        while (self.waits or self.router.calls) and now() < until:
            await self.scheduler.pause()

    async def _stop_if_unused(self) -> float | None:
        """Live holds keep it going, and the last releases get one timeout."""
        with self.mutex:
            if self.renewer.owners or self.waits or self.scheduler.callbacks:
                self._used_at = now()
                return now() + 0.1
            if self.router.calls and now() < self._used_at + self.timeout:
                return now() + 0.1
        await self._stop()
        return None

    async def _end_with_loop(self) -> None:
        if not self.scheduler.is_stopped:
            # The loop is closing the user's generators too, which may release locks.
            await self.scheduler.pause()
            await self._drain(self.timeout / 4)
            await self._stop()

    async def _stop(self) -> None:
        self.scheduler.is_stopped = True
        for call in list(self.router.calls):
            call.give_up(RuntimeError(CLOSED))
        await self.router.adapter.close()
        await self.scheduler.stop(now() + self.timeout / 4)


class Sessions:
    def __init__(self, client: Any, settings: Settings, *, is_asyncio: bool) -> None:
        self.package = check_client(client, is_asyncio)
        self.source = getattr(client, "connection_pool", client)
        self.settings = settings
        self.default_terms = Terms(settings, {})
        self.is_asyncio = is_asyncio
        self.is_closed = False
        self.runtime = Tasks if is_asyncio else Threads
        self._encoder = client.get_encoder()
        self._prefix = self.encode(settings.prefix)
        # There is no mutex, since a fork could leave it locked. A child keeps its parent's sessions: collecting one
        # would take its sockets out of a selector that the two processes share.
        self._sessions: dict[tuple[object, Any], Session] = {}

    def current(self) -> Session:
        self.check_open()
        process, host = place = current_process(), self.runtime.host()
        if (session := self._sessions.get(place)) is None:
            session = self._sessions.setdefault(place, Session(self, host))
            for other in list(self._sessions):
                if other[0] == process and self.runtime.has_ended(other[1]):
                    self._sessions.pop(other, None)
        return session

    def check_open(self) -> None:
        if self.is_closed:
            raise RuntimeError(CLOSED)

    async def is_locked(self, key: bytes) -> bool:
        # Not by its holders, since a string key that counts as held has none.
        return bool((await self.current().info(key))[b"mode"] != b"free")

    async def close(self) -> None:
        self.is_closed = True
        for (process, host), session in list(self._sessions.items()):
            if process != current_process() or self.runtime.has_ended(host):
                continue
            if host is None or host is self.runtime.host():
                await session.close()
            elif self.is_asyncio:
                host.call_soon_threadsafe(session.scheduler.runtime.spawn, session.close)

    def key(self, name: object) -> bytes:
        if not isinstance(name, str | bytes):
            raise TypeError(f"A lock's name must be a str or bytes, not {name!r}")
        key: bytes = self._prefix + self._encoder.encode(name)
        return key

    def encode(self, value: object) -> bytes:
        return bytes(self._encoder.encode(value))

    def decode(self, reply: Any) -> Any:
        if isinstance(reply, list):
            return [self.decode(item) for item in reply]
        if isinstance(reply, dict):
            return {self.decode(name): self.decode(item) for name, item in reply.items()}
        return self._encoder.decode(reply)


def as_map(reply: Any) -> dict[bytes, Any]:
    return reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))
