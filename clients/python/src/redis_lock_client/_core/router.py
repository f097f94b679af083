"""Takes each command to its key's node. A call is one try, and its reply may be an exception."""

import random
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import AskError, MovedError

from .errors import Unavailable
from .node import Node
from .runtime import Address, Command, Runtime
from .source import Source
from .trip import Flight, Job, Manner

_MAX_HOPS = 4
_SURVEY_PAUSE_SECONDS = 0.1


class Router:
    """For one server, or whichever Sentinel names."""

    def __init__(self, new_node: Callable[[Address | None], Node], timeout: float) -> None:
        self._new_node = new_node
        self._timeout = timeout
        self._nodes: dict[Address | None, Node] = {}
        self._is_closed = False

    def node_for(self, key: bytes) -> Node:
        return self._node_at(None)

    def heed(self, node: Node, error: Exception) -> Exception:
        """Learns from a failure, and returns what it means to the caller."""
        if isinstance(error, AskError):
            return redis.ResponseError("The server is a node of a Cluster: pass a RedisCluster as the client")
        return error

    async def send(
        self, command: Command, deadline: float, manner: Manner = Manner.QUICK, trail: list[Flight] | None = None
    ) -> Any:
        """`trail` gets the jobs, so that the caller can tell when none is in flight."""
        node, job = self.node_for(_key_of(command)), self._job([command], manner, deadline, trail)
        replies = await node.run(job, deadline)
        assert replies
        if not isinstance(replies[0], Exception):
            return replies[0]
        error = self.heed(node, replies[0])
        return (await self._scatter([command], deadline, manner, trail))[0] if isinstance(error, AskError) else error

    async def send_all(
        self,
        commands: Sequence[Command],
        deadline: float,
        manner: Manner = Manner.QUICK,
        trail: list[Flight] | None = None,
    ) -> list[Any]:
        """To all their nodes at once."""
        if len(commands) == 1:
            return [await self.send(commands[0], deadline, manner, trail)]
        return await self._scatter(commands, deadline, manner, trail)

    def close(self) -> None:
        self._is_closed = True
        for node in list(self._nodes.values()):
            node.close()

    async def _scatter(
        self, commands: Sequence[Command], deadline: float, manner: Manner, trail: list[Flight] | None
    ) -> list[Any]:
        replies: list[Any] = [None] * len(commands)
        unanswered: Sequence[int] = range(len(commands))
        for _ in range(_MAX_HOPS):
            # The commands for each node, each with its index, or with None for an ASKING.
            loads: dict[Node, list[tuple[int | None, Command]]] = {}
            for index in unanswered:
                if type(replies[index]) is AskError:
                    load = loads.setdefault(self._node_at((replies[index].host, replies[index].port)), [])
                    load.append((None, (b"ASKING",)))
                else:
                    load = loads.setdefault(self.node_for(_key_of(commands[index])), [])
                load.append((index, commands[index]))
            jobs = {node: self._job([it for _, it in load], manner, deadline, trail) for node, load in loads.items()}
            try:
                for node, job in jobs.items():
                    node.post(job)
                for node, job in jobs.items():
                    for (at, _command), reply in zip(loads[node], await node.collect(job, deadline), strict=True):
                        if at is not None:
                            replies[at] = self.heed(node, reply) if isinstance(reply, Exception) else reply
            finally:
                for node, job in jobs.items():
                    node.withdraw(job)
            unanswered = [index for index in unanswered if isinstance(replies[index], AskError)]
            if not unanswered:
                break
        for index in unanswered:
            replies[index] = Unavailable(f"The Cluster's nodes disagree on who serves the lock: {replies[index]}")
        return replies

    def _job(self, commands: list[Command], manner: Manner, deadline: float, trail: list[Flight] | None) -> Job:
        # WAIT ends early enough to hear its answer, and to give back a grant that no replica has.
        span = max(0, min(self._timeout, (deadline - monotonic()) * 0.75)) if manner is Manner.REPLICATED else 0
        job = Job(commands, manner, span)
        if trail is not None:
            trail.append(job)
        return job

    def _node_at(self, address: Address | None) -> Node:
        node = self._nodes.get(address) or self._nodes.setdefault(address, self._new_node(address))
        if self._is_closed:
            node.close()
        return node


class ClusterRouter(Router):
    """It keeps a map of its own. A refresh of the client's can take many timeouts, and disturbs the client's pools."""

    def __init__(
        self, new_node: Callable[[Address | None], Node], timeout: float, source: Source, runtime: Runtime
    ) -> None:
        super().__init__(new_node, timeout)
        self._source = source
        self._runtime = runtime
        self._members = source.seeds
        self._primaries = [source.seeds[0]] * REDIS_CLUSTER_HASH_SLOTS
        self._suspect: Address | None = None
        self._next_survey_at = 0.0

    def node_for(self, key: bytes) -> Node:
        return self._node_at(self._primaries[key_slot(key)])

    def heed(self, node: Node, error: Exception) -> Exception:
        if isinstance(error, AskError):
            assert node.address
            # An empty host means that of the node that replied.
            error.host, error.port = self._source.remap(error.host or node.address[0], error.port)
        if isinstance(error, MovedError):
            self._primaries[error.slot_id] = error.host, error.port
        if isinstance(error, MovedError | Unavailable) and monotonic() > self._next_survey_at:
            self._suspect = node.address if isinstance(error, Unavailable) else None
            self._next_survey_at = monotonic() + self._timeout
            self._runtime.spawn(self._survey)
        return error

    async def _survey(self) -> None:
        members = random.SystemRandom().sample(self._members, len(self._members))
        addresses = dict.fromkeys(members + self._source.seeds)
        for address in sorted(addresses, key=lambda address: address == self._suspect):
            self._next_survey_at = monotonic() + 2 * self._timeout
            job = Job([(b"CLUSTER", b"SLOTS")], Manner.QUICK)
            replies = await self._node_at(address).run(job, monotonic() + self._timeout)
            if replies and isinstance(replies[0], list) and replies[0]:
                self._learn(replies[0], address[0])
                break
        self._next_survey_at = monotonic() + _SURVEY_PAUSE_SECONDS

    def _learn(self, ranges: list[Any], own_host: str) -> None:
        members: dict[Address, None] = {}
        for first, last, *nodes in ranges:
            addresses = [self._source.remap(host.decode() if host else own_host, port) for host, port, *_ in nodes]
            self._primaries[first : last + 1] = [addresses[0]] * (last + 1 - first)
            members.update(dict.fromkeys(addresses))
        self._members = list(members)


def _key_of(command: Command) -> bytes:
    key = command[1]
    assert isinstance(key, bytes)
    return key
