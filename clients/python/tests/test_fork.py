"""A child process is a new owner, with connections and renewals of its own."""

import asyncio
import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import PATIENCE

from redis_lock_client import LockLost, LockTimeout, RedisPyLock

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def in_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(PATIENCE)
    child.kill()
    assert child.exitcode == 0


def test_a_child_neither_has_nor_releases_its_parents_lock(server, locks):
    def child():
        assert not hold.is_valid()
        with pytest.raises(LockTimeout), locks.lock("k", wait=0):
            pass
        with pytest.raises(LockLost):
            hold.call("INCR", "n")
        with pytest.raises(LockLost, match="forked"):
            lock.__exit__(None, None, None)
        locks.close()

    with (lock := locks.lock("k")) as hold:
        in_child(child)
        assert hold.call("INCR", "n") == 1
    assert server.is_free("k")


def test_a_child_renews_its_own_locks(locks):
    def child():
        with locks.lock("child", lease=1.5) as hold:
            time.sleep(1.6)
            assert f":{os.getpid()}:" in hold.token

    with locks.lock("parent", lease=1.5):
        in_child(child)


def test_forking_while_other_threads_take_locks(client, locks):
    is_over = threading.Event()

    def count():
        with locks.lock("k") as hold:
            hold.call("SET", "n", int(hold.call("GET", "n") or 0) + 1)
        with client.lock("stand-in", lock_class=RedisPyLock):
            pass

    def keep_counting():
        turns = 0
        while not is_over.is_set():
            count()
            turns += 1
        return turns

    with ThreadPoolExecutor() as pool:
        counters = [pool.submit(keep_counting) for _ in range(5)]
        try:
            for _ in range(10):
                in_child(count)
        finally:
            is_over.set()
    assert int(client.get("n")) == 10 + sum(counter.result() for counter in counters)


async def test_a_child_with_a_loop_of_its_own(async_locks):
    async def child():
        assert not hold.is_valid()
        async with async_locks, async_locks.lock("child"):
            with pytest.raises(LockTimeout):
                async with async_locks.lock("k", wait=0):
                    pass

    async with async_locks.lock("k") as hold:
        in_child(lambda: asyncio.run(child()))
        assert await hold.call("INCR", "n") == 1
