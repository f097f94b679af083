"""The driver of the blocking face. Each owner is a thread."""

import json
import sys
import threading
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Any

import protocol
import redis
from protocol import HOST, SERVICE, Request, WorkError

from redis_lock_client import Hold, Locks

LACKS = {
    "cancel": "only the main thread can be interrupted, which the library's own tests do",
    "redlock": "the library has none",
}


class Owner:
    def __init__(self, driver: "Driver") -> None:
        self.inbox: SimpleQueue[Request | None] = SimpleQueue()
        self._driver = driver
        self._blocks: list[tuple[ExitStack, list[Hold]]] = []
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while request := self.inbox.get():
            try:
                protocol.reply(request, **self._run(request))
            except Exception as error:
                protocol.reply_error(request, error)

    def _run(self, request: Request) -> dict[str, Any]:
        match request["op"]:
            case "acquire" | "hoard":
                with ExitStack() as block:
                    holds = [block.enter_context(lock) for lock in protocol.locks_for(self._driver.locks, request)]
                    self._blocks.append((block.pop_all(), holds))
                return protocol.granted(request, holds)
            case "check":
                return protocol.checked(self._blocks[-1][1])
            case "call":
                return protocol.called(self._blocks[-1][1][0].call(*request["command"]))
            case "downgrade":
                self._blocks[-1][1][0].downgrade()
            case "release":
                with self._blocks.pop()[0]:
                    if request.get("fail"):
                        raise WorkError
            case "spawn":
                self._driver.owners[request["child"]] = Owner(self._driver)
        return {}


class Driver:
    locks: Locks

    def __init__(self) -> None:
        self.owners: dict[str, Owner] = {}
        self._clients: list[Any] = []  # The user's, and then those of its Sentinels.

    def serve(self) -> None:
        protocol.emit({"lacks": LACKS})
        for request in map(json.loads, sys.stdin):
            if name := request.get("owner"):
                if name not in self.owners:
                    self.owners[name] = Owner(self)
                self.owners[name].inbox.put(request)
                continue
            try:
                protocol.reply(request, **self._run(request))
            except Exception as error:
                protocol.reply_error(request, error)
        self._disconnect()

    def _run(self, request: Request) -> dict[str, Any]:
        match request["op"]:
            case "open":
                self._connect(request)
                client = self._clients[0].pipeline() if request.get("wrong_client") else self._clients[0]
                self.locks = Locks(client, **protocol.settings(request))
            case "census":
                return {"running": sum(thread.name == "redis-lock" for thread in threading.enumerate())}
            case "close":
                while self.owners:
                    self.owners.popitem()[1].inbox.put(None)
                self.locks.close()
                self._clients[0].ping()
            case "disconnect":
                self._disconnect()
        return {}

    def _connect(self, request: Request) -> None:
        ports, credentials = request["ports"], protocol.credentials(request)
        match request["topology"]:
            case "single":
                self._clients = [redis.Redis(host=HOST, port=ports[0], **credentials)]
            case "cluster":
                nodes = [redis.cluster.ClusterNode(HOST, port) for port in ports]
                self._clients = [redis.RedisCluster(startup_nodes=nodes, **credentials)]
            case "sentinel":
                sentinel = redis.Sentinel([(HOST, port) for port in ports])
                self._clients = [sentinel.master_for(SERVICE, **credentials), *sentinel.sentinels]

    def _disconnect(self) -> None:
        while self._clients:
            self._clients.pop().close()


if __name__ == "__main__":
    Driver().serve()
