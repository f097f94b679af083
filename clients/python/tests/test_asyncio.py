"""What the conformance suite cannot ask of the asyncio face."""

import asyncio
import time
from contextlib import suppress

import pytest
import redis.asyncio
from servers import HOST, PATIENCE, eventually

from redis_lock_client.asyncio import LockLost, Locks


async def soon(condition):
    await asyncio.to_thread(eventually, condition)


async def test_tasks_that_share_a_decorator_take_turns(async_locks):
    total = 0

    @async_locks.lock("k")
    async def add(amount):
        nonlocal total
        before = total
        await asyncio.sleep(0)
        total = before + amount
        return amount

    assert await asyncio.gather(*map(add, range(200))) == list(range(200))
    assert total == sum(range(200))


async def test_a_timeout_ends_a_wait_and_leaves_no_place(server, async_locks):
    server.take("k")
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as limit:
            watcher = asyncio.create_task(soon(lambda: server.waiters("k") == 1))
            watcher.add_done_callback(lambda _: limit.reschedule(0))
            async with async_locks.lock("k"):
                pass
    await watcher
    server.free("k")
    await soon(lambda: server.is_free("k"))


@pytest.mark.parametrize("is_repeated", [False, True], ids=["once", "at every await"])
async def test_cancelling_at_any_step_leaves_nothing(server, async_locks, is_repeated):
    async def work(keys):
        async with async_locks.lock_all(keys) as hold:
            await hold[keys[0]].call("INCR", "n")

    await work(["warm-up"])
    keys, steps, is_finished = [], 0, False
    while not is_finished:
        steps += 1
        keys += (own := [f"a{steps}", f"b{steps}"][: 1 + steps % 2])
        task = asyncio.create_task(work(own))
        for _ in range(steps):
            await asyncio.sleep(0)
            # So that each step sees the replies to the one before.
            server.admin.ping()
        is_finished = not task.cancel() and len(own) == 2
        while is_repeated and task.cancel():
            await asyncio.sleep(0)
        with suppress(asyncio.CancelledError):
            await task
    await soon(lambda: all(map(server.is_free, keys)))
    assert steps > 3


async def test_a_cancelled_task_can_still_make_a_guarded_call(server, async_locks):
    async def work():
        async with async_locks.lock("k") as hold:
            try:
                task.cancel()
                await asyncio.sleep(PATIENCE)
            finally:
                await hold.call("SET", "n", 1)

    await asyncio.wait([task := asyncio.create_task(work())])
    assert task.cancelled() and server.admin.get("n") == b"1" and server.is_free("k")


async def test_a_guarded_call_does_not_swallow_a_cancellation_that_is_still_to_come(server, async_locks):
    async def work():
        async with async_locks.lock("k") as hold:
            # So that it has the connection to itself.
            await hold.call("GET", "n")
            task.cancel()
            await hold.call("SET", "n", 1)

    await asyncio.wait([task := asyncio.create_task(work())])
    assert task.cancelled() and server.admin.get("n") is None


async def test_a_loss_cancels_the_block_and_comes_out_as_lock_lost(server, async_locks):
    with pytest.raises(LockLost):
        async with async_locks.lock("k", lease=1.5), async_locks.lock("k"):
            server.admin.delete("k")
            await asyncio.sleep(PATIENCE)
            pytest.fail("the work went on")
    assert asyncio.current_task().cancelling() == 0


async def test_a_loss_does_not_swallow_another_cancellation(server, async_locks):
    async def work():
        async with async_locks.lock("k", lease=1.5):
            server.admin.delete("k")
            try:
                await asyncio.sleep(PATIENCE)
            finally:
                task.cancel()
                await asyncio.sleep(0)

    task = asyncio.create_task(work())
    await asyncio.wait([task])
    assert task.cancelled()


async def test_with_a_callback_the_work_is_not_cancelled(server, async_locks):
    is_lost, has_finished = asyncio.Event(), False
    with pytest.raises(LockLost):
        async with async_locks.lock("k", lease=1.5, on_lost=is_lost.set):
            server.admin.delete("k")
            await is_lost.wait()
            await asyncio.sleep(0.01)
            has_finished = True
    assert has_finished


async def test_a_stalled_loop_is_a_loss_that_cancels_nothing_later(async_locks):
    with pytest.raises(LockLost):
        async with async_locks.lock("k", lease=1) as hold:
            time.sleep(1)  # noqa: ASYNC251
            assert not hold.is_valid()
    await asyncio.sleep(0.01)


async def test_renewals_outlive_the_cancelling_of_all_other_tasks(async_locks):
    async with async_locks.lock("k", lease=1.5) as hold:
        await asyncio.sleep(0.01)
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        await asyncio.sleep(1.6)
        assert hold.is_valid()


async def test_a_writer_cannot_reenter_while_a_downgrade_is_on_its_way(server, async_locks):
    async with async_locks.lock("k") as hold:
        with server.frozen():
            downgrade = asyncio.create_task(hold.downgrade())
            await asyncio.sleep(0)
            with pytest.raises(RuntimeError, match="as a writer"):
                async with async_locks.lock("k", wait=0):
                    pass
        await downgrade


async def test_closing_a_generator_releases_its_lock(server, async_locks):
    async def fences():
        async with async_locks.lock("k") as hold:
            yield hold.fence

    generator = fences()
    await anext(generator)
    await generator.aclose()
    assert server.is_free("k")


async def test_a_short_wait_on_a_frozen_server_is_short(server, async_locks):
    started = time.monotonic()
    with server.frozen(), pytest.raises(redis.ConnectionError):
        async with async_locks.lock("k", wait=0.2):
            pass
    assert time.monotonic() - started < 4.5


async def test_a_command_that_times_out_is_an_error_that_cancels_nothing(server, async_client):
    async with Locks(async_client, timeout=1) as locks, locks.lock("k") as hold:
        # Each time with a timer that was set for an earlier command.
        for _ in range(2):
            await hold.call("GET", "n")
            with server.frozen(), pytest.raises(redis.ConnectionError, match="in time"):
                async with asyncio.timeout(PATIENCE):
                    await hold.call("GET", "n")
            assert asyncio.current_task().cancelling() == 0


async def test_each_command_has_a_whole_timeout(server, async_client):
    async with Locks(async_client, timeout=5) as locks, locks.lock("k") as hold:
        await asyncio.sleep(3)
        # It ends after the timeout of the acquisition, and before its own.
        server.admin.client_pause(2500, all=False)
        assert await hold.call("INCR", "n") == 1


async def test_a_reply_that_came_while_the_loop_was_blocked_is_no_timeout(server, async_locks):
    async with async_locks.lock("k") as hold:
        server.admin.client_pause(PATIENCE * 1000, all=False)
        call = asyncio.create_task(hold.call("INCR", "n"))
        await soon(lambda: any(it["flags"] == "b" and it["cmd"] == "lock.call" for it in server.admin.client_list()))
        server.admin.client_unpause()
        time.sleep(2)  # noqa: ASYNC251
        assert await call == 1


def test_the_end_of_a_loop_leaves_nothing_and_the_next_loop_works(server):
    locks = Locks(redis.asyncio.Redis(host=HOST, port=server.port, client_name="looped"))

    @locks.lock("k")
    async def stay():
        await asyncio.sleep(PATIENCE)

    async def main():
        tasks = [asyncio.create_task(stay()) for _ in range(6)]
        await soon(lambda: server.waiters("k") == len(tasks) - 1)

    for _ in range(2):
        started = time.monotonic()
        asyncio.run(main())
        assert time.monotonic() - started < PATIENCE
        eventually(lambda: server.is_free("k"))
        eventually(lambda: all(client["name"] != "looped" for client in server.admin.client_list()))


@pytest.mark.parametrize(("is_connected", "count"), [(False, 3000), (True, 20_000)])
async def test_a_burst_of_tries_is_not_taken_for_a_slow_server(async_locks, is_connected, count):
    async def try_once(key):
        async with async_locks.lock(key, wait=0):
            return True

    async def keep_the_loop_busy():
        time.sleep(2.1)  # noqa: ASYNC251
        return True

    if is_connected:
        await try_once("k")
    # Starting so many tasks can itself take longer than the timeout.
    assert all(await asyncio.gather(*(try_once(f"k{number}") for number in range(count)), keep_the_loop_busy()))


async def test_a_burst_of_tries_ends_on_a_frozen_server(server, async_client):
    async def try_once(key):
        async with locks.lock(key, wait=0):
            pass

    async with Locks(async_client, timeout=0.5) as locks:
        with server.frozen():
            errors = await asyncio.gather(*(try_once(f"k{number}") for number in range(1200)), return_exceptions=True)
    assert all(isinstance(error, redis.ConnectionError) for error in errors)
