"""Taking one lock or several, all or none.

Several are first tried in one round trip. After that they are waited for in byte order, holding only earlier ones, so
two such callers cannot deadlock.
"""

import threading
from collections.abc import Callable
from itertools import islice

from .block import Block, clean_up
from .call import Call
from .errors import CLOSED, LockLost, LockTimeout, Unavailable, integer, is_loss, show
from .lease import Lease
from .options import Terms, millis
from .runtime import Command, now

# The most that the server takes in one call.
_MAX_HOLDING = 64
# A longer list costs more to send than a try without it, which is all that a free lock needs.
_CHEAP_HOLDING = 8
# How long an interrupted caller stays to clean up, in case its process is about to exit.
_CLEAN_UP_SECONDS = 0.25
# A place has no lease, so its CANCEL is resent for at least this long.
_CANCEL_SECONDS = 60.0
_MAX_LATE_GRANTS = 3


class _FalseStart(Exception):
    """A lock was granted, but its lease ended before the caller could be told."""


class _LateGrant(_FalseStart):
    """It had ended by the time that its grant or renewal was read."""


class Acquisition:
    def __init__(self, block: Block, keys: list[bytes], terms: Terms, token_prefix: bytes = b"") -> None:
        self._block = block
        self._session = block.session
        self._keys = keys
        self._terms = terms
        self._token_prefix = token_prefix
        self._until = now() + terms.wait
        self._deadline = self._session.deadline(self._until)
        self._calls: list[Call] = []  # Those that closing has to end.
        self._requests: dict[Call, None] = {}  # The outermost ACQUIREs that have not become leases.
        self._fresh: list[Lease] = []  # The leases that it has begun, as opposed to re-entered.
        self._was_resent = False
        self._late_grants = 0

    async def run(self, on_lost: Callable[[], object] | None = None) -> None:
        """If it raises, nothing is held or waited for."""
        block, session, min_hold = self._block, self._session, self._terms.min_hold
        try:
            session.waits.add(self)
            if min_hold:
                await self._check_min_hold(min_hold)
            while not await self._take_all():
                await _wait_for(self._cancel_requests() + block.start_over(), self._command_deadline())
            if session.scheduler.stalled:
                await self._wait_for_renewer()
            block.begin(min_hold, on_lost)
        except BaseException as error:
            self.end_wait()
            calls = self._cancel_requests() + block.abandon()
            if not isinstance(error, GeneratorExit):
                patience = session.timeout if isinstance(error, LockTimeout) else _CLEAN_UP_SECONDS
                await _wait_for(calls, min(self._deadline, now() + patience))
            raise
        finally:
            session.waits.discard(self)

    def end_wait(self) -> None:
        for call in list(self._calls):
            call.give_up(RuntimeError(CLOSED))

    async def _take_all(self) -> bool:
        """Returns False if it has to start over."""
        keys, terms, fresh = self._keys, self._terms, self._fresh
        try:
            if held := self._session.renewer.owners.get(self._block.owner):
                keys = await self._reenter(held)
            if len(keys) > 1 or (held and keys and len(held) > _CHEAP_HOLDING):
                keys = keys[await self._try_all(keys) :]
            for key in keys:
                self._adopt(await self._wait_for_grant(key))
            if terms.max_hold and self._was_resent:
                # An earlier copy may have begun a hold, and with it the maximum.
                await self._renew(fresh)
            elif keys and len(fresh) > 1:
                # The earlier ones may have been lost since their last renewal, and a fixed lease counts from here.
                await self._renew(fresh[:-1])
            for lease in fresh:
                # Until now even a fixed lease was renewed, since the wait for a later lock can be long.
                lease.is_renewed = terms.is_renewed
                if not lease.is_valid():
                    raise _LateGrant(show(lease.key))
        except _FalseStart as lost:
            # A lease or a maximum can be too short ever to succeed. Outages may come any number of times.
            self._late_grants += isinstance(lost, _LateGrant) or bool(terms.max_hold)
            if self._late_grants > _MAX_LATE_GRANTS or now() >= self._until:
                raise LockLost(f"The lock {lost} was granted, but lost before the work began") from None
            fresh.clear()
            return False
        return True

    async def _check_min_hold(self, min_hold: float) -> None:
        """The server would refuse it only at the release, after the work. So this releases what nobody holds."""
        command = b"LOCK.RELEASE", self._keys[0], self._session.new_token(), b"MINHOLD", millis(min_hold)
        reply = await self._track(Call(self._session.router, command, self._deadline)).run()
        if not isinstance(reply, LockLost):
            integer(reply)

    async def _reenter(self, held: dict[bytes, Lease]) -> list[bytes]:
        """Returns the keys that the owner does not hold."""
        block, session, terms = self._block, self._session, self._terms
        for key in self._keys:
            with session.mutex:
                if not (lease := held.get(key)) or not lease.is_live():
                    continue
                # The server would agree, if a DOWNGRADE is still on its way.
                if not lease.is_exclusive and not terms.mode:
                    raise RuntimeError(f"Cannot enter {show(key)} as a writer: the outer block's hold is shared")
                depth = lease.depth() + 1
                block.add(lease)
            # The lease stays that of the outermost block.
            command = b"LOCK.ACQUIRE", key, lease.token, 1, b"DEPTH", depth, *terms.mode, *terms.replicas
            integer(await block.ask(lease, self._track(Call(session.router, command, self._deadline, may_wait=True))))
        return [key for key in self._keys if key not in block.leases]

    async def _try_all(self, keys: list[bytes]) -> int:
        """Keeps those before the first that it does not get, and returns how many they are."""
        # They are not resent, since later locks must not stay held during an outage of an earlier one's node.
        calls = [self._request(key, deadline=0) for key in keys]
        await Call.start_all(calls, self._deadline)
        await _wait_for(calls, self._deadline)
        for call in calls:
            call.give_up()
            if call.reply is None and now() >= self._until:
                raise self._timeout(call.key)
            if call.reply is not None and not isinstance(call.reply, Unavailable):
                integer(call.reply)
        count = next((index for index, call in enumerate(calls) if type(call.reply) is not int), len(calls))
        for call in calls[:count]:
            self._adopt(call)
        await _wait_for(self._cancel_requests(), self._command_deadline())
        return count

    async def _wait_for_grant(self, key: bytes) -> Call:
        while True:
            call = self._request(key, self._deadline, self._until, self._holding())
            if await call.run() is not None:
                integer(call.reply)
                return call
            # The server counts whole milliseconds. An earlier nil means that the place was cancelled from outside.
            if now() >= self._until - 0.002:
                raise self._timeout(key)
            self._cancel_requests()

    def _request(self, key: bytes, deadline: float, block_until: float = 0, holding: Command = ()) -> Call:
        session, terms = self._session, self._terms
        token = self._token_prefix + session.new_token()
        command = (b"LOCK.ACQUIRE", key, token) + terms.arguments + holding
        call = self._track(Call(session.router, command, deadline, may_wait=True, block_until=block_until))
        self._requests[call] = None
        return call

    def _holding(self) -> Command:
        owners = self._session.renewer.owners
        if self._block.owner not in owners or not self._terms.wait:
            return ()
        with self._session.mutex:
            latest = islice(reversed(owners.get(self._block.owner, {}).values()), _MAX_HOLDING)
            return tuple(word for lease in latest for word in (b"HOLDING", lease.token))

    def _adopt(self, grant: Call) -> None:
        session = self._session
        with session.mutex:
            session.sessions.check_open()
            lease = Lease(session.renewer, self._block.owner, grant, self._terms)
            if not lease.is_valid():
                raise _LateGrant(show(grant.key))
            self._block.add(lease)
            self._fresh.append(lease)
            del self._requests[grant]
        self._was_resent |= grant.is_uncertain

    async def _renew(self, leases: list[Lease]) -> None:
        calls = [self._track(lease.new_renewal(self._deadline)) for lease in leases]
        Call.send_all(calls)
        for lease, call in zip(leases, calls, strict=True):
            # No longer than its lease, or an outage of its node would keep the other locks held.
            while remaining := lease.remaining():
                await call.wait(min(self._deadline, now() + remaining))
                if call.is_done or now() >= self._deadline:
                    break
            call.give_up()
        for lease, call in zip(leases, calls, strict=True):
            if is_loss(call.reply) or not lease.is_valid():
                raise _FalseStart(show(lease.key))
            integer(call.reply)
            if self._terms.max_hold and self._was_resent:
                with self._session.mutex:
                    lease.shorten_to(call)

    async def _wait_for_renewer(self) -> None:
        """No work begins without the thread that renews, unless Python is exiting and will never start one."""
        scheduler, until = self._session.scheduler, self._command_deadline()
        while scheduler.timer.is_stalled() and threading.main_thread().is_alive():
            if now() > until:
                raise RuntimeError("Cannot start the thread that would renew the lock")
            await scheduler.pause()

    def _command_deadline(self) -> float:
        return min(self._deadline, self._session.deadline(now()))

    def _track(self, call: Call) -> Call:
        self._calls.append(call)
        self._session.sessions.check_open()
        return call

    def _cancel_requests(self) -> list[Call]:
        """The CANCELs queue behind whatever is still on its way to their nodes."""
        session, cancellations = self._session, []
        for call in self._requests:
            call.give_up()
            if call.is_uncertain or type(call.reply) is int:
                command = b"LOCK.CANCEL", call.key, call.command[2]
                cancellations.append(clean_up(session, command, max(self._terms.lease, _CANCEL_SECONDS)))
                if call.failures:
                    # A copy on a connection that has been given up may still arrive.
                    with session.mutex:
                        session.scheduler.call_at(now() + session.timeout, Call(session.router, command, 0).send)
        Call.send_all(cancellations)
        self._requests = {}
        return cancellations

    def _timeout(self, key: bytes) -> LockTimeout:
        wait = self._terms.wait
        return LockTimeout(f"The lock {show(key)} is busy" + (f" after {wait:g} s" if wait else ""))


async def _wait_for(calls: list[Call], until: float) -> None:
    for call in calls:
        if not call.is_done:
            await call.wait(until)
