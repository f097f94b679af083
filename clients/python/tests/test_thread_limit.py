"""A thread that cannot start costs at most its own hold."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from servers import PATIENCE, eventually, wait_for_renewal

from redis_lock_client import LockLost, Locks


@contextmanager
def no_new_threads():
    previous = threading.stack_size(1 << 46)
    try:
        with pytest.raises(RuntimeError):
            threading.Thread(target=int).start()
        yield
    finally:
        threading.stack_size(previous)


def test_a_hold_is_renewed_meanwhile_and_its_loss_is_told_afterwards(server, locks):
    is_told = threading.Event()
    with pytest.raises(LockLost), locks.lock("k", lease=4.5, on_lost=is_told.set) as hold:
        with no_new_threads():
            # It takes a new connection, and later a thread for the callback.
            server.admin.client_kill_filter(_type="normal", skipme=True)
            wait_for_renewal(hold)
            server.admin.delete("k")
            eventually(lambda: not hold.is_valid())
        assert is_told.wait(PATIENCE)


def test_work_begins_only_once_it_can_be_renewed(server, client):
    def work():
        may_begin.wait()
        with locks.lock("k", lease=9) as hold:
            has_begun.set()
            wait_for_renewal(hold)

    may_begin, has_begun = threading.Event(), threading.Event()
    with Locks(client, timeout=PATIENCE) as locks, ThreadPoolExecutor(1) as pool:
        done = pool.submit(work)
        with no_new_threads():
            may_begin.set()
            eventually(lambda: not server.is_free("k"))
            time.sleep(0.8)
            assert not has_begun.is_set()
        done.result()


def test_a_limit_that_lasts_is_an_error_that_leaves_the_lock_free(server, locks):
    with no_new_threads(), pytest.raises(RuntimeError, match="thread"), locks.lock("k"):
        pass
    with locks.lock("k", wait=5, lease=3) as hold:
        wait_for_renewal(hold)


def test_a_waiter_is_served_with_no_thread_to_poll(server, locks):
    def free():
        eventually(lambda: server.waiters("k") == 1)
        server.free("k")

    server.take("k")
    with locks.lock("other"), ThreadPoolExecutor(1) as pool:
        freed = pool.submit(free)
        with no_new_threads(), locks.lock("k") as hold:
            assert hold.is_valid()
        freed.result()


def test_many_losses_at_once_need_few_threads(server, locks):
    told, may_return = [], threading.Event()

    def on_lost():
        told.append(threading.current_thread())
        may_return.wait(PATIENCE)

    blocks = [locks.lock(f"k{number}", lease=3, on_lost=on_lost) for number in range(100)]
    holds = [block.__enter__() for block in blocks]
    server.admin.flushall()
    eventually(lambda: len(told) > 1 and not any(hold.is_valid() for hold in holds))
    may_return.set()
    eventually(lambda: len(told) == len(blocks))
    assert len(set(told)) <= 3
