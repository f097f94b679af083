import subprocess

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


@pytest.fixture(scope="session")
def secure(tmp_path_factory):
    """A server, its TLS port, a client's settings for that, and its Unix socket."""
    directory, port = tmp_path_factory.mktemp("tls"), servers.free_port()
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout key -out cert -subj /CN=server"
    command = ["openssl", *request.split(), "-addext", f"subjectAltName=IP:{HOST}"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    pem = directory / "both"
    pem.write_text((directory / "key").read_text() + (directory / "cert").read_text())
    files = "".join(f"tls-{name}-file {pem}\n" for name in ("cert", "key", "ca-cert"))
    with servers.server(f"tls-port {port}\n{files}unixsocket {directory}/socket") as server:
        yield (
            server,
            port,
            dict.fromkeys(["ssl_ca_certs", "ssl_certfile", "ssl_keyfile"], str(pem)),
            f"{directory}/socket",
        )
