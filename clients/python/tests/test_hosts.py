"""The library in the programs that people run it in."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from signal import SIGKILL

import pytest
import redis
from servers import HOST, PATIENCE, ROOT, eventually

CALLERS = 5
PATH = [ROOT / "clients/python/src", Path(__file__).with_name("programs"), Path(redis.__file__).parents[1]]


@pytest.fixture
def start(server, tmp_path):
    @contextmanager
    def start(*arguments, python=sys.executable, lock_at_import="", **options):
        env = {
            "PYTHONPATH": os.pathsep.join(map(str, PATH)),
            "PORT": str(server.port),
            "LOCK_AT_IMPORT": lock_at_import,
        }
        command = [python, "-m", *arguments]
        with subprocess.Popen(
            command, env=os.environ | env, cwd=tmp_path, start_new_session=True, **options
        ) as process:
            try:
                yield process
            finally:
                # With its workers.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, SIGKILL)

    return start


def assert_they_took_turns(server):
    eventually(lambda: server.admin.llen("seen") == CALLERS and server.is_free("stock"))
    assert server.admin.lrange("seen", 0, -1) == [b"1"] * CALLERS


@pytest.mark.parametrize("library", ["gevent", "eventlet"])
@pytest.mark.parametrize("unpatched", [[], ["thread"]], ids=["all", "not threads"])
@pytest.mark.parametrize(("order", "lock_at_import"), [("before", ""), ("after", ""), ("after", "yes")])
def test_greenlets_take_turns(server, start, library, unpatched, order, lock_at_import):
    with start("greenlets", library, order, *unpatched, lock_at_import=lock_at_import) as process:
        assert process.wait(PATIENCE) == 0
    assert_they_took_turns(server)


@pytest.mark.parametrize("worker", ["gevent", "eventlet", "gthread"])
@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["lazy", "preloaded"])
def test_gunicorns_requests_take_turns(server, start, worker, preload):
    def buy(_):
        with closing(HTTPConnection(*listener.getsockname(), timeout=PATIENCE)) as connection:
            connection.request("GET", "/")
            return connection.getresponse().read()

    with socket.create_server((HOST, 0)) as listener:
        options = f"--no-control-socket --bind fd://{listener.fileno()} --workers 2 --threads 5 --worker-class {worker}"
        gunicorn = start(
            "gunicorn", *options.split(), *preload, "shop", lock_at_import="yes", pass_fds=[listener.fileno()]
        )
        with gunicorn, ThreadPoolExecutor(CALLERS) as pool:
            assert list(pool.map(buy, range(CALLERS))) == [b"sold"] * CALLERS
    assert_they_took_turns(server)


@pytest.mark.parametrize("pool", ["gevent", "eventlet", "prefork"])
def test_celerys_tasks_take_turns(server, start, pool):
    options = f"--app celery_shop worker --pool {pool} --concurrency {CALLERS} --without-mingle --without-gossip"
    with start("celery", *options.split(), lock_at_import="yes"):
        assert_they_took_turns(server)


@pytest.mark.parametrize("lock_at_import", ["", "yes"], ids=["unused", "used"])
def test_an_atexit_handler_waits_for_a_lock_where_no_thread_can_start(server, start, lock_at_import):
    server.take("k")
    python = ROOT / "target/python-3.12/bin/python"
    with start("at_exit", python=python, lock_at_import=lock_at_import, stderr=subprocess.PIPE) as process:
        eventually(lambda: server.waiters("k") == 1 or process.poll() is not None)
        server.free("k")
        assert process.communicate(timeout=PATIENCE)[1] == b""
    assert server.admin.get("goodbye") == b"1" and server.is_free("k")


def test_a_connection_that_was_reset_while_idle_costs_nothing(server, start):
    # Its transports do not raise a ConnectionError then.
    with start("reset", python=ROOT / "target/python-3.12/bin/python") as process:
        assert process.wait(PATIENCE) == 0
    assert server.admin.get("n") == b"2"


def test_a_name_function_leaves_annotations_unevaluated(start):
    with start("annotated", python=ROOT / "target/python-3.14/bin/python") as process:
        assert process.wait(PATIENCE) == 0
