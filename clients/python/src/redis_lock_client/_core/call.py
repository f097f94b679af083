"""One command, which is sent again until it has an answer or its time is up."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import redis

from .errors import CLOSED, NO_ANSWER, Redirected, Unanswered, Unavailable, WrongServer, show
from .mailbox import Mailbox
from .node import Node
from .options import millis
from .router import Router
from .runtime import Address, Command, Event, now

# The failures that are followed by another try at once. A redirection or a closed idle connection is one.
_FREE_TRIES = 2
_RETRIES_PER_SECOND = 2000
_LONGEST_PAUSE_SECONDS = 2.0
_WARN_AFTER_TRIES = 60
# The user's own sequence may be seeded, and is not ours to draw from.
_jitter = random.SystemRandom()


class Call:
    """At any time it is in one place: with a node, in a mailbox, or with the timer. Its reply may be an exception."""

    def __init__(
        self,
        router: Router,
        command: Command,
        deadline: float,
        *,
        may_wait: bool = False,
        block_until: float = 0,
        is_idempotent: bool = True,
        on_done: Callable[["Call"], None] | None = None,
    ) -> None:
        """`may_wait` is for ACQUIRE and RENEW, which then get MAILBOX. `on_done` runs under the mutex."""
        self.command = command
        self.key: bytes = command[1]
        self.deadline = deadline
        self.is_idempotent = is_idempotent
        self.is_done = self.is_asking = False
        self.is_uncertain = False  # A copy that was not answered may have run, or may yet.
        self.failures = 0
        self.reply: Any = None
        self.sent_at = 0.0  # Of the command or the poll that brought the reply.
        self.lease_ms: int | None = None  # The lease from `sent_at` on, if the reply came from a mailbox.
        self._router = router
        self._scheduler = router.scheduler
        self._may_wait = may_wait
        self._block_until = block_until
        self._on_done = on_done
        self._id = b""
        self._node: Node | None = None
        self._mailbox: Mailbox | None = None
        self._redirection: Address | None = None
        self._early_answer: tuple[Any, float, int] | None = None
        self._failure: Exception | None = None
        self._event: Event | None = None
        self._is_in_backlog = False
        self._queued_at = self._backlog_seconds = 0.0

    def send(self) -> None:
        if node := self._route():
            node.submit([self], are_renewals=self.command[0] == b"LOCK.RENEW")

    @staticmethod
    def send_all(calls: Sequence["Call"]) -> None:
        """In one pipeline to each node."""
        for node, pipeline in Call._route_all(calls).items():
            node.submit(pipeline)

    @staticmethod
    async def start_all(calls: Sequence["Call"], deadline: float) -> None:
        """Like `send_all`, but in this thread if it can. It cannot for several nodes, since one may be slow."""
        try:
            pipelines = Call._route_all(calls)
            for node, pipeline in pipelines.items():
                await node.send(pipeline, deadline if len(pipelines) == 1 else 0)
        except BaseException:
            for call in calls:
                call.is_uncertain = True
            raise

    async def run(self) -> Any:
        try:
            if node := self._route():
                await node.send([self], self.deadline)
            if not self.is_done:
                await self.wait(self.deadline)
                self.give_up()
        except BaseException:
            self.is_uncertain = True
            self.give_up()
            raise
        return self.reply

    async def wait(self, until: float) -> None:
        """A call in a backlog has no timer until it meets a failure, which the connections' timeouts bring soon."""
        self._event = event = self._event or self._scheduler.runtime.event()
        while not self.is_done:
            with self._scheduler.mutex:
                self._is_in_backlog = self._is_in_backlog or bool(self._node and self._node.has_backlog)
                limit = math.inf if self._is_in_backlog else until + self._backlog_seconds
            if now() >= limit:
                return
            await self._scheduler.wait(event, limit)

    def give_up(self, reason: Exception | None = None) -> None:
        if not self.is_done:
            with self._scheduler.mutex:
                self.is_uncertain |= bool(self._node or self._mailbox)
                self._finish(reason or self.failure())

    def failure(self) -> Exception:
        """Why it has no answer yet."""
        return self._failure or Unanswered(NO_ANSWER)

    def compose(self) -> Command:
        if not self._may_wait:
            return self.command
        command = self.command + (b"MAILBOX", self._router.mailbox_name, self._id)
        if self._block_until == math.inf:
            return command + (b"BLOCK", b"0")
        time_left = self._block_until - now()
        return command + (b"BLOCK", millis(min(time_left, 1e6))) if time_left > 0 else command

    def on_reply(self, reply: Any, sent_at: float) -> None:
        """Under the mutex."""
        node, self._node = self._node, None
        if self.is_done or not node:
            return
        if type(reply) is int:
            self.sent_at = sent_at
            return self._finish(reply)
        if node.has_backlog:
            self._is_in_backlog = True
            self._backlog_seconds += sent_at - self._queued_at
        is_later = self._may_wait and type(reply) is bytes and reply.startswith(b"LATER ")
        self.is_uncertain |= isinstance(reply, Unanswered)
        answer, self._early_answer = self._early_answer, None
        if answer and (is_later or isinstance(reply, Unanswered)):
            self._settle(node.address, *answer)
        elif is_later:
            self._mailbox, self._failure = node.mailbox, None
            node.mailbox.add(self, reply[6:])
        else:
            self._settle(node.address, reply, sent_at)

    def on_answer(self, reply: Any, polled_at: float, lease_ms: int) -> None:
        """Under the mutex."""
        # While a copy is on its way the call must not end, since that copy could arrive after the release.
        if self._node:
            self._early_answer = reply, polled_at, lease_ms
        elif self._mailbox:
            self._settle(self._mailbox.address, reply, polled_at, lease_ms)
        elif not self.is_done:
            # It is about to be sent again, which would wait for this answer for ever if it kept its id.
            self._forget_id()

    def on_mailbox_failure(self, mailbox: Mailbox, failure: Exception) -> None:
        self.is_uncertain = True
        if isinstance(failure, WrongServer):
            self._router.refresh(mailbox.address, must_reconnect=True)
        self._settle(mailbox.address, Unanswered(str(failure)) if isinstance(failure, Unavailable) else failure, now())

    @staticmethod
    def _route_all(calls: Sequence["Call"]) -> dict[Node, list["Call"]]:
        pipelines: dict[Node, list[Call]] = {}
        for call in calls:
            if node := call._route():
                pipelines.setdefault(node, []).append(call)
        return pipelines

    def _route(self) -> Node | None:
        router = self._router
        with self._scheduler.mutex:
            if self._scheduler.is_stopped:
                self._finish(RuntimeError(CLOSED))
            if self.is_done or self._node or self._mailbox:
                return None
            router.calls.add(self)
            if self._may_wait and not self._id:
                # With the token's UUID, so that not even two clones of a process share an id.
                self._id = b"%b:%d" % (self.command[2][-36:], next(router.call_numbers))
                router.recipients[self._id] = self
            self._queued_at = now()
            address = self._redirection or router.adapter.locate(self.key)
            self._node = router.nodes.get(address) or router.add_node(address)
            return self._node

    def _settle(self, origin: Address | None, reply: Any, sent_at: float, lease_ms: int | None = None) -> None:
        if not isinstance(reply, Unavailable):
            self.sent_at, self.lease_ms = sent_at, lease_ms
            return self._finish(reply)
        router, is_unanswered = self._router, isinstance(reply, Unanswered)
        self._leave_mailbox()
        self._redirection, self.is_asking = None, False
        # A call that fails in a mailbox may have had a grant, which moves with its slot.
        self.is_uncertain |= lease_ms is not None
        if self._is_in_backlog and self._event:
            self._event.set()
        self._is_in_backlog = False
        if not is_unanswered:
            self._forget_id()
        if isinstance(reply, Redirected):
            self._redirection, self.is_asking = router.adapter.follow(reply, origin), reply.is_ask
            if not self._redirection:
                mistake = redis.ResponseError("The server is a node of a Cluster: pass a RedisCluster as the client")
                return self._finish(mistake)
        if not self.is_asking:
            router.refresh(None if self._redirection else origin, must_reconnect=isinstance(reply, WrongServer))
        # The failure before a timeout says more.
        if not self._failure or str(reply) != NO_ANSWER:
            self._failure = reply
        self.failures += 1
        is_free = self.failures <= _FREE_TRIES
        is_late = now() > self.deadline + self._backlog_seconds and not (self._redirection and is_free)
        if is_late or (is_unanswered and not self.is_idempotent):
            self._finish(self._failure)
        elif is_free:
            self.send()
        else:
            longest = min(max(0.1, len(router.calls) / _RETRIES_PER_SECOND), _LONGEST_PAUSE_SECONDS)
            pause = min(0.001 * 2 ** min(self.failures, 16), longest) * _jitter.uniform(0.5, 1)
            self._scheduler.call_at(now() + pause, self._send_again)

    def _send_again(self) -> None:
        if self.failures >= _WARN_AFTER_TRIES and self.deadline == math.inf:
            self._router.warn(f"Still trying to reach the lock {show(self.key)}: {self._failure}")
        self.send()

    def _finish(self, reply: Any) -> None:
        if self.is_done:
            return
        self._leave_mailbox()
        self._forget_id()
        self._router.calls.discard(self)
        if self.failures:
            self._scheduler.cancel(self._send_again)
        self.reply, self.is_done = reply, True
        if self._event:
            self._event.set()
        if self._on_done:
            self._on_done(self)

    def _leave_mailbox(self) -> None:
        if self._mailbox:
            self._mailbox.discard(self)
            self._mailbox = None

    def _forget_id(self) -> None:
        self._router.recipients.pop(self._id, None)
        self._id = b""
