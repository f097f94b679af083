"""What ends a wait at once, and what does not, on both faces."""

import asyncio
import ssl
from contextlib import ExitStack
from queue import LifoQueue

import pytest
import redis
import redis.asyncio
import servers
import valkey
import valkey.asyncio
from servers import HOST, eventually

import redis_lock_client
import redis_lock_client.asyncio


@pytest.fixture(params=[redis, redis.asyncio, valkey, valkey.asyncio], ids=lambda it: it.__name__)
def face(request):
    return request.param


async def work_under_lock(client, work=lambda hold: None, timeout=2, key="k", **options):
    """Runs `work` in a thread, with the hold."""

    def blocking():
        with redis_lock_client.Locks(client, timeout=timeout) as locks, locks.lock(key, **options) as hold:
            work(hold)

    if ".asyncio." not in type(client).__module__:
        return await asyncio.to_thread(blocking)
    async with redis_lock_client.asyncio.Locks(client, timeout=timeout) as locks, locks.lock(key, **options) as hold:
        await asyncio.to_thread(work, hold)


@pytest.fixture(scope="module")
def guarded():
    with servers.server() as server, servers.sentinel(server) as sentinel:
        for it in server, sentinel:
            it.admin.execute_command("ACL", "SETUSER", "default", ">secret")
        yield server, sentinel


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("password", [None, "hunter2"])
async def test_a_missing_or_wrong_password_ends_a_wait(guarded, face, protocol, password):
    server, sentinel = guarded
    sentinels = face.Sentinel([(HOST, sentinel.port)], sentinel_kwargs={"password": password, "protocol": protocol})
    for client in (
        face.Redis(host=HOST, port=server.port, password=password, protocol=protocol),
        sentinels.master_for("locks", password="secret"),
    ):
        with pytest.raises(redis.AuthenticationError) as caught:
            await work_under_lock(client, permits=(1, 2))
        assert "hunter2" not in repr(caught.value)


async def test_an_unknown_service_is_named_without_the_sentinels_password(guarded, face):
    sentinels = face.Sentinel([(HOST, guarded[1].port)], sentinel_kwargs={"password": "secret"})
    with pytest.raises(redis.ConnectionError, match="'lokcs'") as caught:
        await work_under_lock(sentinels.master_for("lokcs"), wait=0)
    assert "secret" not in repr(caught.value)


@pytest.mark.parametrize("missing", ["ssl_ca_certs", "ssl_certfile ssl_keyfile"])
async def test_a_missing_certificate_ends_a_wait(secure, face, missing):
    _, port, settings, _ = secure
    settings = {name: path for name, path in settings.items() if name not in missing.split()}
    with pytest.raises(redis.ConnectionError, match="certificate"):
        await work_under_lock(face.Redis(host=HOST, port=port, ssl=True, **settings))


@pytest.mark.parametrize("missing", ["ssl_ca_certs", "ssl_certfile", "ssl_keyfile"])
@pytest.mark.parametrize("path", ["/not/mounted", "/"])
async def test_a_wrong_path_to_a_certificate_ends_a_wait(secure, face, missing, path):
    _, port, settings, _ = secure
    settings = {**settings, "ssl": True, missing: path}
    sentinels = face.Sentinel([(HOST, port)], sentinel_kwargs=settings)
    for client in face.Redis(host=HOST, port=port, **settings), sentinels.master_for("locks"):
        with pytest.raises(redis.ConnectionError, match=f"^Cannot read .*{missing}: {path}"):
            await work_under_lock(client, wait=5)


async def test_the_works_own_tls_error_does_not_end_its_release(server, face):
    def work(hold):
        server.admin.client_kill_filter(_type="normal", skipme=True)
        raise ssl.SSLError("CERTIFICATE_VERIFY_FAILED")

    async def block():
        async with redis_lock_client.asyncio.Locks(client) as locks, locks.lock("k") as hold:
            work(hold)

    client = face.Redis(host=HOST, port=server.port)
    with pytest.raises(ssl.SSLError):
        await (block() if ".asyncio" in face.__name__ else work_under_lock(client, work))
    assert server.is_free("k")


async def test_a_credential_provider_that_fails_is_asked_again(guarded, face):
    class Provider(redis.CredentialProvider):
        def get_credentials(self):
            if failures:
                raise failures.pop()
            return "default", "secret"

        async def get_credentials_async(self):
            return self.get_credentials()

    failures = [KeyError("token"), OSError("the vault is away"), RuntimeError()]
    await work_under_lock(face.Redis(host=HOST, port=guarded[0].port, credential_provider=Provider()))
    assert not failures


async def test_a_wait_goes_on_through_a_grace_period(face):
    def refusals():
        return server.admin.info("errorstats").get("errorstat_TRYAGAIN", {}).get("count", 0)

    with servers.server("lock.grace-ms 600000") as server:
        # The server keeps a call for as long as it may wait. After that, each try gets TRYAGAIN at once.
        client = face.Redis(host=HOST, port=server.port)
        waiting = asyncio.create_task(work_under_lock(client, wait=0.1, timeout=servers.PATIENCE))
        await asyncio.to_thread(eventually, lambda: refusals() > 10 or waiting.done())
        assert not waiting.done()
        server.admin.config_set("lock.grace-ms", 0)
        await waiting


async def test_a_hold_is_kept_while_the_first_sentinel_is_frozen(server, face):
    def work(hold):
        servers.wait_for_renewal(hold)
        with first.frozen():
            server.admin.client_kill_filter(_type="normal", skipme=True)
            servers.wait_for_renewal(hold)

    with ExitStack() as stack:
        first, second = (stack.enter_context(servers.sentinel(server)) for _ in range(2))
        client = face.Sentinel([(HOST, first.port), (HOST, second.port)]).master_for("locks")
        await work_under_lock(client, work, lease=4.5)


async def test_a_missing_permission_to_poll_ends_a_wait_and_leaves_no_place(server, face):
    server.admin.execute_command("ACL", "SETUSER", "deaf", "on", ">secret", "~*", "+@all", "-lock.poll")
    server.take("k")
    with pytest.raises(redis.exceptions.NoPermissionError, match="lock.poll"):
        await work_under_lock(face.Redis(host=HOST, port=server.port, username="deaf", password="secret"))
    eventually(lambda: server.waiters("k") == 0)


@pytest.mark.parametrize(
    ("face", "has_blocking_pool"),
    [(redis, False), (redis, True), (redis.asyncio, False), (valkey, False), (valkey, True), (valkey.asyncio, False)],
)
async def test_a_frozen_node_is_left_behind(face, has_blocking_pool):
    with servers.cluster() as (heir, owner):
        kind = getattr(face, "RedisCluster", None) or face.ValkeyCluster
        if has_blocking_pool:
            url = f"redis://{HOST}:{owner.port}"
            client = kind.from_url(url, connection_pool_class=face.BlockingConnectionPool, queue_class=LifoQueue)
        else:
            client = kind(host=HOST, port=owner.port)
        if ".asyncio" in face.__name__:
            await client.initialize()
        slot, heirs_id = (heir.admin.execute_command("CLUSTER", *it) for it in (["KEYSLOT", "{a}"], ["MYID"]))
        with owner.frozen():
            heir.admin.execute_command("CLUSTER", "SETSLOT", slot, "NODE", heirs_id)
            await work_under_lock(client, key="{a}", wait=servers.PATIENCE)
        if ".asyncio" in face.__name__:
            await client.aclose()


async def test_a_setting_that_redis_py_refuses_ends_a_wait(server, face):
    pool = face.ConnectionPool(host=HOST, port=server.port, pasword="secret")
    with pytest.raises(redis.DataError, match="pasword"):
        await work_under_lock(face.Redis(connection_pool=pool))
