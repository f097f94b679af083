"""All that knows the user's client. It takes the client's settings and routing, but none of its connections."""

import copy
import inspect
import math
import os
import random
import sys
from contextlib import suppress
from typing import Any, Protocol
from weakref import WeakSet

import redis
from redis.crc import key_slot

from .errors import Redirected, Unavailable, is_named, of_connection
from .runtime import Address, Connection, Runtime, now

Errors = tuple[type[Exception], ...]

_KINDS = {"Redis", "RedisCluster", "Valkey", "ValkeyCluster", "Pipeline", "ClusterPipeline"}


class Client(Protocol):
    """A client of redis-py or valkey-py."""

    def get_encoder(self) -> Any: ...


def check_client(client: Any, is_asyncio: bool) -> Any:
    """Returns its package, `redis` or `valkey`."""
    kinds = (it for it in client.__class__.__mro__ if it.__module__.startswith(("redis.", "valkey.")))
    kind = next((it for it in kinds if it.__name__ in _KINDS), None)
    if kind is None:
        # Only its type is shown, since a URL may have a password.
        name = type(client).__name__
        raise TypeError(f"The client must be a Redis, a RedisCluster or a Sentinel's master_for(), not a {name}")
    if kind.__name__.endswith("Pipeline"):
        raise TypeError("A pipeline cannot take locks: pass the client itself")
    if is_asyncio and ".asyncio." not in kind.__module__:
        raise TypeError("This is a blocking client: use redis_lock_client, or pass a client of redis.asyncio")
    if not is_asyncio and ".asyncio." in kind.__module__:
        raise TypeError("This is an asyncio client: use redis_lock_client.asyncio, or pass a blocking client")
    if not getattr(getattr(client, "connection_pool", None), "is_master", True):
        raise TypeError("This client connects to replicas: pass the Sentinel's master_for()")
    package = sys.modules[kind.__module__.partition(".")[0]]
    if package.VERSION < (5, 2):
        raise TypeError(f"redis-py {package.__version__} is too old: upgrade it to 5.2 or later")
    return package


def new_adapter(source: Any, package: Any, runtime: Runtime, timeout: float) -> "Adapter":
    """`source` is the client's pool, or a Cluster client itself."""
    if hasattr(source, "nodes_manager"):
        return ClusterAdapter(source, package, runtime, timeout)
    return (SentinelAdapter if hasattr(source, "sentinel_manager") else Adapter)(source, package, runtime, timeout)


class Adapter:
    """For a single server, whose address is None."""

    has_topology = False

    def __init__(self, source: Any, package: Any, runtime: Runtime, timeout: float) -> None:
        self.client_errors: Errors = redis.RedisError, package.ResponseError.__base__
        # Those that have failed lately are asked last for the topology.
        self.suspects: set[Address | None] = set()
        self._source = source
        self._package = package
        self._runtime = runtime
        # A frozen Sentinel or node must leave time to ask the next.
        self._topology_timeout = timeout / 4
        self._connections: WeakSet[Connection] = WeakSet()
        self._is_closed = False

    def locate(self, key: bytes) -> Address | None:
        return None

    def follow(self, redirection: Redirected, origin: Address | None) -> Address | None:
        """Where a redirection leads, if this client can follow one."""
        return None

    def is_primary(self, address: Address | None) -> bool:
        return True

    def is_stale(self, connection: Connection) -> bool:
        return connection.is_retired

    async def refresh(self) -> None:
        """Learns where the primaries are now. One server's name may lead to a new one, so it is connected to again."""
        for connection in list(self._connections):
            connection.is_retired = True

    async def connect(self, address: Address | None, timeout: float) -> Connection:
        """Opens a connection like the client's own. The settings are read each time, since credentials can change."""
        try:
            template = self._template()
            raw = template.connection_class(**_bounded(template.connection_kwargs, timeout, address))
        except Exception as error:
            raise redis.DataError(f"The client's settings make no connection: {error}") from error
        _check_certificates(template.connection_kwargs)
        try:
            address = await self._open(raw) or address
            connection = await self._runtime.connection(raw, address, timeout, self._package.ResponseError)
            # Without a password, the server would answer a long command by closing. Every user may send HELLO.
            await connection.exchange([(b"HELLO",)], [])
            self._connections.add(connection)
            if self._is_closed:
                raise Unavailable("The connection is closed")
        except BaseException:
            await _result(raw.disconnect(nowait=True) if self._runtime.is_asyncio else raw.disconnect())
            raise
        return connection

    async def close(self) -> None:
        self._is_closed = True
        for connection in list(self._connections):
            await connection.close()

    def _template(self) -> Any:
        return self._source

    async def _open(self, raw: Any) -> Address | None:
        await _result(raw.connect())
        return None


class SentinelAdapter(Adapter):
    has_topology = True
    _primary: Address | None = None
    _found_at = -math.inf

    def is_stale(self, connection: Connection) -> bool:
        return connection.address != self._primary

    async def refresh(self) -> None:
        """The client's Sentinels may have no timeout, so this asks copies that have. One at a time shows each error."""
        manager = copy.copy(self._source.sentinel_manager)
        failures: list[Exception] = []
        has_answer = False
        for sentinel in sorted(manager.sentinels, key=lambda it: _address_of(it) in self.suspects):
            theirs = sentinel.connection_pool
            settings = _bounded(theirs.connection_kwargs, self._topology_timeout)
            pool = type(theirs)(connection_class=theirs.connection_class, **settings)
            manager.sentinels = [ours := type(sentinel)(connection_pool=pool)]
            try:
                _check_certificates(settings)
                with suppress(self._package.exceptions.NoPermissionError):
                    await _result(ours.ping())
                has_answer = True
                host, port = await _result(manager.discover_master(self._source.service_name))
                self._primary = host.decode() if isinstance(host, bytes) else host, int(port)
                self._found_at = now()
                self.suspects.discard(_address_of(sentinel))
                return
            except Exception as error:
                self.suspects.add(_address_of(sentinel))
                # The text of MasterNotFoundError can have the Sentinel's password.
                if not is_named(error, "MasterNotFoundError"):
                    failures.append(error)
            finally:
                await _result(pool.disconnect())
        if mistakes := [it for it in failures if not has_answer and not isinstance(of_connection(it), Unavailable)]:
            raise mistakes[0]
        details = "".join(f" ({of_connection(it)})" for it in failures[:1])
        raise Unavailable(f"No Sentinel names a primary for {self._source.service_name!r}{details}")

    async def _open(self, raw: Any) -> Address | None:
        # The connections that are opened together share one look-up.
        if now() > self._found_at + self._topology_timeout:
            await self.refresh()
        await _result(raw.connect_to(primary := self._primary))
        return primary


class ClusterAdapter(Adapter):
    """It goes by the client's view of the Cluster until that fails, and then by one of its own.

    A refresh of the client's view can take many of its timeouts, and closes its connections.
    """

    has_topology = True

    def __init__(self, source: Any, package: Any, runtime: Runtime, timeout: float) -> None:
        super().__init__(source, package, runtime, timeout)
        self._view = source.nodes_manager
        self._seeds = self._addresses()
        self._moved: dict[int, Address] = {}  # Since the last refresh.

    def locate(self, key: bytes) -> Address:
        slot = key_slot(key)
        if address := self._moved.get(slot):
            return address
        if nodes := self._view.slots_cache.get(slot):
            return nodes[0].host, int(nodes[0].port)
        # An asyncio client knows no slots before its first command. Any node will redirect.
        return next((it for it in self._seeds if it not in self.suspects), self._seeds[0])

    def follow(self, redirection: Redirected, origin: Address | None) -> Address:
        assert origin
        host, port = redirection.address
        # An empty host means that of the node that replied.
        host, port = self._source.nodes_manager.remap_host_port(host or origin[0], port)
        if not redirection.is_ask:
            self._moved[redirection.slot] = host, port
        return host, port

    def is_primary(self, address: Address | None) -> bool:
        return any((it.host, int(it.port)) == address for it in self._view.get_nodes_by_server_type("primary"))

    async def refresh(self) -> None:
        addresses = list({*self._addresses(), *self._seeds})
        # So that a node with an old view is not asked every time.
        random.SystemRandom().shuffle(addresses)
        for address in sorted(addresses, key=lambda it: it in self.suspects):
            try:
                self._view, self._moved = await self._ask(address), {}
                self.suspects &= {*self._addresses()} - {address}
                return
            except Exception:
                self.suspects.add(address)

    async def _ask(self, address: Address) -> Any:
        theirs = self._source.nodes_manager
        settings = _bounded(theirs.connection_kwargs, self._topology_timeout)
        options = {"require_full_coverage": False, "address_remap": theirs.address_remap}
        new_node = type(self._nodes(theirs)[0])
        if not self._runtime.is_asyncio:
            options.update(from_url=theirs.from_url, connection_pool_class=theirs.connection_pool_class)
            view = type(theirs)([new_node(*address)], **options, **settings)
            view.close()
            return view
        view = type(theirs)([seed := new_node(*address, **settings)], connection_kwargs=settings, **options)
        try:
            await view.initialize()
        finally:
            await seed.disconnect()
        return view

    def _template(self) -> Any:
        node = self._nodes(self._source.nodes_manager)[0]
        if self._runtime.is_asyncio:
            return node
        return getattr(self._source, f"get_{self._package.__name__}_connection")(node).connection_pool

    def _addresses(self) -> list[Address]:
        nodes = self._nodes(self._view) + self._nodes(self._source.nodes_manager)
        return [(node.host, int(node.port)) for node in nodes]

    @staticmethod
    def _nodes(view: Any) -> list[Any]:
        return [*view.nodes_cache.values(), *view.startup_nodes.values()]


def _bounded(settings: dict[str, Any], timeout: float, address: Address | None = None) -> dict[str, Any]:
    """The client's settings, but with no retries or decoding, and with timeouts that maintenance cannot relax."""
    settings = {name: value for name, value in settings.items() if "maint" not in name}
    for name in "retry", "retry_on_error", "retry_on_timeout", "health_check_interval", "decode_responses":
        settings.pop(name, None)
    settings.update(socket_timeout=timeout, socket_connect_timeout=timeout)
    if address:
        settings["host"], settings["port"] = address
    return settings


def _check_certificates(settings: dict[str, Any]) -> None:
    """redis-py reports a missing file as it does an outage."""
    for name in "ssl_ca_certs", "ssl_certfile", "ssl_keyfile":
        if (path := settings.get(name)) and (os.path.isdir(path) or not os.access(path, os.R_OK)):
            raise redis.AuthenticationError(f"Cannot read the certificate or key in {name}: {path}")


def _address_of(sentinel: Any) -> Address:
    settings = sentinel.connection_pool.connection_kwargs
    return settings.get("host"), settings.get("port")


async def _result(value: Any) -> Any:
    """Of a method that both kinds of client have."""
    return await value if inspect.isawaitable(value) else value
