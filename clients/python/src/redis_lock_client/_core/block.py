"""One `with` block: a level of depth on each of its locks."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .call import Call
from .errors import LockLost, Unanswered, Unavailable, checked, integer, is_loss, show
from .lease import Lease
from .runtime import Command, log, now
from .session import Session, current_process


class Statement:
    """A `with` statement, which keeps its bound `__exit__` until it ends."""

    __slots__ = ("block", "bound_exit")

    block: "Block | None"
    """The one that it has entered and not yet left."""
    bound_exit: Callable[[], Any] | None
    """A weak reference, or None once it has been called."""


class Block:
    def __init__(self, session: Session, owner: Hashable, statement: Statement | None = None) -> None:
        self.session = session
        self.owner = owner
        self.statement = statement
        self.leases: dict[bytes, Lease] = {}
        self.on_lost: Callable[[], object] | None = None
        self.is_open = True
        self._was_told = False
        self._releases: dict[Lease, Call] = {}

    def is_running(self) -> bool:
        """False also if a signal handler has raised as `__exit__` began, before any of its code could run."""
        bound_exit = self.statement.bound_exit if self.statement else None
        return self.is_open and (bound_exit is None or bound_exit() is not None)

    def add(self, lease: Lease) -> None:
        """Under the mutex."""
        self.leases[lease.key] = lease
        lease.enter(self)

    def begin(self, min_hold: float, on_lost: Callable[[], object] | None) -> None:
        """The last step before the work."""
        with self.session.mutex:
            # A re-entered hold can end during the wait for another lock, and any hold while a reply is late.
            if loss := self.loss():
                raise loss
            self.on_lost = on_lost
            if min_hold:
                for lease in self.leases.values():
                    lease.min_hold = max(lease.min_hold, min_hold)

    def on_loss(self) -> None:
        if (on_lost := self.on_lost) and not self._was_told:
            self._was_told = True
            self.session.scheduler.call_back(lambda: self.is_open and on_lost())

    def remaining(self, lease: Lease | None = None) -> float:
        # In a forked child, a thread that is gone may have the mutex.
        if not self.is_open or self._is_inherited():
            return 0.0
        with self.session.mutex:
            return lease.remaining() if lease else min(it.remaining() for it in self.leases.values())

    def loss(self) -> LockLost | None:
        """Under the mutex."""
        for lease in self.leases.values():
            if not lease.is_valid():
                lease.lose()
                return lease.loss()
        return None

    async def call(self, lease: Lease, arguments: Sequence[object]) -> Any:
        if not lease.is_exclusive:
            raise RuntimeError(f"A guarded call needs an exclusive hold, but that on {show(lease.key)} is shared")
        session = self.session
        command = b"LOCK.CALL", lease.key, lease.token, lease.fence, *map(session.sessions.encode, arguments)
        call = Call(session.router, command, session.deadline(now()), is_idempotent=False)
        try:
            return session.sessions.decode(await self.ask(lease, call))
        except Unavailable as error:
            if call.is_uncertain:
                raise Unanswered(f"The command may or may not have run: {error}") from None
            raise

    async def downgrade(self, lease: Lease) -> None:
        if len(lease.users()) > 1:
            raise RuntimeError(f"Cannot downgrade {show(lease.key)} while it is re-entered: the other block writes")
        # Even if the reply is lost.
        lease.is_exclusive = False
        command = b"LOCK.DOWNGRADE", lease.key, lease.token, b"FENCE", lease.fence
        await self.ask(lease, Call(self.session.router, command, self.session.deadline(now())))

    async def ask(self, lease: Lease, call: Call) -> Any:
        """Runs a call that only a holder may make."""
        self._check_not_inherited()
        if not self.is_open:
            raise LockLost(f"The lock {show(lease.key)} has been released")
        if not self.remaining(lease):
            raise lease.loss()
        reply = await call.run()
        # From a guarded call, WRONGTYPE can be the command's own error.
        if isinstance(reply, LockLost) or (is_loss(reply) and call.command[0] != b"LOCK.CALL"):
            with self.session.mutex:
                lease.lose(str(reply))
            raise lease.loss()
        return checked(reply)

    async def release(self) -> None:
        self._check_not_inherited()
        session = self.session
        try:
            with session.mutex:
                # Whatever the server says, the work could not count on the lock throughout.
                loss = self.loss()
                self.is_open = False
                calls = self.leave()
            until, is_clean = session.deadline(now()) + session.router.io_timeout, not loss
            await Call.start_all(calls, until)
            for call in calls:
                if not call.is_done:
                    await call.wait(until)
                is_clean &= type(call.reply) is int
        except BaseException:
            self.abandon()
            raise
        if not is_clean:
            self._report_failures(loss)

    def leave(self) -> list[Call]:
        """Under the mutex. Takes its levels off here, and returns the calls that do so on the server."""
        for lease in self.leases.values():
            depth = lease.leave(self)
            if earlier := self._releases.get(lease):
                if earlier.is_done and not isinstance(earlier.reply, Unavailable):
                    continue
                earlier.give_up()
            command = lease.release(depth, 0 if depth else lease.min_hold)
            self._releases[lease] = clean_up(self.session, command, max(lease.seconds, lease.min_hold))
        return list(self._releases.values())

    def abandon(self) -> list[Call]:
        """Leaves to the background whatever is still to be released."""
        if self._is_inherited():
            return []
        with self.session.mutex:
            self.is_open = False
            Call.send_all(calls := self.leave())
        return calls

    def start_over(self) -> list[Call]:
        """Gives back its locks, before its work has begun."""
        with self.session.mutex:
            Call.send_all(calls := self.leave())
            self.leases, self._releases = {}, {}
        return calls

    def disown(self) -> None:
        """Stops looking after its locks, without releasing them."""
        if not self._is_inherited():
            with self.session.mutex:
                self.is_open = False
                for lease in self.leases.values():
                    lease.leave(self)

    def _report_failures(self, loss: LockLost | None) -> None:
        failed = [(lease, call) for lease, call in self._releases.items() if type(call.reply) is not int]
        for lease, call in failed:
            if is_loss(call.reply):
                # For the blocks around this one.
                with self.session.mutex:
                    lease.lose(str(call.reply))
                    loss = loss or (lease.loss() if lease.depth() else None)
        if loss:
            raise loss
        for lease, call in failed:
            _report(lease, call)

    def _is_inherited(self) -> bool:
        return self.session.process != current_process()

    def _check_not_inherited(self) -> None:
        if self._is_inherited():
            raise LockLost("The lock belongs to the process that this one was forked from")


def clean_up(session: Session, command: Command, lease: float) -> Call:
    """A RELEASE or CANCEL, which is resent for as long as it can matter, even if its caller cannot wait for that."""
    call = Call(session.router, command, now() + max(lease, 2 * session.timeout))
    # Now, so that closing cannot come between the end of a lease and its release.
    session.router.calls.add(call)
    return call


def _report(lease: Lease, call: Call) -> None:
    """For a release that has failed, of a hold that was valid when its work ended."""
    name, reply = show(lease.key), call.reply if call.is_done else call.failure()
    if is_loss(reply) and not call.is_uncertain:
        log.warning("The lock %s was lost: %s", name, reply)
        raise LockLost(f"The lock {name} was lost: {reply}")
    if not is_loss(reply) and not isinstance(reply, Unavailable):
        integer(reply)
    # A copy may have run, and at worst the lock opens with its lease. But a minimum hold is then not certain.
    if b"MINHOLD" in call.command[3:]:
        raise Unanswered(f"The lock {name} may not stay closed for its minimum hold: {reply}")
    log.warning("The release of the lock %s is not confirmed: %s", name, reply)
