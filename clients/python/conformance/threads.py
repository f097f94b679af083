"""The driver of the blocking face. Each owner is a thread."""

import gc
import json
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Any

import protocol
import redis
from protocol import HOST, SERVICE, Request, WorkError

from redis_lock_client import Hold, Locks

LACKS = protocol.LACKS | {
    "cancel": "only the main thread can be interrupted, which the library's own tests do",
    "burst": "each wait has its caller's thread",
    "multiplexing": "a thread is faster on an idle connection of its own",
}


def answer(request: Request, run: Callable[[Request], dict[str, Any]]) -> None:
    try:
        protocol.reply(request, **run(request))
    except Exception as error:
        protocol.reply_error(request, error)


class Owner:
    def __init__(self, driver: "Driver") -> None:
        self.inbox: SimpleQueue[Request | None] = SimpleQueue()
        self._driver = driver
        self._blocks: list[tuple[ExitStack, list[Hold]]] = []
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while request := self.inbox.get():
            answer(request, self._run)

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
            case "abandon":
                self._driver.locks.lock(request["key"]).__enter__()
                self.inbox.put(None)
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
            elif request["op"] == "shutdown":
                threading.Thread(target=answer, args=(request, self._run), daemon=True).start()
            else:
                answer(request, self._run)
        self._disconnect()

    def _run(self, request: Request) -> dict[str, Any]:
        match request["op"]:
            case "open":
                self._connect(request)
                client = self._clients[0].pipeline() if request.get("wrong_client") else self._clients[0]
                self.locks = Locks(client, **protocol.settings(request))
            case "is_locked":
                return {"locked": self.locks.is_locked(request["key"])}
            case "collect":
                gc.collect()
            case "shutdown":
                self.locks.close()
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
