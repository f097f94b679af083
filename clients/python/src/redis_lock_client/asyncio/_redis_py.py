"""A replacement for `redis.asyncio.lock.Lock`."""

from typing import Literal

import redis.asyncio.lock

from .._core.redis_py import RedisPyCore


class RedisPyLock(redis.asyncio.lock.Lock):
    """redis-py's asyncio `Lock` on the lock module: `client.lock(name, lock_class=RedisPyLock)`.

    Waiters are served in order, without polling. With no `timeout`, it is held until its release or its loop's end.
    """

    def register_scripts(self) -> None:
        # The constructor's hook, so that its arguments are those of whichever redis-py is installed.
        self._core = RedisPyCore(self, is_asyncio=True)

    async def acquire(
        self,
        blocking: bool | None = None,
        blocking_timeout: float | None = None,
        token: str | bytes | None = None,
        *,
        sleep: float | None = None,
    ) -> bool:
        return await self._core.acquire(blocking, blocking_timeout, token)

    async def locked(self) -> bool:
        return await self._core.locked()

    async def owned(self) -> bool:
        return await self._core.owned()

    async def release(self) -> None:
        with self._core.giving_up_token() as token:
            await self.do_release(token)

    async def do_acquire(self, token: str | bytes) -> bool:
        return await self.acquire(blocking=False, token=token)

    async def do_release(self, expected_token: str | bytes) -> None:
        await self._core.release(expected_token)

    async def do_extend(self, additional_time: float, replace_ttl: bool) -> Literal[True]:
        return await self._core.extend(additional_time, replace_ttl)

    async def do_reacquire(self) -> Literal[True]:
        return await self._core.reacquire()
