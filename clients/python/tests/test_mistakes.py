"""Each mistake is refused before anything is sent, with a message that names it."""

import functools
import io
import math
from contextlib import asynccontextmanager, closing, contextmanager

import pytest

import redis_lock_client.asyncio
from redis_lock_client import Locks, RedisPyLock


def plain():
    pass


async def coroutine():
    pass


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize(
    "options",
    [
        *({name: bad} for name in ("lease", "min_hold", "max_hold") for bad in (0, -1, math.nan, math.inf, "1", True)),
        *({"wait": bad} for bad in (-1, math.nan, "1", False)),
        *({"limit": bad} for bad in (0, 1.5, True)),
        *({"permits": bad} for bad in (3, (0, 1), (3, 2), (1, 2, 3))),
        {"permits": (1, 2), "shared": True},
        {"on_lost": coroutine},
        {"blocking_timeout": 1},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_bad_option(locks, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        locks.lock("k", **options)


@pytest.mark.parametrize(
    "settings", [{"lease": 0}, {"timeout": 0}, {"replicas": -1}, {"label": "x" * 65}, {"prefix": None}], ids=str
)
def test_a_bad_setting(client, settings):
    with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
        Locks(client, **settings)


@pytest.mark.parametrize(("names", "words"), [("ab", "list of names"), ([], "at least one"), ([None], "str or bytes")])
def test_bad_names(locks, names, words):
    with pytest.raises((TypeError, ValueError), match=words):
        locks.lock_all(names)


async def test_a_wrong_client(client, async_client):
    for make, wrong, words in [
        (Locks, async_client, "an asyncio client"),
        (Locks, client.pipeline(), "pipeline"),
        (Locks, "redis://:hunter2@host", "not a str$"),
        (redis_lock_client.asyncio.Locks, client, "a blocking client"),
        (redis_lock_client.asyncio.Locks, async_client.pipeline(), "pipeline"),
        (lambda it: it.lock("k", lock_class=RedisPyLock), async_client, "an asyncio client"),
        (lambda it: it.lock("k", lock_class=RedisPyLock), client.pipeline(), "pipeline"),
    ]:
        with pytest.raises(TypeError, match=words):
            make(wrong)


async def test_a_function_that_would_run_without_the_lock(locks, async_locks):
    for face, wrong in (locks, coroutine), (async_locks, plain):
        for function in wrong, generator, async_generator:
            with pytest.raises(TypeError, match=function.__name__):
                face.lock("k")(function)


def wrapped(function, finish=lambda result: result):
    return functools.wraps(function)(lambda: finish(function()))


@pytest.mark.parametrize(
    "function",
    [
        *map(wrapped, [coroutine, generator, async_generator]),
        contextmanager(generator),
        wrapped(generator, closing),
        asynccontextmanager(async_generator),
        lambda: coroutine(),
    ],
)
def test_a_function_that_would_run_without_the_lock_behind_another_decorator(server, locks, function):
    with pytest.raises(TypeError, match="after the release"):
        locks.lock("k")(function)()
    assert server.is_free("k")


async def test_a_coroutine_that_would_leave_its_work_for_later(async_locks):
    async def forgets_to_await():
        return coroutine()

    @functools.wraps(async_generator)
    async def hides_a_generator():
        return async_generator()

    for function in forgets_to_await, hides_a_generator:
        with pytest.raises(TypeError, match="after the release"):
            await async_locks.lock("k")(function)()


def test_work_that_ends_under_the_lock_may_involve_a_generator(locks):
    assert locks.lock("k")(wrapped(generator, list))() == [None]
    assert locks.lock("k")(wrapped(generator, lambda rows: io.StringIO(str(*rows))))().read() == "None"
    assert list(locks.lock("k")(lambda: (row for row in [1, 2]))()) == [1, 2]
