"""The contenders as tasks."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from uuid import uuid4

import redis.asyncio
from servers import HOST
from tally import KEYS, WORK_SECONDS, WORKERS, Tally

from redis_lock_client.asyncio import Locks

TARGETS = {"raw": 1.1, "connections": 2, "one": 1.1, "many": 2}


@asynccontextmanager
async def _contender(
    port: int, name: str | float
) -> AsyncIterator[Callable[[str], AbstractAsyncContextManager[object]]]:
    """A number is redis-py's own Lock with that retry delay."""

    @asynccontextmanager
    async def raw(key: str) -> AsyncIterator[None]:
        token = uuid4().hex
        assert await client.execute_command("LOCK.ACQUIRE", key, token, 30_000, "BLOCK", 0)
        yield
        await client.execute_command("LOCK.RELEASE", key, token)

    async with redis.asyncio.Redis(host=HOST, port=port, max_connections=WORKERS) as client, Locks(client) as locks:
        yield {"raw": raw, "library": locks.lock}.get(name) or partial(client.lock, timeout=30, sleep=name)


def contend(port: int, name: str | float, observe: Callable[[Tally], None]) -> None:
    async def main() -> None:
        tally = Tally()

        async def work(key: str) -> None:
            while not tally.is_closed():
                asked_at = time.monotonic()
                async with lock(key):
                    tally.enter(key, asked_at)
                    await asyncio.sleep(WORK_SECONDS)
                    tally.leave(key)

        async with _contender(port, name) as lock:
            await asyncio.gather(asyncio.to_thread(observe, tally), *map(work, KEYS * (WORKERS // len(KEYS))))

    asyncio.run(main())


def pairs_per_second(port: int, name: str | float, pairs: int, callers: int) -> float:
    async def main() -> float:
        async def take(caller: int, count: int) -> None:
            for _ in range(count):
                async with lock(f"free:{caller}"):
                    pass

        async def seconds_for(count: int) -> float:
            started = time.monotonic()
            await asyncio.gather(*(take(caller, count) for caller in range(callers)))
            return time.monotonic() - started

        async with _contender(port, name) as lock:
            await seconds_for(1)
            return pairs / await seconds_for(pairs // callers)

    return asyncio.run(main())
