"""The stand-in for `redis.asyncio.lock.Lock`."""

from typing import Literal

import redis.asyncio.lock

from .._core.stand_in import StandIn


class RedisPyLock(redis.asyncio.lock.Lock):
    """redis-py's asyncio `Lock` on the lock module: `client.lock(name, lock_class=RedisPyLock)`.

    Waiters are served in order, without polling. With no `timeout`, it is held until its release or its loop's end.
    """

    def register_scripts(self) -> None:
        # The constructor's hook, so that its arguments are those of whichever redis-py is installed.
        self._stand_in = StandIn(self, is_asyncio=True)

    async def acquire(
        self,
        blocking: bool | None = None,
        blocking_timeout: float | None = None,
        token: str | bytes | None = None,
        *,
        sleep: float | None = None,
    ) -> bool:
        return await self._stand_in.acquire(blocking, blocking_timeout, token)

    async def locked(self) -> bool:
        return await self._stand_in.locked()

    async def owned(self) -> bool:
        return await self._stand_in.owned()

    async def release(self) -> None:
        with self._stand_in.giving_up_token() as token:
            await self.do_release(token)

    async def do_acquire(self, token: str | bytes) -> bool:
        return await self.acquire(blocking=False, token=token)

    async def do_release(self, expected_token: str | bytes) -> None:
        await self._stand_in.release(expected_token)

    async def do_extend(self, additional_time: float, replace_ttl: bool) -> Literal[True]:
        return await self._stand_in.extend(additional_time, replace_ttl)

    async def do_reacquire(self) -> Literal[True]:
        return await self._stand_in.reacquire()
