"""Runs one call of redis-py's own Lock per line of input."""

import os
import sys

from redis import Redis, RedisError

client = Redis(host="127.0.0.1", port=int(os.environ["REDIS_PORT"]), protocol=3)
old = client.lock("report", timeout=300, sleep=0.01)
calls = {
    "old-try": lambda: old.acquire(blocking=False),
    "old-wait": old.acquire,
    "old-locked": old.locked,
    "old-owned": old.owned,
    "old-extend": lambda: old.extend(1),
    "old-reacquire": old.reacquire,
    "old-release": old.release,
}
for line in sys.stdin:
    try:
        answer = calls[line.strip()]()
    except RedisError as error:
        answer = f"failed {type(error).__name__}: {error}"
    print(answer, flush=True)
