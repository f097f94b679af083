"""A reentrant lock for redis-py. Run it to handle each line of input under a lock."""

import inspect
import os
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from redis import Redis, RedisCluster, RedisError, ResponseError

# Well under the client's socket_timeout, which is 5 s unless you set it.
ROUND_MS = 2000
# Bridges the gap between rounds. A waiter that dies can idle the lock this long.
KEEPPLACE_MS = 2000


class LockLostError(Exception):
    """The hold has ended, and someone else may have had the lock since."""


class Lock:
    """One owner of one lock. Threads share the client, but never a Lock."""

    def __init__(self, client: Redis | RedisCluster, key: str, ttl_ms: int) -> None:
        # These would answer a command with an object, and send it later or never.
        if hasattr(client, "execute"):
            raise TypeError("Lock needs a client, not a pipeline")
        if inspect.iscoroutinefunction(client.execute_command):
            raise TypeError("Lock needs a blocking client, not one of redis.asyncio")
        self.client = client
        self.key = key
        self.ttl_ms = ttl_ms
        self.token = ""
        self.fence = 0
        self.depth = 0
        # Levels of lost holds that have not been released yet.
        self._lost = 0

    def acquire(self, wait_ms: int = 0) -> bool:
        if self.depth > 0:
            self._call("LOCK.ACQUIRE", self.ttl_ms, "DEPTH", self.depth + 1)
            self.depth += 1
            return True

        self.token = str(uuid.uuid4())
        fence = None
        try:
            fence = self._wait(wait_ms)
        finally:
            if fence is None:
                # Gives up the place, and any grant whose reply never came.
                # If this fails too, both run out by themselves.
                with suppress(RedisError, TypeError):
                    self._call("LOCK.CANCEL")
        if fence is None:
            return False
        self.fence, self.depth = fence, 1
        return True

    def renew(self) -> None:
        self._require_hold()
        self._call("LOCK.RENEW", self.ttl_ms, "FENCE", self.fence)

    def release(self) -> None:
        if self.depth == 0 and self._lost > 0:
            self._lost -= 1
            raise LockLostError(f"lost {self.key}")
        self._require_hold()
        # Counted first, so that the next release makes up for one that fails.
        self.depth -= 1
        self._call("LOCK.RELEASE", "DEPTH", self.depth, "FENCE", self.fence)

    @contextmanager
    def hold(self, wait_ms: int = 0) -> Iterator[int]:
        if not self.acquire(wait_ms):
            raise TimeoutError(f"{self.key} is busy")
        try:
            yield self.fence
        except BaseException as error:
            try:
                self.release()
            except (LockLostError, RedisError) as failure:
                error.add_note(f"The release failed too: {failure}")
            raise
        self.release()

    def _wait(self, wait_ms: int) -> int | None:
        deadline = time.monotonic() + wait_ms / 1000
        while True:
            left_ms = int((deadline - time.monotonic()) * 1000)
            options: list[str | int] = ["DEPTH", 1]
            # BLOCK 0 would wait for ever.
            if left_ms > 0:
                options += ["BLOCK", min(left_ms, ROUND_MS), "KEEPPLACE", KEEPPLACE_MS]
            fence = self._call("LOCK.ACQUIRE", self.ttl_ms, *options)
            if fence is not None or left_ms <= ROUND_MS:
                return fence

    def _require_hold(self) -> None:
        if self.depth == 0 and self._lost > 0:
            raise LockLostError(f"lost {self.key}")
        if self.depth == 0:
            raise RuntimeError(f"{self.key} was not acquired")

    def _call(self, command: str, *args: str | int) -> int | None:
        try:
            reply: object = self.client.execute_command(  # type: ignore[no-untyped-call]
                command, self.key, self.token, *args
            )
        except ResponseError as error:
            if str(error).startswith("NOTHELD"):
                self._lost, self.depth = self._lost + self.depth, 0
                raise LockLostError(f"lost {self.key}: {error}") from error
            raise
        if reply is None or type(reply) is int:
            return reply
        raise TypeError(f"{command} gave {reply!r}, not an integer: is a MULTI open?")


def main() -> None:
    client = Redis(host="127.0.0.1", port=int(os.environ.get("REDIS_PORT", "6400")))
    lock = Lock(client, "report", ttl_ms=30_000)
    try:
        with lock.hold(wait_ms=10_000) as fence:
            for line in sys.stdin:
                lock.renew()
                print(f"{line.strip()}: done under fence {fence}", flush=True)
    except (LockLostError, TimeoutError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
