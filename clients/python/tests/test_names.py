"""Prefixes, names that come from a function's arguments, and what errors show."""

import pickle
from functools import partial

import pytest
import redis

import redis_lock_client.asyncio
from redis_lock_client import Deadlock, LockLost, Locks, LockTimeout


def test_a_prefix_is_on_locks_and_not_on_the_keys_of_guarded_calls(server, client):
    with Locks(client, prefix="shop:") as locks:
        assert not locks.is_locked("a")
        with locks.lock_all(["a", b"b"]) as hold:
            hold["b"].call("SET", "n", 1)
            assert locks.is_locked("a") and not locks.is_locked("shop:a")
            assert sorted(server.admin.keys()) == [b"n", b"shop:a", b"shop:b"]


def test_a_name_comes_from_arguments_however_they_are_passed(server, locks):
    class Shop:
        region = "eu"

        @locks.lock(lambda self, order: f"{self.region}:{order}", wait=0)
        def ship(self, carrier, order=0, **details):
            return server.admin.keys()

    assert Shop().ship("post") == [b"eu:0"]
    assert Shop().ship("post", 1) == Shop().ship(order=1, carrier="post", fragile=True) == [b"eu:1"]
    server.take("eu:2")
    with pytest.raises(LockTimeout, match="eu:2"):
        Shop().ship("post", 2)


@pytest.mark.parametrize(
    "name",
    [
        lambda pk: f"order:{pk}",
        lambda kwargs: f"order:{kwargs['pk']}",
        lambda kind, pk=None: f"{kind}:{pk}",
        lambda pk, table="order": f"{table}:{pk}",
        partial(lambda pk, table: f"{table}:{pk}", table="order"),
    ],
)
def test_a_name_comes_from_keywords_that_the_function_collects(server, locks, name):
    @locks.lock(name)
    def view(kind, *args, **kwargs):
        return server.admin.keys()

    assert view("order", pk=7) == view(pk=7, kind="order") == [b"order:7"]


def test_a_name_functions_default_stands_beside_any_number_of_arguments(server, locks):
    @locks.lock(lambda order, table="order": f"{table}:{order}")
    def ship(order, *items):
        return server.admin.keys()

    assert ship(7) == ship(7, "hat") == [b"order:7"]


async def test_several_names_come_from_arguments(server, async_client):
    async with redis_lock_client.asyncio.Locks(async_client, prefix="account:") as locks:

        @locks.lock_all(lambda source, target: [source, target])
        async def transfer(amount, source, target):
            return sorted(server.admin.keys()), await locks.is_locked(source)

        assert await transfer(5, "b", target="a") == ([b"account:a", b"account:b"], True)


def test_a_mistake_with_such_a_name_is_named(locks):
    lock = locks.lock(lambda order: order)
    with pytest.raises(TypeError, match="only decorate"), lock:
        pass
    with pytest.raises(TypeError, match="'order'"):
        lock(lambda user: None)
    with pytest.raises(TypeError, match="'order'"):
        lock(lambda **kwargs: None)(user=7)
    with pytest.raises(TypeError, match="'order': pass it .* by name"):
        locks.lock(lambda order=None: f"order:{order}")(lambda *args, **kwargs: None)(7)
    for name in lambda *args: args[0], lambda **kwargs: kwargs.get("order"):
        with pytest.raises(TypeError, match="must name each"):
            locks.lock(name)(lambda order, *args, **kwargs: None)
    with pytest.raises(TypeError, match="str or bytes, not 7"):
        lock(lambda order: None)(7)


@pytest.mark.parametrize("kind", [Deadlock, LockLost, LockTimeout])
def test_an_error_shows_its_message(kind):
    assert repr(pickle.loads(pickle.dumps(kind("the cause")))) == f"{kind.__name__}('the cause')"


def test_an_outage_shows_its_cause(server, client):
    locks = Locks(client, timeout=0.05)
    with locks, server.frozen(), pytest.raises(redis.ConnectionError) as caught:
        locks.is_locked("k")
    assert str(caught.value) in repr(caught.value) and "time" in str(caught.value).lower()
