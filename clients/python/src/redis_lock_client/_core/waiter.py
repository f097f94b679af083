"""Asking for one lock until it is granted.

The first few waiters of a lock BLOCK, so that it changes hands in one round trip. The rest keep their places with
NOTIFY, and need no connection.
"""

from time import monotonic
from typing import Any

from redis.exceptions import AskError

from .engine import Engine, most_telling
from .errand import Errand
from .errors import LockTimeout, Unanswered, Unavailable, integer
from .grant import show
from .lines import Spot
from .node import Node
from .place import Place
from .runtime import Backoff, Command, log
from .terms import Terms, millis
from .trip import Flight, Job, Manner

# A wait is made of rounds, so that a dead server or a lost message is noticed.
_ROUND_SECONDS = 2.0
# It bridges two rounds or a reconnect. It is also how long a waiter that has died can keep the lock idle.
_BLOCKED_PLACE_MS = 1500
_REFRESHES_PER_SECOND = 1000
_LONGEST_REFRESH_SECONDS = 10.0
# The wires that a waiter whose line does not move leaves to those whose lines do.
_WIRES_FOR_HOT_LOCKS = 6
# A longer HOLDING list costs more to send than a try without it, which is all that a free lock needs.
_CHEAP_HOLDING_WORDS = 16


class Claim:
    """One token's request for one lock."""

    __slots__ = ("blocked_at", "command", "key", "may_be_known", "token", "trail")

    def __init__(self, key: bytes, token: bytes, terms: Terms) -> None:
        self.key = key
        self.token = token
        self.command: Command = (b"LOCK.ACQUIRE", key, token, millis(terms.lease), b"DEPTH", b"1", *terms.mode)
        if terms.max_hold:
            self.command += (b"MAXHOLD", millis(terms.max_hold))
        self.may_be_known = False  # The server may have a place or a hold for the token.
        self.blocked_at: float | None = None  # When its call with BLOCK began, until that is answered.
        self.trail: list[Flight] = []

    def cancellation(self, lease: float) -> Errand:
        command = b"LOCK.CANCEL", self.key, self.token
        return Errand(self.key, command, max(lease, 3 * _LONGEST_REFRESH_SECONDS), self.trail)


def may_have_left_something(reply: Any, *, keeps_place: bool) -> bool:
    if isinstance(reply, Exception):
        return isinstance(reply, Unanswered)
    return keeps_place or reply is not None


def timeout(key: bytes, terms: Terms) -> LockTimeout:
    return LockTimeout(f"The lock {show(key)} is busy" + (f" after {terms.wait:g} s" if terms.wait else ""))


class Waiter:
    def __init__(self, engine: Engine, claim: Claim, terms: Terms, holding: Command, until: float) -> None:
        self._engine = engine
        self._claim = claim
        self._terms = terms
        self._holding = holding
        self._until = until
        self._deadline = engine.deadline(until)
        self._spot = Spot(claim.key, claim.token, engine.runtime.bell())
        self._has_asked = False

    async def wait(self) -> tuple[int, float]:
        """Returns the fence, and when the call that got it was sent."""
        try:
            if self._terms.wait:
                self._engine.lines.join(self._spot)
            grant = await self._ask_until_granted()
            self._engine.lines.leave(self._spot)
        except BaseException:
            self._engine.lines.leave(self._spot)
            raise
        return grant

    async def _ask_until_granted(self) -> tuple[int, float]:
        engine, claim, spot = self._engine, self._claim, self._spot
        backoff, failure, warn_at = Backoff(), None, monotonic() + 3 * engine.settings.timeout
        while True:
            engine.check_open()
            node, sent_at, was_known = engine.router.node_for(claim.key), monotonic(), claim.may_be_known
            claim.may_be_known, spot.is_called = True, False
            claim.trail[:] = [job for job in claim.trail if job.is_in_flight()]
            reply, refresh = await self._ask(node, self._until - sent_at)
            claim.may_be_known = was_known or may_have_left_something(reply, keeps_place=sent_at < self._until)
            if isinstance(reply, Unavailable):
                failure = most_telling(failure, reply)
                if sent_at > warn_at and spot.is_in_front:
                    log.warning("Still waiting for the lock %s: %s", show(claim.key), failure)
                    warn_at = sent_at + 60
                if not spot.is_in_front and monotonic() < self._until:
                    await self._rest(backoff.next_try(1.0))
                elif not await engine.pause(backoff.next_try(), self._deadline):
                    raise failure
            elif reply is not None:
                return integer(reply), sent_at
            elif monotonic() >= self._until:
                engine.check_open()
                raise timeout(claim.key, self._terms)
            else:
                backoff, failure = Backoff(), None
                if refresh and node is engine.router.node_for(claim.key):
                    await self._rest(sent_at + refresh)

    async def _ask(self, node: Node, time_left: float) -> tuple[Any, float]:
        """Returns the reply, and in how long a place that it has kept needs refreshing."""
        engine, claim, spot = self._engine, self._claim, self._spot
        is_first_try, self._has_asked = not self._has_asked, True
        if time_left <= 0 or (is_first_try and len(self._holding) > _CHEAP_HOLDING_WORDS):
            return await engine.router.send(claim.command, self._deadline, trail=claim.trail), 0
        if spot.is_in_front and node.can_block(leaving=self._wires_to_leave()):
            span = min(time_left, _ROUND_SECONDS)
            command = (*claim.command, b"BLOCK", millis(span), b"KEEPPLACE", _BLOCKED_PLACE_MS, *self._holding)
            claim.trail.append(job := Job([command], Manner.BLOCKING, span))
            spot.is_blocking, claim.blocked_at = True, monotonic()
            replies = await node.run(job, self._deadline)
            spot.is_blocking, claim.blocked_at = False, None
            if replies:
                reply = engine.router.heed(node, replies[0]) if isinstance(replies[0], Exception) else replies[0]
                spot.is_cold = reply is None
                if not isinstance(reply, AskError):
                    return reply, 0
        command, refresh = self._keeping_place(node)
        return await engine.router.send(command, self._deadline, trail=claim.trail), refresh

    def _keeping_place(self, node: Node) -> tuple[Command, float]:
        refresh = min(max(_ROUND_SECONDS, len(self._engine.lines) / _REFRESHES_PER_SECOND), _LONGEST_REFRESH_SECONDS)
        name = self._engine.listener(node).name
        command = (*self._claim.command, b"KEEPPLACE", millis(3 * refresh), b"NOTIFY", name, *self._holding)
        # A hold that the server begins for this place lasts no longer than the lease, and must be found in time.
        return command, min(refresh, max(0.1, self._terms.lease / 2))

    async def _rest(self, refresh_at: float) -> None:
        """Until its turn may have come, it can block, or its time is up."""
        engine, claim, spot = self._engine, self._claim, self._spot
        node = engine.router.node_for(claim.key)
        place = Place(engine.keeper, spot, self._refreshing)
        try:
            with engine.mutex:
                engine.check_open()
                engine.listener(node).want()
                claim.may_be_known = True
                claim.trail.append(place)
                place.start(refresh_at)
            while not spot.is_called and monotonic() < self._until:
                if spot.is_in_front:
                    node = engine.router.node_for(claim.key)
                    if node.can_block(leaving=self._wires_to_leave()):
                        break
                    node.hope(spot.bell, leaving=self._wires_to_leave())
                await spot.bell.wait(self._until)
        finally:
            with engine.mutex:
                place.stop()
            node.stop_hoping(spot.bell)
        # A refresh that arrived after the release would take the lock again.
        while place.is_out and monotonic() < self._deadline:
            await spot.bell.wait(self._deadline)

    def _refreshing(self) -> tuple[Command, float]:
        node = self._engine.router.node_for(self._claim.key)
        if not self._engine.is_closed:
            self._engine.listener(node).want()
        if self._spot.is_in_front:
            node.hope(self._spot.bell, leaving=self._wires_to_leave())
        return self._keeping_place(node)

    def _wires_to_leave(self) -> int:
        return _WIRES_FOR_HOT_LOCKS if self._spot.is_cold else 0
