"""The driver of the asyncio face. Each owner is a task."""

import asyncio
import gc
import json
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any

import protocol
import redis.asyncio
from protocol import HOST, LACKS, SERVICE, Cancelled, Request, WorkError

from redis_lock_client.asyncio import Hold, Locks


async def answer(request: Request, run: Callable[[Request], Awaitable[dict[str, Any]]]) -> None:
    try:
        protocol.reply(request, **await run(request))
    except (Exception, Cancelled) as error:
        protocol.reply_error(request, error)


class Owner:
    def __init__(self, driver: "Driver") -> None:
        self.inbox: asyncio.Queue[Request | None] = asyncio.Queue()
        self._driver = driver
        self._blocks: list[tuple[AsyncExitStack, list[Hold]]] = []
        self._acquiring: int | None = None
        self._doomed: int | None = None
        self._task = asyncio.create_task(self._serve())

    def cancel(self, request_id: int) -> None:
        self._doomed = request_id
        if self._acquiring == request_id:
            self._task.cancel()

    async def _serve(self) -> None:
        while request := await self.inbox.get():
            await answer(request, self._run)

    async def _run(self, request: Request) -> dict[str, Any]:
        match request["op"]:
            case "acquire" | "hoard":
                return protocol.granted(request, await self._acquire(request))
            case "check":
                return protocol.checked(self._blocks[-1][1])
            case "call":
                return protocol.called(await self._blocks[-1][1][0].call(*request["command"]))
            case "downgrade":
                await self._blocks[-1][1][0].downgrade()
            case "release":
                async with self._blocks.pop()[0]:
                    if request.get("fail"):
                        raise WorkError
            case "abandon":
                await self._driver.locks.lock(request["key"]).__aenter__()
                self.inbox.put_nowait(None)
            case "spawn":
                self._driver.owners[request["child"]] = Owner(self._driver)
        return {}

    async def _acquire(self, request: Request) -> list[Hold]:
        if self._doomed == request["id"]:
            raise Cancelled
        self._acquiring = request["id"]
        try:
            async with AsyncExitStack() as block:
                locks = protocol.locks_for(self._driver.locks, request)
                holds = [await block.enter_async_context(lock) for lock in locks]
                self._blocks.append((block.pop_all(), holds))
        except asyncio.CancelledError:
            if self._doomed != request["id"]:
                raise
            self._task.uncancel()
            raise Cancelled from None
        finally:
            self._acquiring = None
        return holds


class Driver:
    locks: Locks

    def __init__(self) -> None:
        self.owners: dict[str, Owner] = {}
        self._clients: list[Any] = []  # The user's, and then those of its Sentinels.
        self._long_requests: list[asyncio.Task[None]] = []

    async def serve(self) -> None:
        lines = asyncio.StreamReader(limit=1 << 20)
        await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
        protocol.emit({"lacks": LACKS})
        async for line in lines:
            request = json.loads(line)
            if name := request.get("owner"):
                if name not in self.owners:
                    self.owners[name] = Owner(self)
                self.owners[name].inbox.put_nowait(request)
            elif request["op"] in ("shutdown", "burst"):
                self._long_requests.append(asyncio.create_task(answer(request, self._run)))
            else:
                await answer(request, self._run)
        await self._disconnect()

    async def _run(self, request: Request) -> dict[str, Any]:
        match request["op"]:
            case "open":
                self._connect(request)
                client = self._clients[0].pipeline() if request.get("wrong_client") else self._clients[0]
                self.locks = Locks(client, **protocol.settings(request))
            case "cancel":
                for owner in self.owners.values():
                    owner.cancel(request["request"])
            case "is_locked":
                return {"locked": await self.locks.is_locked(request["key"])}
            case "collect":
                gc.collect()
            case "shutdown":
                await self.locks.aclose()
            case "burst":
                turns = [self._take_turn(key, request) for key in request["keys"]]
                for error in filter(None, await asyncio.gather(*turns, return_exceptions=True)):
                    raise error
            case "census":
                return {"running": sum(task.get_name() == "redis-lock" for task in asyncio.all_tasks())}
            case "close":
                while self.owners:
                    self.owners.popitem()[1].inbox.put_nowait(None)
                await self.locks.aclose()
                await self._clients[0].ping()
            case "disconnect":
                await self._disconnect()
        return {}

    async def _take_turn(self, key: str, request: Request) -> None:
        async with self.locks.lock(key, wait=request["wait_ms"] / 1000 if "wait_ms" in request else None):
            pass

    def _connect(self, request: Request) -> None:
        ports, credentials = request["ports"], protocol.credentials(request)
        match request["topology"]:
            case "single":
                self._clients = [redis.asyncio.Redis(host=HOST, port=ports[0], **credentials)]
            case "cluster":
                nodes = [redis.asyncio.cluster.ClusterNode(HOST, port) for port in ports]
                self._clients = [redis.asyncio.RedisCluster(startup_nodes=nodes, **credentials)]
            case "sentinel":
                sentinel = redis.asyncio.Sentinel([(HOST, port) for port in ports])
                self._clients = [sentinel.master_for(SERVICE, **credentials), *sentinel.sentinels]

    async def _disconnect(self) -> None:
        while self._clients:
            await self._clients.pop().aclose()


if __name__ == "__main__":
    asyncio.run(Driver().serve())
