"""Both faces, on each kind of client that a user may have."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import redis.asyncio
import servers
import valkey
import valkey.asyncio
from servers import HOST, eventually

import redis_lock_client
import redis_lock_client.asyncio

WAITERS = 8
KEY, OTHER_KEY, COUNTER = "{a}é", "{b}other", "{a}count"


@pytest.fixture(scope="module")
def cluster():
    with servers.cluster() as nodes:
        yield nodes


@pytest.fixture(scope="module")
def sentinel(shared_server):
    with servers.sentinel(shared_server) as sentinel:
        yield sentinel


@pytest.fixture(params=["single", "bounded", "one", "url", "sentinel", "cluster", "tls", "unix"])
def deployment(request, server):
    """The primary of KEY, and a function that makes a client from a package such as `redis.asyncio`."""
    address = {"host": HOST, "port": server.port}
    match request.param:
        case "single":
            return server, lambda face, **more: face.Redis(**address, **more)
        case "bounded":
            return server, lambda face, **more: face.Redis.from_pool(
                face.BlockingConnectionPool(max_connections=1, **address, **more)
            )
        case "one":
            return server, lambda face, **more: face.Redis(single_connection_client=True, **address, **more)
        case "url":
            url = f"redis://{HOST}:{server.port}?socket_timeout=0.5&health_check_interval=1&client_name=shop"
            return server, lambda face, **more: face.from_url(url, **more)
        case "sentinel":
            sentinels = [(HOST, request.getfixturevalue("sentinel").port)]
            return server, lambda face, **more: face.Sentinel(sentinels).master_for("locks", **more)
        case "cluster":
            first, second = request.getfixturevalue("cluster")
            second.admin.flushall()
            return second, lambda face, **more: (getattr(face, "RedisCluster", None) or face.ValkeyCluster)(
                host=HOST, port=first.port, **more
            )
    server, port, certificates, path = request.getfixturevalue("secure")
    server.admin.flushall()
    if request.param == "unix":
        return server, lambda face, **more: face.Redis(unix_socket_path=path, **more)
    return server, lambda face, **more: face.Redis(host=HOST, port=port, ssl=True, **certificates, **more)


each_dialect = pytest.mark.parametrize(
    ("package", "protocol", "decode"),
    [(redis, 2, False), (redis, 2, True), (redis, 3, False), (redis, 3, True), (valkey, 2, True), (valkey, 3, False)],
)


@each_dialect
def test_blocking(deployment, package, protocol, decode):
    server, connect = deployment
    client = connect(package, protocol=protocol, decode_responses=decode)

    def count():
        with locks.lock(KEY) as hold:
            hold.call("SET", COUNTER, int(client.get(COUNTER) or 0) + 1)

    with redis_lock_client.Locks(client) as locks, ThreadPoolExecutor(WAITERS) as pool:
        with locks.lock_all([KEY, OTHER_KEY]):
            turns = [pool.submit(count) for _ in range(WAITERS)]
            eventually(lambda: server.waiters(KEY) == WAITERS)
        for turn in turns:
            turn.result()
        with locks.lock(KEY) as hold:
            assert hold.call("GET", COUNTER) == ("8" if decode else b"8")
    with client.lock(KEY, lock_class=redis_lock_client.RedisPyLock) as lock:
        assert lock.locked() and lock.owned()
    assert server.is_free(KEY)
    client.close()


@each_dialect
async def test_asyncio(deployment, package, protocol, decode):
    server, connect = deployment
    client = connect(package.asyncio, protocol=protocol, decode_responses=decode)

    async def count():
        async with locks.lock(KEY) as hold:
            await hold.call("SET", COUNTER, int(await client.get(COUNTER) or 0) + 1)

    async with redis_lock_client.asyncio.Locks(client) as locks:
        async with locks.lock_all([KEY, OTHER_KEY]):
            turns = asyncio.gather(*(count() for _ in range(WAITERS)))
            await asyncio.to_thread(eventually, lambda: server.waiters(KEY) == WAITERS)
        await turns
        async with locks.lock(KEY) as hold:
            assert await hold.call("GET", COUNTER) == ("8" if decode else b"8")
    async with client.lock(KEY, lock_class=redis_lock_client.asyncio.RedisPyLock) as lock:
        assert await lock.locked() and await lock.owned()
    assert server.is_free(KEY)
    await client.aclose()


def test_the_clients_database_and_encoding_are_used(server):
    client = redis.Redis(HOST, server.port, db=3, encoding="latin-1")
    with redis_lock_client.Locks(client) as locks, locks.lock("é"):
        assert client.exists(b"\xe9") and server.is_free(b"\xe9")


def test_a_plain_client_of_a_cluster_is_named(cluster):
    locks = redis_lock_client.Locks(redis.Redis(HOST, cluster[0].port))
    with locks, pytest.raises(redis.ResponseError, match="RedisCluster"), locks.lock(KEY):
        pass


def test_a_client_of_replicas_is_named(sentinel):
    with pytest.raises(TypeError, match="master_for"):
        redis_lock_client.Locks(redis.Sentinel([(HOST, sentinel.port)]).slave_for("locks"))
