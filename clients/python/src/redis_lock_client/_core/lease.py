"""One hold on one lock: how long it can be counted on, and its renewal."""

import math
from collections.abc import Hashable
from typing import Protocol
from weakref import ref

from .call import Call
from .errors import LockLost, is_loss, show
from .node import Node
from .options import Terms, millis
from .router import Router
from .runtime import Command, now

_WATCH_SECONDS = 0.5


class User(Protocol):
    """A block that has entered a lease."""

    def is_running(self) -> bool: ...

    def on_loss(self) -> None: ...


class Renewer:
    """Knows every lease, from its grant until its release or loss."""

    def __init__(self, router: Router) -> None:
        self.router = router
        self.owners: dict[Hashable, dict[bytes, Lease]] = {}  # Each owner's leases, oldest first.
        self._is_watching = False

    def add(self, lease: "Lease") -> None:
        """Under the mutex."""
        self.owners.setdefault(lease.owner, {})[lease.key] = lease
        if not self._is_watching:
            self.router.scheduler.call_at(now() + _WATCH_SECONDS, self._watch)
            self._is_watching = True

    def discard(self, lease: "Lease") -> None:
        """Under the mutex."""
        leases = self.owners.get(lease.owner, {})
        if leases.get(lease.key) is lease:
            del leases[lease.key]
        if not leases:
            self.owners.pop(lease.owner, None)

    def renew_all(self, node: Node) -> None:
        """After a broken connection, since the server may have restarted or been replaced."""
        with self.router.scheduler.mutex:
            for lease in [lease for leases in self.owners.values() for lease in leases.values()]:
                if self.router.adapter.locate(lease.key) == node.address:
                    lease.renew()

    def _watch(self) -> None:
        """redis-py does not notice that an idle connection has closed. A node with nothing to send looks."""
        self._is_watching = bool(self.owners)
        if self._is_watching:
            self.router.scheduler.call_at(now() + _WATCH_SECONDS, self._watch)
            for node in self.router.nodes.values():
                node.worker.wake()


class Lease:
    """It is used under the mutex. Once it is not valid it never is again."""

    def __init__(self, renewer: Renewer, owner: Hashable, grant: Call, terms: Terms) -> None:
        self.owner = owner
        self.key = grant.key
        self.token: bytes = grant.command[2]
        self.fence: int = grant.reply
        self.is_exclusive = not terms.mode
        self.is_renewed = True
        self.seconds = terms.lease
        self.min_hold = 0.0
        # As bytes, which redis-py packs faster.
        self._fence, self._lease_ms = b"%d" % self.fence, grant.command[3]
        self._replicas = terms.replicas
        self._renewer = renewer
        self._scheduler = renewer.router.scheduler
        # Weak, so that a block that the program has dropped does not keep the lock.
        self._users: dict[ref[User], None] = {}
        self._until = _safe_end(grant, self.seconds)
        self._renewed_at = -math.inf
        self._is_over = False
        self._loss: str | None = None
        self._failure: object = None
        self._renewal: Call | None = None

    def enter(self, user: User) -> None:
        self._users[ref(user)] = None
        if len(self._users) == 1:
            self._schedule()
            self._renewer.add(self)

    def leave(self, user: User) -> int:
        """Returns the depth that is left."""
        self._users.pop(ref(user), None)
        if not (depth := self.depth()):
            self._end()
        return depth

    def depth(self) -> int:
        """It forgets the innermost blocks if they have ended without leaving."""
        # A copy, since at any call the garbage collector can end a generator, and with it a block.
        for it in reversed([*self._users]):
            if (user := it()) and user.is_running():
                break
            self._users.pop(it, None)
        return len(self._users)

    def users(self) -> list[User]:
        return [user for it in [*self._users] if (user := it()) and user.is_running()]

    def is_valid(self) -> bool:
        return now() < self._until

    def remaining(self) -> float:
        return max(0.0, self._until - now())

    def loss(self) -> LockLost:
        failure = self._renewal.failure() if self._renewal else self._failure
        expiry = f"its lease could not be renewed ({failure})" if failure else "its lease ran out"
        return LockLost(f"The lock {show(self.key)} was lost: {self._loss or expiry}")

    def lose(self, reason: str | None = None) -> None:
        if self._is_over:
            return
        self._loss = reason
        if self._renewal:
            self._failure = self._renewal.failure()
        self._end()
        self._scheduler.warn(str(self.loss()))
        for user in self.users():
            user.on_loss()

    def is_live(self) -> bool:
        """If it is not, it is lost from here on."""
        if not self.depth():
            # It is not released, since work that has merely dropped its hold may still be running.
            self.lose("the program can no longer release it, so it is left to expire")
        elif not self.is_valid():
            self.lose()
        return not self._is_over

    def release(self, depth: int, min_hold: float) -> Command:
        command = b"LOCK.RELEASE", self.key, self.token, b"DEPTH", b"%d" % depth, b"FENCE", self._fence
        return (*command, b"MINHOLD", millis(min_hold)) if min_hold else command

    def new_renewal(self, deadline: float) -> Call:
        # For a fixed lease it only asks whether the hold is still there.
        lease_ms = self._lease_ms if self.is_renewed else b"1"
        command = b"LOCK.RENEW", self.key, self.token, lease_ms, b"FENCE", self._fence, *self._replicas
        return Call(self._renewer.router, command, deadline, may_wait=True, on_done=self._on_renewed)

    def renew(self) -> None:
        if not self._renewal and self.is_valid():
            self._renewal, self._renewed_at = self.new_renewal(math.inf), now()
            self._renewal.send()

    def shorten_to(self, renewal: Call) -> None:
        """Before the work begins, when the grant's own lease may have been cut by a maximum hold."""
        self._until = min(self._until, _safe_end(renewal, renewal.reply / 1000))
        self._schedule()

    def _on_time(self) -> None:
        if self.is_live():
            # The reply may never come.
            self._scheduler.call_at(self._until, self._on_time)
            if self.is_renewed:
                self.renew()

    def _on_renewed(self, call: Call) -> None:
        if call is self._renewal:
            self._renewal = None
        if not self.is_valid():
            return
        if type(call.reply) is not int:
            if is_loss(call.reply):
                return self.lose(str(call.reply))
            self._failure = call.reply
            self._scheduler.call_at(min(self._until, now() + self.seconds / 20), self._on_time)
        elif call.lease_ms == 0:
            # The key may only have moved, which the next renewal shows.
            self.renew()
        else:
            self._failure = None
            # Under a maximum hold it gets less than it asked for.
            self._until = max(self._until, _safe_end(call, min(self.seconds, call.reply / 1000)))
            self._schedule()

    def _schedule(self) -> None:
        third = self.seconds / 3
        at = max(self._until - 2 * third, self._renewed_at + third)
        # A little earlier, so that renewals go together.
        self._scheduler.call_at(min(self._until, at - at % (third / 20)), self._on_time)

    def _end(self) -> None:
        self._until, self._is_over = -math.inf, True
        self._scheduler.cancel(self._on_time)
        self._renewer.discard(self)
        if self._renewal:
            self._renewal.give_up()


def _safe_end(call: Call, seconds: float) -> float:
    """Allows 1% for the two clocks' drift, and 2 ms for their resolution."""
    return call.sent_at + (seconds if call.lease_ms is None else call.lease_ms / 1000) * 0.99 - 0.002
