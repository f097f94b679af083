"""The nodes that calls go to, and the refresh that follows a failure."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import uuid4

from .adapter import Adapter
from .errors import Unavailable
from .mailbox import Mailbox, Recipient
from .node import Node
from .runtime import Address, now
from .scheduler import Scheduler, Worker

_REFRESH_PAUSE_SECONDS = 0.25
_WARNING_PAUSE_SECONDS = 60.0


class Router:
    def __init__(
        self, adapter: Adapter, scheduler: Scheduler, timeout: float, on_broken: Callable[[Node], None]
    ) -> None:
        self.adapter = adapter
        self.scheduler = scheduler
        # A little under a call's own limit, which leaves time to try a new connection.
        self.io_timeout = timeout * 0.9
        self.mailbox_name = uuid4().hex.encode()
        self.call_numbers = itertools.count()
        self.calls: set[Any] = set()  # Those that have begun and are not done.
        self.recipients: dict[bytes, Recipient] = {}
        self.nodes: dict[Address | None, Node] = {}
        self._on_broken = on_broken
        self._refresher = Worker(scheduler, self._refresh)
        self._needs_refresh = False
        self._refresh_at = self._warn_at = 0.0

    def add_node(self, address: Address | None) -> Node:
        """Under the mutex."""
        shared, on_broken = (self.adapter, self.scheduler, self.io_timeout), partial(self._note_broken, address)
        mailbox = Mailbox(address, *shared, self.recipients, on_broken)
        node = self.nodes[address] = Node(mailbox, *shared, on_broken)
        # A client may know only its seed so far, and must learn the other nodes before that fails.
        if not self.adapter.is_primary(address):
            self.refresh()
        return node

    def refresh(self, suspect: Address | None = None, *, must_reconnect: bool = False) -> None:
        if must_reconnect or self.adapter.has_topology:
            self.adapter.suspects.add(suspect)
            self._needs_refresh = True
            self._refresher.wake()

    def warn(self, message: str) -> None:
        """Of an outage, which all calls meet at once."""
        if now() > self._warn_at:
            self._warn_at = now() + _WARNING_PAUSE_SECONDS
            self.scheduler.warn(message)

    def _note_broken(self, address: Address | None) -> None:
        self.refresh(address)
        self._on_broken(self.nodes[address])

    async def _refresh(self) -> float | None:
        if not self._needs_refresh:
            return None
        if now() >= self._refresh_at:
            self._needs_refresh = False
            # The calls report their own failures, and each asks for another refresh.
            with suppress(Exception):
                await self.adapter.refresh()
            self._refresh_at = now() + _REFRESH_PAUSE_SECONDS
            for node in list(self.nodes.values()):
                if not self.adapter.is_primary(node.address):
                    await node.reset(Unavailable("The node is not a primary"))
        return self._refresh_at
