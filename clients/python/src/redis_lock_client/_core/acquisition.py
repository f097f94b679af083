"""Taking one lock or several, all or none.

Several are first tried in one round trip. After that they are waited for in byte order, holding only earlier ones, so
two such callers cannot deadlock.
"""

from itertools import islice
from time import monotonic
from typing import Any

from .engine import most_telling
from .entry import Entry
from .errors import LockLost, Unavailable, integer
from .grant import Grant, safe_end, show
from .runtime import Backoff, Command
from .terms import Terms
from .trip import Flight, Manner
from .waiter import Claim, Waiter, may_have_left_something, timeout

# The most that the server takes in one call.
_MAX_HOLDING = 64
# How long an interrupted caller stays to clean up, in case its process is about to exit.
_LAST_WORDS_SECONDS = 0.25
# What a blocked call is given to reach the server before its CANCEL is sent on another wire.
_HEAD_START_SECONDS = 0.05
_MAX_FALSE_STARTS = 3


class Acquisition:
    def __init__(self, entry: Entry, keys: list[bytes], terms: Terms, token_prefix: bytes = b"") -> None:
        self._entry = entry
        self._engine = entry.engine
        self._keys = keys
        self._terms = terms
        self._token_prefix = token_prefix
        self._until = monotonic() + terms.wait
        self._deadline = self._engine.deadline(self._until)
        self._manner = Manner.REPLICATED if self._engine.settings.replicas else Manner.QUICK
        self._claims: list[Claim] = []  # Those that have not become holds.
        self._fresh: list[Grant] = []  # The holds that it has begun, as opposed to re-entered.

    async def run(self) -> None:
        """If it raises, nothing is held or waited for."""
        try:
            self._engine.visitors.add(self)
            await self._take_all()
            self._engine.visitors.discard(self)
        except GeneratorExit:
            self._abandon()
            raise
        except BaseException as error:
            # The error has been seen, so the deadline is not for trying again and again.
            is_answer = isinstance(error, TimeoutError)
            patience = self._engine.settings.timeout if is_answer else _LAST_WORDS_SECONDS
            try:
                await self._give_back(min(self._deadline, monotonic() + patience))
            finally:
                self._abandon()
            raise

    async def _take_all(self) -> None:
        false_starts = 0
        while True:
            self._engine.check_open()
            try:
                await self._reenter()
                await self._gather()
                break
            except _FalseStart as lost:
                false_starts += 1
                if false_starts == _MAX_FALSE_STARTS or monotonic() >= self._until:
                    raise LockLost(f"The lock {show(lost.key)} was granted, but lost before the work began") from None
            await self._give_back(self._deadline)
            self._entry.grants.clear()
            self._fresh.clear()
        if min_hold := self._terms.min_hold:
            grants = self._entry.grants.values()
            # This changes nothing. But if the server would refuse the release, the caller hears it before the work.
            await self._entry.ask(
                first := next(iter(grants)), first.release(2**31 - 1, min_hold), deadline=self._deadline
            )
            for grant in grants:
                grant.min_hold = max(grant.min_hold, min_hold)
        # A re-entered hold can end during the wait for another lock, and any hold while a reply is late.
        if loss := self._entry.loss():
            raise loss

    async def _reenter(self) -> None:
        book = self._engine.books.get(self._entry.owner, {})
        for key in self._keys:
            if grant := book.get(key):
                # The server would agree, if a DOWNGRADE is still on its way.
                if not grant.is_exclusive and not self._terms.mode:
                    raise RuntimeError(f"Cannot enter {show(key)} as a writer: the outer block's hold is shared")
                self._entry.add(grant)
                # The lease stays that of the outermost block.
                command = b"LOCK.ACQUIRE", key, grant.token, 1, b"DEPTH", len(grant.levels), *self._terms.mode
                integer(await self._entry.ask(grant, command, deadline=self._deadline))

    async def _gather(self) -> None:
        keys = [key for key in self._keys if key not in self._entry.grants]
        if len(keys) > 1:
            keys = keys[await self._try_all(keys) :]
        for key in keys:
            # The lease of a lock that it holds meanwhile is renewed, even if it is to be fixed.
            claim = self._claim(key)
            fence, sent_at = await Waiter(self._engine, claim, self._terms, self._holding(), self._until).wait()
            await self._adopt([claim], [fence], sent_at)
        if keys and len(self._fresh) > 1:
            # The earlier ones may have been lost since their last renewal, and a fixed lease counts from here.
            earlier = self._fresh[:-1]
            sent_at, replies = await self._renew(earlier)
            with self._engine.mutex:
                for grant, reply in zip(earlier, replies, strict=True):
                    grant.settle(reply, sent_at)
        if not self._terms.is_renewed:
            for grant in self._fresh:
                grant.is_renewed = False
        if len(self._fresh) > 1:
            for grant in self._fresh:
                if not self._entry.remaining(grant):
                    raise _FalseStart(grant.key)

    async def _try_all(self, keys: list[bytes]) -> int:
        """Keeps those before the first that it does not get, and returns how many they are."""
        claims, trail = [self._claim(key) for key in keys], list[Flight]()
        for claim in claims:
            claim.may_be_known, claim.trail = True, trail
        sent_at = monotonic()
        replies = await self._engine.router.send_all([claim.command for claim in claims], self._deadline, trail=trail)
        for claim, reply in zip(claims, replies, strict=True):
            claim.may_be_known = may_have_left_something(reply, keeps_place=False)
        for claim, reply in zip(claims, replies, strict=True):
            if reply is None and monotonic() >= self._until:
                raise timeout(claim.key, self._terms)
            if reply is not None and not isinstance(reply, Unavailable):
                integer(reply)
        count = next((index for index, reply in enumerate(replies) if type(reply) is not int), len(replies))
        await self._adopt(claims[:count], replies[:count], sent_at)
        self._cancel_claims()
        await self._run_errands(min(self._deadline, self._engine.deadline(monotonic())))
        return count

    def _claim(self, key: bytes) -> Claim:
        self._claims.append(claim := Claim(key, self._token_prefix + self._engine.new_token(), self._terms))
        return claim

    def _holding(self) -> Command:
        if self._entry.owner not in self._engine.books:
            return ()
        with self._engine.mutex:
            latest = islice(reversed(self._engine.books.get(self._entry.owner, {}).values()), _MAX_HOLDING)
            return tuple(word for grant in latest for word in (b"HOLDING", grant.token))

    async def _adopt(self, claims: list[Claim], fences: list[int], sent_at: float) -> None:
        engine, lease = self._engine, self._terms.lease
        grants = [
            Grant(engine.keeper, claim.key, claim.token, fence, lease, self._manner)
            for claim, fence in zip(claims, fences, strict=True)
        ]
        leases = [lease] * len(grants)
        # A lease counts from when it was asked for, so after a long wait it is asked for again.
        if self._manner is Manner.REPLICATED or self._terms.max_hold or monotonic() - sent_at > lease / 10:
            sent_at, replies = await self._renew(grants)
            leases = [min(lease, reply / 1000) for reply in replies]
        with engine.mutex:
            # Only now that it has left its line: until then, closing may cancel the grant.
            engine.check_open()
            for claim, grant, granted in zip(claims, grants, leases, strict=True):
                if safe_end(sent_at, granted) <= monotonic():
                    raise _FalseStart(grant.key)
                grant.is_exclusive = not self._terms.mode
                self._entry.add(grant)
                self._fresh.append(grant)
                grant.begin(sent_at, granted)
                claim.may_be_known = False

    async def _renew(self, grants: list[Grant]) -> tuple[float, list[Any]]:
        """Returns when it asked, and the milliseconds that each has left."""
        backoff, failure = Backoff(), None
        while True:
            self._engine.check_open()
            sent_at = monotonic()
            replies = await self._engine.router.send_all([it.renewal for it in grants], self._deadline, self._manner)
            setback = None
            for grant, reply in zip(grants, replies, strict=True):
                if isinstance(reply, LockLost):
                    raise _FalseStart(grant.key)
                if isinstance(reply, Unavailable):
                    setback = reply
                else:
                    integer(reply)
            if setback is None:
                return sent_at, replies
            failure = most_telling(failure, setback)
            if not await self._engine.pause(backoff.next_try(), self._deadline):
                raise failure

    def _cancel_claims(self) -> None:
        lease = self._terms.lease
        self._entry.errands += [claim.cancellation(lease) for claim in self._claims if claim.may_be_known]
        self._claims = []

    async def _give_back(self, deadline: float) -> None:
        blocked_at = self._claims[-1].blocked_at if self._claims else None
        self._cancel_claims()
        self._entry.leave()
        if blocked_at and blocked_at + _HEAD_START_SECONDS > monotonic():
            await self._engine.pause(blocked_at + _HEAD_START_SECONDS, deadline)
        await self._run_errands(deadline)

    async def _run_errands(self, deadline: float) -> None:
        await self._engine.run_errands(self._entry.errands, deadline)
        self._engine.hand_over(self._entry.errands)
        self._entry.errands = []

    def _abandon(self) -> None:
        self._cancel_claims()
        self._entry.abandon()
        self._engine.visitors.discard(self)


class _FalseStart(Exception):
    """A lock was granted, but its lease ended before the caller could be told."""

    def __init__(self, key: bytes) -> None:
        self.key = key
