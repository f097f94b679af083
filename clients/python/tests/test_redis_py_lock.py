"""RedisPyLock, on both faces."""

import asyncio
import gc
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import redis
from redis.exceptions import LockError, LockNotOwnedError
from servers import HOST, eventually

import redis_lock_client.asyncio
from redis_lock_client import RedisPyLock
from redis_lock_client._core import redis_py
from redis_lock_client._core.options import Settings


@pytest.fixture(params=["blocking", "asyncio"])
def new_lock(request, client, async_client):
    if request.param == "blocking":
        return partial(client.lock, "k", lock_class=RedisPyLock)
    return partial(async_client.lock, "k", lock_class=redis_lock_client.asyncio.RedisPyLock)


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def test_it_is_taken_and_released(server, new_lock):
    lock, other = new_lock(timeout=10), new_lock(blocking_timeout=0.01)
    assert not await done(lock.locked()) and not await done(lock.owned())
    assert await done(lock.acquire()) is True
    assert await done(other.acquire()) is False
    assert await done(other.locked()) and await done(lock.owned()) and not await done(other.owned())
    await done(lock.release())
    assert server.is_free("k") and lock.local.token is None
    with pytest.raises(LockError):
        await done(lock.release())


async def test_it_never_reenters(new_lock):
    lock, other = new_lock(), new_lock()
    assert await done(lock.acquire(token="same"))
    assert lock.local.token == b"same"
    assert not await done(lock.acquire(blocking=False, token="same"))
    assert not await done(other.acquire(blocking_timeout=0.01, token="same"))
    await done(lock.release())


async def test_a_former_holder_cannot_touch_the_next_even_with_its_token(server, new_lock):
    former, holder = new_lock(timeout=10), new_lock(timeout=10)
    await done(former.acquire(token="same"))
    server.admin.delete("k")
    await done(holder.acquire(token="same"))
    assert not await done(former.owned())
    for action in partial(former.extend, 10), former.reacquire, former.release:
        with pytest.raises(LockNotOwnedError):
            await done(action())
    assert await done(holder.owned())


async def test_a_release_spares_the_token_of_the_next_holder_of_a_shared_object(server, async_client):
    class SlowToHear(redis_lock_client.asyncio.RedisPyLock):
        async def do_release(self, expected_token):
            await super().do_release(expected_token)
            assert await heir

    lock = async_client.lock("k", lock_class=SlowToHear)
    await lock.acquire(token="same")
    heir = asyncio.create_task(lock.acquire(token="same"))
    await lock.release()
    await lock.release()
    assert server.is_free("k")


async def test_a_release_that_was_not_answered_can_be_repeated(server, new_lock):
    lock = new_lock()
    await done(lock.acquire())
    with server.frozen(), pytest.raises(redis.ConnectionError):
        await done(lock.release())
    await done(lock.release())
    assert server.is_free("k")


async def test_a_token_can_be_passed_on(server, new_lock):
    lock, heir = new_lock(timeout=10), new_lock(timeout=10)
    await done(lock.acquire(token="a.b@c"))
    for wrong in "a.b", "a.b@.":
        with pytest.raises(LockNotOwnedError):
            await done(heir.do_release(wrong))
    heir.local.token = pickle.loads(pickle.dumps(lock.local.token))
    assert await done(heir.owned()) and await done(heir.extend(10))
    await done(heir.release())
    assert server.is_free("k")


async def test_extending(server, new_lock):
    lock = new_lock(timeout=100)
    await done(lock.acquire())
    server.admin.expire("k", 1000)
    for action, ttl in (partial(lock.extend, 100), 200), (partial(lock.extend, 300, replace_ttl=True), 300):
        assert await done(action()) is True
        assert ttl - 25 < server.admin.ttl("k") <= ttl + 1


async def test_a_timeout_is_not_renewed(server, new_lock):
    lock = new_lock(timeout=1)
    await done(lock.acquire())
    await asyncio.to_thread(eventually, lambda: server.is_free("k"))
    with pytest.raises(LockNotOwnedError):
        await done(lock.release())


async def test_without_a_timeout_it_is_renewed(server, new_lock, monkeypatch):
    monkeypatch.setattr(redis_py, "_SETTINGS", Settings.of(1.5, 2, 0, None, ""))
    lock = new_lock()
    await done(lock.acquire())
    await asyncio.sleep(1.6)
    assert 0 < server.admin.pttl("k") <= 1500
    await done(lock.release())


async def test_it_excludes_redis_pys_own_lock_while_string_keys_count(server, client, new_lock):
    server.admin.config_set("lock.string-keys", "held")
    try:
        with client.lock("k"):
            assert await done(new_lock().locked()) and not await done(new_lock().acquire(blocking=False))
        assert await done(new_lock(timeout=10).acquire())
        assert not client.lock("k").acquire(blocking=False)
    finally:
        server.admin.config_set("lock.string-keys", "error")


def test_its_token_is_local_to_a_thread_unless_told_otherwise(client):
    with ThreadPoolExecutor() as pool:
        with client.lock("k", lock_class=RedisPyLock) as lock:
            assert not pool.submit(lock.owned).result()
        lock = client.lock("k", thread_local=False, lock_class=RedisPyLock)
        lock.acquire()
        pool.submit(lock.release).result()
    assert not lock.locked()


def test_its_connections_are_shared_by_a_pools_clients_and_go_with_the_pool(server):
    def connections():
        gc.collect()
        return sum(client["name"] == "pooled" for client in server.admin.client_list())

    pool = redis.ConnectionPool(host=HOST, port=server.port, client_name="pooled")
    clients = [redis.Redis(connection_pool=pool) for _ in range(30)]
    assert all(it.lock(f"k{id(it)}", timeout=3, lock_class=RedisPyLock).acquire() for it in clients)
    assert connections() < 10
    del pool, clients
    eventually(lambda: connections() == 0)
