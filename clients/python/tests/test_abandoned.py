"""No lock is renewed for ever by mistake, and none is given up while the program can still release it."""

import asyncio
import gc
import itertools
import sys
from contextlib import ExitStack, contextmanager, suppress

import pytest
from servers import eventually, wait_for_renewal

from redis_lock_client import LockLost, Locks, LockTimeout, RedisPyLock
from redis_lock_client._core import redis_py
from redis_lock_client._core.options import Settings

# A signal can come between the making of a coroutine and its start, or in a finalizer.
pytestmark = pytest.mark.filterwarnings(
    "ignore:coroutine .* was never awaited", "ignore::pytest.PytestUnraisableExceptionWarning"
)


class Signal(BaseException):
    pass


@contextmanager
def signal_at(is_due):
    """Raises once, at a place where Python runs signal handlers: as a function begins, or after a built-in one."""

    def profile(frame, event, _):
        if event in ("call", "c_return") and is_due(frame):
            sys.setprofile(None)
            raise Signal

    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("kind", ["free", "busy", "several", "nested"])
def test_a_signal_at_any_step_leaves_no_lock_renewed(server, locks, kind):
    def use(key):
        # The program keeps all that it can, so that nothing depends on garbage collection.
        kept.append(lock := locks.lock_all([key, f"{key}b"][: 1 + (kind == "several")], wait=wait, lease=2))
        with suppress(LockTimeout, LockLost), lock as hold:
            kept.append(hold)
            if kind == "nested":
                with lock as inner:
                    kept.append(inner)

    kept, wait = [], 0.001 if kind == "busy" else 0
    for step in itertools.count():
        # This also finishes any upkeep that the last signal cut short, which would shift the steps.
        use(f"unharmed{step}")
        if kind == "busy":
            server.take(f"k{step}")
        steps = itertools.count()
        try:
            with signal_at(lambda _, steps=steps, step=step: next(steps) == step):
                use(f"k{step}")
        except Signal as signal:
            kept.append(signal)
        if kind == "busy":
            server.free(f"k{step}")
        if next(steps) <= step:
            break
    assert step > 100
    eventually(lambda: server.admin.dbsize() == 0)
    with locks.lock("k0", wait=0, lease=3) as hold:
        wait_for_renewal(hold)
    kept.clear()
    gc.collect()


def test_a_block_whose_exit_never_ran_is_not_reentered(server, locks, caplog):
    lock = locks.lock("k", lease=1.5)
    with pytest.raises(Signal), signal_at(lambda frame: frame.f_code.co_qualname == "Lock.__exit__"), lock as abandoned:
        pass
    with lock as hold:
        assert hold.fence > abandoned.fence and not abandoned.is_valid()
    assert server.is_free("k")
    eventually(lambda: "can no longer release" in caplog.text)


def test_an_inner_block_whose_exit_never_ran_ends_with_the_outer(server, locks):
    with locks.lock("k"):
        with (
            pytest.raises(Signal),
            signal_at(lambda it: it.f_code.co_qualname == "Lock.__exit__"),
            locks.lock("k") as inner,
        ):
            pass
        with locks.lock("k") as hold:
            assert server.admin.execute_command("LOCK.HELD", "k", hold.token) == 2
    assert server.is_free("k") and not inner.is_valid()


def test_collecting_a_generator_at_any_step_leaves_the_outer_block_its_hold(server, locks):
    def suspended():
        with locks.lock("k"):
            yield

    def collect(frame):
        if next(steps) == step:
            generator.close()

    with locks.lock("k") as outer:
        for step in itertools.count():  # noqa: B007
            next(generator := suspended())
            steps = itertools.count()
            with signal_at(lambda frame: frame.f_code.co_name in ("depth", "is_running") and collect(frame)):
                locks.lock("k")(int)()
            assert outer.is_valid() and not server.is_free("k")
            if generator.gi_frame:
                break
        generator.close()
    assert step > 1 and server.is_free("k")


def test_collecting_a_generator_under_the_mutex_costs_no_other_hold(server, client):
    def suspended():
        # Too many for the caller to release by itself.
        with locks.lock_all(map(str, range(20))):
            yield

    with Locks(client, timeout=5) as locks, locks.lock("k", lease=4.5) as hold:
        next(generator := suspended())
        with signal_at(lambda frame: frame.f_code.co_qualname == "Lease.remaining" and generator.close()):
            hold.remaining()
        wait_for_renewal(hold)
    eventually(lambda: server.admin.dbsize() == 0)


async def test_an_async_block_whose_exit_never_ran_expires(server, async_locks):
    lock = async_locks.lock("k", lease=1.5)
    with pytest.raises(Signal), signal_at(lambda frame: frame.f_code.co_qualname == "Lock.__aexit__"):
        async with lock as hold:
            pass
    await asyncio.to_thread(eventually, lambda: server.is_free("k"))
    assert not hold.is_valid()


def test_a_block_that_is_entered_by_hand_is_renewed(server, locks):
    lock = locks.lock("k", lease=4.5)
    with ExitStack() as stack:
        hold = stack.enter_context(locks.lock("other", lease=4.5))
        lock.__enter__()
        stack.push(lock.__exit__)
        gc.collect()
        wait_for_renewal(hold)
        assert not server.is_free("k")
    assert server.admin.dbsize() == 0


def test_a_dropped_redis_py_lock_expires(server, client, monkeypatch):
    monkeypatch.setattr(redis_py, "_SETTINGS", Settings.of(1.5, 2, 0, None, ""))
    assert client.lock("k", lock_class=RedisPyLock).acquire()
    gc.collect()
    eventually(lambda: server.is_free("k"))
