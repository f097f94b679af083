"""The subscription by which a node tells waiters without a connection that their turn has come."""

from threading import RLock
from time import monotonic
from typing import Any
from uuid import uuid4

import redis

from .lines import Lines
from .node import Node
from .runtime import Backoff, Runtime, Wire, log
from .terms import Settings

_CHECK_SECONDS = 0.5
# Longer than any waiter's refresh.
_LINGER_SECONDS = 30.0
_REFUSED_SECONDS = 10.0


class Listener:
    def __init__(self, node: Node, lines: Lines, runtime: Runtime, settings: Settings, mutex: RLock) -> None:
        self.name = settings.label + str(uuid4()).encode()
        self._node = node
        self._lines = lines
        self._runtime = runtime
        self._timeout = settings.timeout
        self._mutex = mutex
        self._bell = runtime.bell()
        self._wanted_until = 0.0
        self._is_running = False
        self._has_warned = False

    def want(self) -> None:
        with self._mutex:
            self._wanted_until = monotonic() + _LINGER_SECONDS
            if not self._is_running:
                self._runtime.spawn(self._run)
                self._is_running = True

    def close(self) -> None:
        self._wanted_until = 0.0
        self._bell.ring()

    async def _run(self) -> None:
        backoff = Backoff()
        while self._goes_on():
            try:
                wire = await self._runtime.connect(self._node.address)
                try:
                    await self._subscribe(wire)
                    backoff = Backoff()
                    await self._listen(wire)
                finally:
                    await wire.close()
            except redis.ResponseError as error:
                if not self._has_warned:
                    log.warning("Cannot subscribe to __lock__:*, so waiters may hear late of their turn: %s", error)
                self._has_warned = True
                await self._bell.wait(monotonic() + _REFUSED_SECONDS)
            except Exception as error:
                # Waiters meet the same trouble when they refresh their places, and report it.
                log.debug("The subscription has ended: %s", error)
                await self._bell.wait(backoff.next_try(1.0))

    def _goes_on(self) -> bool:
        with self._mutex:
            self._is_running = monotonic() < self._wanted_until
            return self._is_running

    async def _subscribe(self, wire: Wire) -> None:
        replies: list[Any] = []
        await wire.send([(b"SUBSCRIBE", b"__lock__:" + self.name)])
        if not await wire.receive(replies, 1, monotonic() + self._timeout, pushed=True):
            raise redis.TimeoutError("No reply to SUBSCRIBE")
        if isinstance(replies[0], Exception):
            raise replies[0]

    async def _listen(self, wire: Wire) -> None:
        failures = self._node.failures
        self._lines.doubt()
        while monotonic() < self._wanted_until and failures == self._node.failures:
            messages: list[Any] = []
            await wire.receive(messages, 1, monotonic() + _CHECK_SECONDS, pushed=True)
            match messages:
                case [[b"message", _, bytes(token)]]:
                    self._lines.call(token)
