"""Runs the Python in the README, docs/recipes.md and docs/migrating.md."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from servers import HOST, PATIENCE, ROOT, eventually

from redis_lock_client import LockLost, Locks, LockTimeout, RedisPyLock

PAGES = "".join((ROOT / page).read_text() for page in ["README.md", "docs/recipes.md", "docs/migrating.md"])
SNIPPETS = re.findall(r"```python\n(.*?)```", PAGES, re.DOTALL)
# A word that picks a snippet, and the locks that its work must run under.
WAITING = {
    "sell(": ["stock:42"],
    "transfer(": ["account:a", "account:b"],
    "export_report(": ["exports"],
    "RedisPyLock": ["report"],
    'locks.lock("report"': ["report"],
}
OTHERS = ["create_order(", "run_job(", "lead_one_step("]


@pytest.fixture
def run(server, client, locks):
    def run(word, work):
        [source] = [snippet for snippet in SNIPPETS if word in snippet]
        jobs = ["sell", "create_order", "run_job", "lead_one_step", "transfer", "export_report", "build_report"]
        names = dict.fromkeys(jobs, work) | {
            it.__name__: it for it in [contextlib, redis, Locks, LockTimeout, RedisPyLock]
        }
        names |= {"client": client, "locks": locks, "user": 7, "source": "b", "target": "a"}
        exec(source.replace("port=6400", f"host={HOST!r}, port={server.port}"), names)  # noqa: S102
        if names["locks"] is not locks:
            names["locks"].close()

    return run


def test_every_snippet_is_tested_here():
    assert len(SNIPPETS) == len(WAITING) + len(OTHERS)


@pytest.mark.parametrize(("word", "keys"), WAITING.items())
def test_it_waits_its_turn_and_works_under_its_locks(server, run, word, keys):
    held = []
    server.take(keys[0])
    with ThreadPoolExecutor() as pool:
        done = pool.submit(run, word, lambda *_: held.append(server.admin.exists(*keys)))
        eventually(lambda: server.waiters(keys[0]) == 1)
        assert held == []
        server.free(keys[0])
        done.result(PATIENCE)
    assert (held, server.admin.dbsize()) == ([len(keys)], 0)


def test_a_second_click_is_turned_away(run):
    with ThreadPoolExecutor() as pool, pytest.raises(LockTimeout):
        run("create_order(", lambda _: pool.submit(run, "create_order(", pytest.fail).result())


def test_a_job_runs_once_and_a_crash_would_not_reopen_it(server, run):
    leases = []
    for _ in range(2):
        run("run_job(", lambda: leases.append(server.admin.pttl("job")))
    [lease] = leases
    assert 30_000 < lease <= 50_000


def test_a_deposed_leader_stops(server, run):
    def step(fence):
        assert fence > 0
        server.admin.delete("leader")

    with pytest.raises(LockLost):
        run("lead_one_step(", step)


def test_three_exports_run_at_once_and_the_fourth_waits(server, run):
    in_use = []
    for token in "abc":
        assert server.admin.execute_command("LOCK.ACQUIRE", "exports", token, 600_000, "PERMITS", 1, "OF", 3)
    with ThreadPoolExecutor() as pool:
        done = pool.submit(run, "export_report(", lambda: in_use.append(server.info("exports")[b"permits_in_use"]))
        eventually(lambda: server.waiters("exports") == 1)
        server.admin.execute_command("LOCK.RELEASE", "exports", "c")
        done.result(PATIENCE)
    assert in_use == [3]
