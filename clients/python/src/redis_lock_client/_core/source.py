"""What is taken from the user's client: its settings, but none of its connections."""

from typing import Any

import redis
import redis.asyncio
import redis.asyncio.cluster
import redis.cluster

from .runtime import Address

_PIPELINES = (
    redis.client.Pipeline,
    redis.cluster.ClusterPipeline,
    redis.asyncio.client.Pipeline,
    redis.asyncio.cluster.ClusterPipeline,
)
_BLOCKING = (redis.Redis, redis.RedisCluster)
_ASYNCIO = (redis.asyncio.Redis, redis.asyncio.RedisCluster)


class Source:
    def __init__(self, client: Any, *, is_asyncio: bool) -> None:
        check_client(client, is_asyncio)
        self.is_cluster = isinstance(client, redis.RedisCluster | redis.asyncio.RedisCluster)
        self._encoder: Any = client.get_encoder()
        if self.is_cluster:
            self._nodes_manager: Any = client.nodes_manager
            # Taken now, since the client replaces its nodes as it pleases, in other threads too.
            nodes = [*client.get_nodes(), *client.nodes_manager.startup_nodes.values()]
            self.seeds: list[Address] = list(dict.fromkeys((node.host, int(node.port)) for node in nodes))
            self._pool = nodes[0] if is_asyncio else client.get_redis_connection(nodes[0]).connection_pool
        else:
            self._pool = client.connection_pool

    def new_connection(self, address: Address | None, timeout: float) -> Any:
        """Like the client's own, but it neither retries nor decodes, and maintenance cannot relax its timeouts."""
        settings = {name: value for name, value in self._pool.connection_kwargs.items() if "maint" not in name}
        settings.update(socket_timeout=timeout, socket_connect_timeout=timeout, health_check_interval=0)
        settings.update(retry=None, retry_on_error=[], retry_on_timeout=False, decode_responses=False)
        if address:
            settings["host"], settings["port"] = address
        return self._pool.connection_class(**settings)

    def remap(self, host: str, port: int) -> Address:
        host, port = self._nodes_manager.remap_host_port(host, port)
        return host, port

    def encode(self, value: object) -> bytes:
        return bytes(self._encoder.encode(value))

    def key(self, name: object) -> bytes:
        if not isinstance(name, str | bytes):
            raise TypeError(f"A lock's name must be a str or bytes, not {name!r}")
        return self.encode(name)

    def decode(self, reply: Any) -> Any:
        if isinstance(reply, list):
            return [self.decode(item) for item in reply]
        if isinstance(reply, dict):
            return {self.decode(name): self.decode(item) for name, item in reply.items()}
        return self._encoder.decode(reply)


def check_client(client: Any, is_asyncio: bool) -> None:
    if isinstance(client, _PIPELINES):
        raise TypeError("A pipeline cannot take locks: pass the client itself")
    if isinstance(client, _BLOCKING) and is_asyncio:
        raise TypeError("This is a blocking client: use redis_lock_client, or pass a client of redis.asyncio")
    if isinstance(client, _ASYNCIO) and not is_asyncio:
        raise TypeError("This is an asyncio client: use redis_lock_client.asyncio, or pass a blocking client")
    if not isinstance(client, _BLOCKING + _ASYNCIO):
        # Only its type is shown, since a URL may have a password.
        kind = type(client).__name__
        raise TypeError(f"The client must be a Redis, a RedisCluster or a Sentinel's master_for(), not a {kind}")
    if not getattr(getattr(client, "connection_pool", None), "is_master", True):
        raise TypeError("This client connects to replicas: pass the Sentinel's master_for()")
