import pytest
import redis
import redis.asyncio
import servers
from servers import HOST

import redis_lock_client
import redis_lock_client.asyncio


@pytest.fixture(scope="session")
def shared_server():
    with servers.server() as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.admin.flushall()
    return shared_server


@pytest.fixture
def client(server):
    with redis.Redis(HOST, server.port) as client:
        yield client


@pytest.fixture
def locks(client):
    with redis_lock_client.Locks(client) as locks:
        yield locks


@pytest.fixture
async def async_client(server):
    async with redis.asyncio.Redis(host=HOST, port=server.port) as client:
        yield client


@pytest.fixture
async def async_locks(async_client):
    async with redis_lock_client.asyncio.Locks(async_client) as locks:
        yield locks
