"""The stand-in for `redis.lock.Lock`."""

from typing import Literal

import redis.lock

from ._core.stand_in import StandIn
from ._core.threads import run


class RedisPyLock(redis.lock.Lock):
    """redis-py's `Lock` on the lock module: `client.lock(name, lock_class=RedisPyLock)`.

    Waiters are served in order, without polling. With no `timeout`, it is held until its release or its process's end.
    """

    def register_scripts(self) -> None:
        # The constructor's hook, so that its arguments are those of whichever redis-py is installed.
        self._stand_in = StandIn(self, is_asyncio=False)

    def acquire(
        self,
        sleep: float | None = None,
        blocking: bool | None = None,
        blocking_timeout: float | None = None,
        token: str | bytes | None = None,
    ) -> bool:
        return run(self._stand_in.acquire(blocking, blocking_timeout, token))

    def locked(self) -> bool:
        return run(self._stand_in.locked())

    def owned(self) -> bool:
        return run(self._stand_in.owned())

    def release(self) -> None:
        with self._stand_in.giving_up_token() as token:
            self.do_release(token)

    def do_acquire(self, token: str | bytes) -> bool:
        return self.acquire(blocking=False, token=token)

    def do_release(self, expected_token: str | bytes) -> None:
        run(self._stand_in.release(expected_token))

    def do_extend(self, additional_time: float, replace_ttl: bool) -> Literal[True]:
        return run(self._stand_in.extend(additional_time, replace_ttl))

    def do_reacquire(self) -> Literal[True]:
        return run(self._stand_in.reacquire())
