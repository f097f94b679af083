"""Real servers on free ports, for the tests and the benchmark."""

import functools
import os
import signal
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

HOST = "127.0.0.1"
ROOT = Path(__file__).parents[3]
# Under the default lease, so that nothing comes true only because a forgotten hold has expired.
PATIENCE = 25


@dataclass
class Server:
    port: int
    process: subprocess.Popen[bytes]
    admin: redis.Redis

    def info(self, key: str | bytes) -> dict:
        return self.admin.execute_command("LOCK.INFO", key)

    def is_free(self, key: str | bytes) -> bool:
        return self.info(key)[b"mode"] == b"free"

    def waiters(self, key: str) -> int:
        return self.info(key)[b"waiters"]

    def take(self, key: str) -> None:
        """As a rival."""
        assert self.admin.execute_command("LOCK.ACQUIRE", key, "rival", 600_000)

    def free(self, key: str) -> None:
        assert self.admin.execute_command("LOCK.RELEASE", key, "rival") == 0

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


def eventually(condition: Callable[[], object]) -> None:
    # Some tests freeze time.monotonic.
    deadline = time.clock_gettime(time.CLOCK_MONOTONIC) + PATIENCE
    while not condition():
        assert time.clock_gettime(time.CLOCK_MONOTONIC) < deadline, "it never came true"
        time.sleep(0.005)


def wait_for_renewal(hold: Any) -> None:
    seen = [hold.remaining()]
    eventually(lambda: seen.append(hold.remaining()) or not 0 < seen[-1] <= seen[-2])
    assert hold.is_valid()


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


@functools.cache
def _output(*command: str) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@contextmanager
def _started(config: str, *flags: str) -> Iterator[Server]:
    port = free_port()
    with tempfile.TemporaryDirectory() as directory, open(f"{directory}/log", "w+") as log:
        binary, path = _output("scripts/server"), Path(directory, "redis.conf")
        path.write_text(f'bind {HOST}\nport {port}\ndir "{directory}"\n{config}\n')
        admin = redis.Redis(HOST, port, protocol=3, retry=Retry(NoBackoff(), 0), socket_timeout=PATIENCE)

        def answers() -> bool:
            assert process.poll() is None, Path(log.name).read_text()
            try:
                return bool(admin.ping())
            except redis.ConnectionError:
                return False

        with subprocess.Popen([binary, path, *flags], stdout=log, stderr=log) as process, admin:
            try:
                eventually(answers)
                yield Server(port, process, admin)
            finally:
                process.kill()


@contextmanager
def server(config: str = "") -> Iterator[Server]:
    module = os.environ.get("LOCK_MODULE") or _output("make", "--silent", "--no-print-directory", "module-path")
    with _started(f'save ""\nloadmodule "{module}"\n{config}') as started:
        yield started


@contextmanager
def sentinel(primary: Server) -> Iterator[Server]:
    """It knows the primary as `locks`."""
    with _started(f"sentinel monitor locks {HOST} {primary.port} 1", "--sentinel") as started:
        yield started


@contextmanager
def cluster() -> Iterator[list[Server]]:
    """`{b}` is on the first node, and `{a}` on the second."""
    with ExitStack() as stack:
        buses = free_port(), free_port()
        nodes = [stack.enter_context(server(f"cluster-enabled yes\ncluster-port {bus}")) for bus in buses]
        nodes[0].admin.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 8191)
        nodes[1].admin.execute_command("CLUSTER", "ADDSLOTSRANGE", 8192, 16383)
        nodes[0].admin.execute_command("CLUSTER", "MEET", HOST, nodes[1].port, buses[1])
        eventually(lambda: all(b"cluster_state:ok" in it.admin.execute_command("CLUSTER", "INFO") for it in nodes))
        yield nodes


@contextmanager
def proxy(server: Server, relay: Callable[[bytes, Callable[[], bytes]], bytes]) -> Iterator[redis.Redis]:
    """A client whose requests go to `relay`. That returns the reply, and can get the server's from its second argument."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            def forward() -> bytes:
                upstream.sendall(request)
                return upstream.recv(65536)

            with socket.create_connection((HOST, server.port)) as upstream, suppress(ConnectionError):
                while request := self.request.recv(65536):
                    self.request.sendall(relay(request, forward))

    with socketserver.ThreadingTCPServer((HOST, 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.01], daemon=True).start()
        try:
            with redis.Redis(*listener.server_address) as client:
                yield client
        finally:
            listener.shutdown()
