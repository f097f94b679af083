"""Runs one call of the example, or of redis-py's own Lock, per line of input."""

import os
import sys

import redis.asyncio
from locks import Lock, LockLostError
from redis import Redis, RedisCluster, RedisError

HOST, PORT = "127.0.0.1", int(os.environ["REDIS_PORT"])


def through_proxy(address):
    is_owner = address[1] == int(os.environ["OWNER_PORT"])
    return HOST, PORT if is_owner else address[1]


client = {
    "resp2": lambda: Redis(host=HOST, port=PORT, protocol=2),
    "resp3": lambda: Redis(host=HOST, port=PORT, protocol=3),
    "url": lambda: Redis.from_url(f"redis://{HOST}:{PORT}"),
    "cluster": lambda: RedisCluster(
        host=HOST, port=int(os.environ["SEED_PORT"]), address_remap=through_proxy
    ),
}[sys.argv[1]]()
lock = Lock(client, "report", 300_000)
old = client.lock("report", timeout=300, sleep=0.01)


def work(*steps):
    """Under the lock: `lose` it, or `fail`."""
    with lock.hold():
        if "lose" in steps:
            client.delete("report")
        if "fail" in steps:
            raise RuntimeError("the work failed")
    return "ok"


def in_multi():
    single = Redis(host=HOST, port=PORT, single_connection_client=True)
    single.execute_command("MULTI")
    return single


def acquire_with(kind):
    other = {
        "async": lambda: redis.asyncio.Redis(host=HOST, port=PORT),
        "async-cluster": lambda: redis.asyncio.RedisCluster(host=HOST, port=PORT),
        "async-pipeline": lambda: redis.asyncio.Redis(host=HOST, port=PORT).pipeline(),
        "pipeline": lambda: client.pipeline(transaction=False),
        "transaction": lambda: client.pipeline(transaction=True),
        "multi": in_multi,
    }[kind]()
    return "ok" if Lock(other, "report", 300_000).acquire() else "busy"


calls = {
    "work": work,
    "with": acquire_with,
    "acquire": lambda wait_ms: "ok" if lock.acquire(int(wait_ms)) else "busy",
    "renew": lambda: lock.renew() or "ok",
    "release": lambda: lock.release() or "ok",
    "token": lambda: lock.token,
    "fence": lambda: lock.fence,
    "old-try": lambda: old.acquire(blocking=False),
    "old-wait": old.acquire,
    "old-locked": old.locked,
    "old-owned": old.owned,
    "old-extend": lambda: old.extend(1),
    "old-reacquire": old.reacquire,
    "old-release": old.release,
}
for line in sys.stdin:
    name, *args = line.split()
    try:
        answer = calls[name](*args)
    except LockLostError:
        answer = "lost"
    except (RedisError, RuntimeError, TypeError) as error:
        answer = f"failed {type(error).__name__}: {error}"
    print(answer, flush=True)
