"""The contenders as threads."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from threading import Barrier
from uuid import uuid4

import redis
from servers import HOST
from tally import KEYS, WORK_SECONDS, WORKERS, Tally

from redis_lock_client import Locks

TARGETS = {"raw": 0.95, "connections": 8, "one": 1.4, "many": 1}


@contextmanager
def _contender(port: int, name: str | float) -> Iterator[Callable[[str], AbstractContextManager[object]]]:
    """A number is redis-py's own Lock with that retry delay."""

    @contextmanager
    def raw(key: str) -> Iterator[None]:
        token = uuid4().hex
        assert client.execute_command("LOCK.ACQUIRE", key, token, 30_000, "BLOCK", 0)
        yield
        client.execute_command("LOCK.RELEASE", key, token)

    with redis.Redis(HOST, port, max_connections=WORKERS) as client, Locks(client) as locks:
        yield {"raw": raw, "library": locks.lock}.get(name) or partial(client.lock, timeout=30, sleep=name)


def contend(port: int, name: str | float, observe: Callable[[Tally], None]) -> None:
    tally = Tally()

    def work(key: str) -> None:
        while not tally.is_closed():
            asked_at = time.monotonic()
            with lock(key):
                tally.enter(key, asked_at)
                time.sleep(WORK_SECONDS)
                tally.leave(key)

    with _contender(port, name) as lock, ThreadPoolExecutor(WORKERS) as pool:
        workers = pool.map(work, KEYS * (WORKERS // len(KEYS)))
        observe(tally)
        list(workers)


def pairs_per_second(port: int, name: str | float, pairs: int, callers: int) -> float:
    def take(caller: int, count: int) -> None:
        start.wait()
        for _ in range(count):
            with lock(f"free:{caller}"):
                pass

    def seconds_for(count: int) -> float:
        turns = pool.map(take, range(callers), [count] * callers)
        start.wait()
        started = time.monotonic()
        list(turns)
        return time.monotonic() - started

    start = Barrier(callers + 1)
    with _contender(port, name) as lock, ThreadPoolExecutor(callers) as pool:
        seconds_for(1)
        return pairs / seconds_for(pairs // callers)
