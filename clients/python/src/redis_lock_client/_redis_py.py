"""A replacement for `redis.lock.Lock`."""

from typing import Literal

import redis.lock

from ._core.redis_py import RedisPyCore
from ._core.threads import run


class RedisPyLock(redis.lock.Lock):
    """redis-py's `Lock` on the lock module: `client.lock(name, lock_class=RedisPyLock)`.

    Waiters are served in order, without polling. With no `timeout`, it is held until its release or its process's end.
    """

    def register_scripts(self) -> None:
        # The constructor's hook, so that its arguments are those of whichever redis-py is installed.
        self._core = RedisPyCore(self, is_asyncio=False)

    def acquire(
        self,
        sleep: float | None = None,
        blocking: bool | None = None,
        blocking_timeout: float | None = None,
        token: str | bytes | None = None,
    ) -> bool:
        return run(self._core.acquire(blocking, blocking_timeout, token))

    def locked(self) -> bool:
        return run(self._core.locked())

    def owned(self) -> bool:
        return run(self._core.owned())

    def release(self) -> None:
        with self._core.giving_up_token() as token:
            self.do_release(token)

    def do_acquire(self, token: str | bytes) -> bool:
        return self.acquire(blocking=False, token=token)

    def do_release(self, expected_token: str | bytes) -> None:
        run(self._core.release(expected_token))

    def do_extend(self, additional_time: float, replace_ttl: bool) -> Literal[True]:
        return run(self._core.extend(additional_time, replace_ttl))

    def do_reacquire(self) -> Literal[True]:
        return run(self._core.reacquire())
