"""A user's tests may freeze or move the clock. The server's leases run on."""

import asyncio

import pytest
import redis
from freezegun import freeze_time
from servers import PATIENCE, eventually, wait_for_renewal

from redis_lock_client import LockLost, LockTimeout

each_date = pytest.mark.parametrize("date", ["1970-01-01", "2100-01-01"])


@each_date
def test_threads(server, locks, date):
    server.take("busy")
    with locks.lock("before", lease=4.5) as before:
        with freeze_time(date) as clock, locks.lock("k", lease=4.5) as hold:
            clock.tick(3600)
            wait_for_renewal(hold)
            with pytest.raises(LockTimeout), locks.lock("busy", wait=0.01):
                pass
        wait_for_renewal(before)


@each_date
async def test_asyncio(server, async_locks, date):
    async with async_locks.lock("before", lease=4.5) as before:
        with freeze_time(date) as clock:
            async with async_locks.lock("k", lease=4.5) as hold:
                clock.tick(3600)
                await asyncio.to_thread(wait_for_renewal, hold)
        await asyncio.to_thread(wait_for_renewal, before)


async def test_commands_time_out_again_once_the_clock_runs(server, async_locks):
    with freeze_time("2100-01-01"):
        async with async_locks.lock("k"):
            pass
    async with async_locks.lock("k") as hold:
        with server.frozen(), pytest.raises(redis.ConnectionError, match="in time"):
            async with asyncio.timeout(PATIENCE):
                await hold.call("GET", "n")


def test_a_fixed_lease_still_ends(server, locks):
    with freeze_time(), pytest.raises(LockLost, match="ran out"), locks.lock("k", lease=1, renew=False) as hold:
        eventually(lambda: server.is_free("k"))
        assert not hold.is_valid()
