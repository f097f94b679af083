"""Runs the Python in docs/clients.md, which uses redis-py without the library."""

import contextlib
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import redis.asyncio
from servers import HOST, PATIENCE, ROOT, eventually

[SNIPPET] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/clients.md").read_text(), re.DOTALL)


def run(client, work, source=SNIPPET):
    names = {module.__name__: module for module in [contextlib, redis, time, uuid]}
    exec(source, names | {"client": client, "work": work})  # noqa: S102


@pytest.mark.parametrize("protocol", [2, 3])
def test_it_keeps_its_turn_between_rounds_and_works_under_its_fence(server, protocol):
    seen = []

    def work(fence):
        seen.append((fence, server.info("report")[b"holders"][0][b"fence"], server.waiters("report")))

    def rounds():
        return server.admin.info("commandstats")["cmdstat_lock.acquire"]["calls"]

    server.take("report")
    with redis.Redis(HOST, server.port, protocol=protocol) as client, ThreadPoolExecutor() as pool:
        done = pool.submit(run, client, work)
        eventually(lambda: server.waiters("report") == 1)
        server.admin.execute_command("LOCK.ACQUIRE", "report", "later", 600_000, "KEEPPLACE", 60_000)
        before = rounds()
        eventually(lambda: rounds() > before)
        server.free("report")
        done.result(PATIENCE)
    [(fence, held, behind)] = seen
    assert (fence, behind) == (held, 1)
    assert server.info("report")[b"holders"] == []
    server.admin.execute_command("LOCK.CANCEL", "report", "later")


def test_it_gives_up_without_leaving_a_place(server, client):
    server.take("report")
    with pytest.raises(TimeoutError):
        run(client, pytest.fail, SNIPPET.replace("wait=10", "wait=1"))
    assert server.waiters("report") == 0


def test_work_that_fails_frees_the_lock(server, client):
    with pytest.raises(ZeroDivisionError):
        run(client, lambda fence: fence / 0)
    assert server.is_free("report")


def test_a_lost_lock_is_an_error(server, client):
    with pytest.raises(redis.ResponseError, match="NOTHELD"):
        run(client, lambda _: server.admin.delete("report"))


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_pipeline_or_an_async_client_never_gets_in(server, client):
    for wrong in [client.pipeline(), redis.asyncio.Redis(host=HOST, port=server.port)]:
        with pytest.raises(TypeError, match="blocking client"):
            run(wrong, pytest.fail)
