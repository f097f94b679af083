"""What the conformance suite cannot ask of the blocking face."""

import asyncio
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta

import pytest
import redis
import servers
from servers import PATIENCE, eventually, proxy, wait_for_renewal

from redis_lock_client import LockLost, Locks, LockTimeout


def test_threads_that_share_a_decorator_take_turns(locks):
    total = 0

    @locks.lock("k")
    def add(amount):
        """Its own words."""
        nonlocal total
        before = total
        time.sleep(0.0005)
        total = before + amount
        return amount

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(add, range(200))) == list(range(200))
    assert (total, add.__doc__) == (sum(range(200)), "Its own words.")


def test_a_hundred_waiters_leave_the_holder_and_the_client_their_connections(server, client, locks):
    @locks.lock("k")
    def wait():
        pass

    with ThreadPoolExecutor(120) as pool, locks.lock("k"):
        waits = [pool.submit(wait) for _ in range(120)]
        eventually(lambda: server.waiters("k") == 120)
        assert client.ping()
    assert [wait.exception() for wait in waits] == [None] * 120


def test_a_short_wait_on_a_frozen_server_is_short(server, locks):
    started = time.monotonic()
    with server.frozen(), pytest.raises(redis.ConnectionError), locks.lock("k", wait=0.2):
        pass
    # Under the client's own socket timeout, before any of its retries.
    assert time.monotonic() - started < 4.5
    eventually(lambda: server.is_free("k"))


@pytest.fixture
def prompt_server():
    """With no guard file to write, it answers each call at once, and not through a mailbox."""
    with servers.server("lock.restart-guard no") as server:
        yield server


def test_half_a_reply_is_no_grant_and_does_not_stretch_the_wait(server):
    def tear(request, forward):
        return forward()[:2] if b"LOCK.ACQUIRE\r\n$1\r\nk" in request else forward()

    with proxy(server, tear) as client, Locks(client, timeout=3) as locks:
        # With a connection open, the caller reads the reply itself.
        locks.lock("other")(int)()
        started = time.monotonic()
        with pytest.raises(redis.ConnectionError, match="in time"), locks.lock("k", wait=0):
            pass
        assert time.monotonic() - started < 4.5
    eventually(lambda: server.is_free("k"))


def test_a_maximum_hold_counts_from_the_copy_whose_reply_was_lost(prompt_server):
    def lose_first_reply(request, forward):
        if b"LOCK.ACQUIRE" not in request or not prompt_server.is_free("k"):
            return forward()
        forward()
        return b""

    with proxy(prompt_server, lose_first_reply) as client, Locks(client) as locks, locks.lock("k", max_hold=20) as hold:
        ms_left = prompt_server.admin.pttl("k")
        assert hold.remaining() < ms_left / 1000 < 19


def test_the_maximum_of_one_of_several_locks_counts_from_its_first_copy(prompt_server):
    def lose_first_reply(request, forward):
        reply = forward()
        if reply.startswith(b"+LATER"):
            prompt_server.free("y")
        if b"LOCK.ACQUIRE\r\n$1\r\nz" in request and b"BLOCK" in request and not is_lost.is_set():
            is_lost.set()
            return b""
        return reply

    is_lost = threading.Event()
    prompt_server.take("y")
    with (
        proxy(prompt_server, lose_first_reply) as client,
        Locks(client) as locks,
        locks.lock_all(["x", "y", "z"], max_hold=20) as hold,
    ):
        ms_left = prompt_server.admin.pttl("z")
        assert hold["z"].remaining() < ms_left / 1000 < 19


def test_a_copy_that_arrives_after_its_cancel_is_cancelled_again(prompt_server):
    def delay(request, forward):
        if b"LOCK.ACQUIRE" in request:
            assert is_cancelled.wait(PATIENCE)
        reply = forward()
        if b"LOCK.CANCEL" in request:
            is_cancelled.set()
        if b"LOCK.ACQUIRE" in request:
            has_arrived.set()
        return reply

    is_cancelled, has_arrived = threading.Event(), threading.Event()
    with proxy(prompt_server, delay) as client, Locks(client) as locks:
        with pytest.raises(redis.ConnectionError), locks.lock("k", wait=0):
            pass
        assert has_arrived.wait(PATIENCE)
        eventually(lambda: prompt_server.is_free("k"))


def test_a_box_that_is_gone_once_costs_no_connection(prompt_server):
    def lose_box(request, forward):
        if b"LOCK.POLL" not in request or connections:
            return forward()
        connections.update(it["id"] for it in prompt_server.admin.client_list() if it["cmd"].startswith("lock."))
        prompt_server.free("k")
        return b"-NOMAILBOX no such box\r\n"

    connections = set()
    prompt_server.take("k")
    with proxy(prompt_server, lose_box) as client, Locks(client) as locks, locks.lock("k", lease=3) as hold:
        wait_for_renewal(hold)
        assert connections <= {it["id"] for it in prompt_server.admin.client_list()}


def test_a_busy_lock_is_a_timeout_error(server, locks):
    server.take("k")
    with pytest.raises(TimeoutError, match=r"'k' is busy after 0\.01 s"), locks.lock("k", wait=timedelta(seconds=0.01)):
        pass


def test_readers_that_share_a_lock_each_leave_their_own_hold(server, locks):
    lock, is_inside, may_leave = locks.lock("k", shared=True), threading.Event(), threading.Event()

    def read():
        with lock as hold:
            is_inside.set()
            assert may_leave.wait(PATIENCE)
            return hold.is_valid()

    with ThreadPoolExecutor() as pool:
        with lock as hold:
            other = pool.submit(read)
            assert is_inside.wait(PATIENCE)
        may_leave.set()
        assert other.result() and not hold.is_valid()
    assert server.is_free("k")


def test_a_block_may_end_in_another_thread(server, locks):
    lock = locks.lock("k", reentrant=False)
    lock.__enter__()
    with pytest.raises(LockTimeout), locks.lock("k", wait=0):
        pass
    with ThreadPoolExecutor() as pool:
        pool.submit(lock.__exit__, None, None, None).result()
    assert server.is_free("k")


def test_generators_that_share_a_lock_each_leave_their_own_hold(server, locks):
    lock = locks.lock("k", reentrant=False)

    def work():
        with lock as hold:
            yield hold

    first, second = work(), work()
    next(first)
    server.admin.delete("k")
    hold = next(second)
    with pytest.raises(LockLost):
        next(first, None)
    assert hold.is_valid() and not server.is_free("k")
    next(second, None)
    assert server.is_free("k")


def test_closing_a_generator_waits_for_its_release(server, locks):
    def work():
        with locks.lock_all(map(str, range(20))):
            yield

    next(generator := work())
    server.admin.client_pause(500, all=False)
    generator.close()
    assert server.admin.dbsize() == 0


def test_exit_stacks_that_share_a_lock_leave_the_lost_hold_first(server, locks):
    lock = locks.lock("k", reentrant=False, lease=1, renew=False)
    with ExitStack() as first, ExitStack() as second:
        lost = first.enter_context(lock)
        hold = second.enter_context(lock)
        assert not lost.is_valid()
        with pytest.raises(LockLost):
            first.close()
        assert server.admin.execute_command("LOCK.HELD", "k", hold.token) == 1


def test_the_server_has_the_depth_whatever_the_order_in_which_blocks_end(server, locks):
    blocks = [locks.lock("k") for _ in range(4)]
    [token] = {block.__enter__().token for block in blocks}
    for depth, index in zip([3, 2, 1, 0], [1, 3, 0, 2], strict=True):
        blocks[index].__exit__(None, None, None)
        assert server.admin.execute_command("LOCK.HELD", "k", token) == depth


def test_a_new_thread_does_not_inherit_the_hold_of_one_that_has_ended(locks):
    holders, entered = {}, []

    def an_ident_is_reused():
        with ThreadPoolExecutor(1) as pool:
            ident = pool.submit(threading.get_ident).result()
            was_seen = ident in holders
            key = holders.setdefault(ident, f"k{len(holders)}")
            entered.append(locks.lock(key, wait=0))
            error = pool.submit(entered[-1].__enter__).exception()
        assert type(error) is (LockTimeout if was_seen else type(None))
        return was_seen

    eventually(an_ident_is_reused)
    for lock in entered[:-1]:
        lock.__exit__(None, None, None)


async def test_tasks_on_one_thread_do_not_enter_each_others_holds(locks):
    async def enter():
        with locks.lock("k", wait=0):
            pass

    with locks.lock("k"), pytest.raises(LockTimeout):
        await asyncio.create_task(enter())


def test_an_interrupt_at_any_moment_of_a_wait_leaves_nothing(server, locks):
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    keys = [f"k{number}" for number in range(60)]
    try:
        for number, key in enumerate(keys):
            server.take(key)
            timer = threading.Timer(number * 5e-5, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1))
            with pytest.raises(KeyboardInterrupt):
                timer.start()
                with locks.lock(key):
                    pass
            server.free(key)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    eventually(lambda: all(map(server.is_free, keys)))
    with locks.lock_all(keys, wait=0):
        pass


def test_an_alarms_timeout_error_ends_a_wait_for_a_reply(prompt_server):
    def ring(_, frame):
        if not has_rung.is_set():
            has_rung.set()
            places.append(frame.f_code.co_name)
            raise TimeoutError("the alarm")

    def relay(request, forward):
        if b"LOCK.ACQUIRE\r\n$1\r\nk" not in request:
            return forward()
        # A signal that comes just before the system call does not interrupt it.
        while not has_rung.wait(0.05):
            signal.pthread_kill(main, signal.SIGUSR1)
        return forward()

    main, has_rung, places = threading.get_ident(), threading.Event(), []
    previous = signal.signal(signal.SIGUSR1, ring)
    try:
        with proxy(prompt_server, relay) as client, Locks(client, timeout=PATIENCE) as locks:
            # Until the caller has found the connection idle, and has read the reply itself.
            while "_read_from_socket" not in places:
                locks.lock("other")(int)()
                has_rung.clear()
                with pytest.raises(TimeoutError, match="the alarm"), locks.lock("k", wait=1):
                    pass
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_a_loss_is_a_note_on_the_works_own_error(server, locks):
    with pytest.raises(ZeroDivisionError) as caught, locks.lock("k"):
        server.admin.delete("k")
        raise ZeroDivisionError
    assert "'k' was lost" in caught.value.__notes__[0]


def test_an_overwritten_key_is_a_loss(server, locks):
    is_told = threading.Event()
    with pytest.raises(LockLost, match="WRONGTYPE"), locks.lock("k"):
        server.admin.set("k", "data")
    with pytest.raises(LockLost, match="lost: WRONGTYPE"), locks.lock("renewed", lease=3, on_lost=is_told.set):
        server.admin.set("renewed", "data")
        assert is_told.wait(PATIENCE)


@pytest.mark.parametrize("error", [ZeroDivisionError, SystemExit])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_slow_or_failing_callback_does_not_stop_other_renewals(server, locks, error):
    is_told, may_return = threading.Event(), threading.Event()

    def on_lost():
        is_told.set()
        may_return.wait(PATIENCE)
        raise error

    with locks.lock("kept", lease=4.5) as kept:
        for _ in range(2):
            is_told.clear()
            with pytest.raises(LockLost), locks.lock("k", lease=3, on_lost=on_lost):
                server.admin.delete("k")
                assert is_told.wait(PATIENCE)
            wait_for_renewal(kept)
            may_return.set()


def test_each_of_several_locks_has_its_own_fence(server, locks):
    with locks.lock_all(iter(["b", b"a", "a"])) as hold:
        for key in "ab":
            [holder] = server.info(key)[b"holders"]
            assert (hold[key].fence, hold[key].token) == (holder[b"fence"], holder[b"token"].decode())
        with pytest.raises(TypeError, match=r"hold\[name\]"):
            hold.call("INCR", "n")
        with pytest.raises(KeyError):
            hold["c"]


def test_several_locks_may_include_one_that_is_held(server, locks):
    with locks.lock("b") as outer:
        with locks.lock_all(["a", "b", "c"], wait=0) as inner:
            assert inner["b"].fence == outer.fence
        assert server.is_free("a") and outer.is_valid() and not server.is_free("b")


def test_a_block_does_not_begin_if_a_held_lock_was_lost_during_the_wait_for_another(server, locks):
    def interfere():
        eventually(lambda: server.waiters("b") == 1)
        server.admin.delete("a")
        assert is_lost.wait(PATIENCE)
        server.free("b")

    is_lost, has_begun = threading.Event(), False
    server.take("b")
    with ThreadPoolExecutor() as pool, pytest.raises(LockLost), locks.lock("a", lease=3, on_lost=is_lost.set):
        interference = pool.submit(interfere)
        with locks.lock_all(["a", "b"]):
            has_begun = True
    interference.result()
    assert not has_begun and server.is_free("b")


def test_a_hold_cannot_be_used_after_its_block(client, locks):
    with locks.lock("k"):
        with locks.lock("k") as inner:
            pass
        with pytest.raises(LockLost, match="released"):
            inner.call("INCR", "n")
    assert not inner.is_valid() and not client.exists("n")


def test_a_readers_guarded_call_is_refused_and_is_not_a_loss(locks):
    with locks.lock("k") as hold:
        hold.downgrade()
        with pytest.raises(RuntimeError, match="exclusive"):
            hold.call("INCR", "n")
        assert hold.is_valid()


def test_an_inner_block_cannot_let_readers_in_on_the_outer(server, locks):
    with locks.lock("k"), locks.lock("k") as inner:
        with pytest.raises(RuntimeError, match="re-entered"):
            inner.downgrade()
        assert server.info("k")[b"mode"] == b"exclusive"


def test_closing_ends_waits_and_leaves_holds_to_their_work(server, client):
    locks = Locks(client)
    with ThreadPoolExecutor(6) as pool, locks.lock("k") as hold:
        waits = [pool.submit(locks.lock("k").__enter__) for _ in range(6)]
        eventually(lambda: server.waiters("k") == 6)
        locks.close()
        assert all(isinstance(wait.exception(), RuntimeError) for wait in waits)
        assert hold.call("INCR", "n") == 1 and server.waiters("k") == 0
        with pytest.raises(RuntimeError, match="closed"), locks.lock("other"):
            pass
    assert server.is_free("k")


def test_lock_all_gives_back_a_later_lock_once_an_earlier_ones_node_has_cost_it_its_lease():
    with (
        servers.cluster() as (of_b, of_a),
        redis.RedisCluster(servers.HOST, of_a.port) as client,
        Locks(client) as locks,
        ThreadPoolExecutor() as pool,
    ):
        of_b.take("b")

        def take_both():
            with locks.lock_all(["a", "b"], lease=2) as hold:
                return hold.is_valid()

        taking = pool.submit(take_both)
        eventually(lambda: of_b.waiters("b") == 1)
        with of_a.frozen():
            of_b.free("b")
            eventually(lambda: of_b.is_free("b"))
        assert taking.result()


def test_a_minimum_hold_is_checked_before_any_lock_is_taken(server):
    held_at_checks = []

    def relay(request, forward):
        if b"MINHOLD" in request:
            held_at_checks.append(server.admin.exists("a", "b"))
        return forward()

    with proxy(server, relay) as client, Locks(client) as locks, locks.lock_all(["a", "b"], min_hold=60):
        assert held_at_checks == [0]


def test_lock_all_starts_again_however_often_it_loses_an_earlier_lock(server, locks):
    def take_both():
        with locks.lock_all(["a", "b"]) as hold:
            return hold.is_valid()

    server.admin.execute_command("LOCK.ACQUIRE", "b", "0", 600_000)
    with ThreadPoolExecutor() as pool:
        taking = pool.submit(take_both)
        for turn in range(5):
            eventually(lambda: taking.done() or server.waiters("b") == 1)
            assert not taking.done()
            server.admin.delete("a")
            following = pool.submit(server.admin.execute_command, "LOCK.ACQUIRE", "b", turn + 1, 600_000, "BLOCK", 0)
            eventually(lambda: server.waiters("b") == 2)
            server.admin.execute_command("LOCK.RELEASE", "b", turn)
            following.result()
        server.admin.execute_command("LOCK.RELEASE", "b", 5)
        assert taking.result()
