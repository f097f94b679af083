"""What the two Python drivers share: the suite's requests and replies, in the library's words."""

import json
import logging
import sys
import threading
from functools import partial
from pathlib import Path
from typing import Any

import redis

from redis_lock_client import Deadlock, LockLost, LockTimeout

Request = dict[str, Any]

HOST = "127.0.0.1"
SERVICE = "locks"
LACKS = {"redlock": "the library has none", "discovery": "redis-py asks only the Sentinels that it was given"}

_output = threading.Lock()


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return record.getMessage()


_warnings = logging.StreamHandler()
_warnings.setFormatter(_OneLine())
logging.getLogger("redis_lock_client").addHandler(_warnings)


class PasswordFile(redis.CredentialProvider):
    def __init__(self, username: str, path: str) -> None:
        self._username = username
        self._path = Path(path)

    def get_credentials(self) -> tuple[str, str]:
        return self._username, self._path.read_text()

    async def get_credentials_async(self) -> tuple[str, str]:
        return self.get_credentials()


class WorkError(Exception):
    """The work's own error."""


class Cancelled(BaseException):
    """The suite has ended a wait."""


_ERRORS = {LockTimeout: "busy", Cancelled: "cancelled", LockLost: "lost", Deadlock: "deadlock", WorkError: "work"}


def emit(message: dict[str, Any]) -> None:
    with _output:
        sys.stdout.write(json.dumps(message) + "\n")
        sys.stdout.flush()


def reply(request: Request, **fields: Any) -> None:
    emit({"id": request["id"], **fields})


def reply_error(request: Request, error: BaseException) -> None:
    message = f"{error} ({error.__cause__})" if error.__cause__ else str(error)
    reply(request, error=_ERRORS.get(type(error), "failed"), message=message)


def credentials(request: Request) -> dict[str, Any]:
    if "password_file" in request:
        return {"credential_provider": PasswordFile(request["username"], request["password_file"])}
    return _pick(request, "username", "password")


def settings(request: Request) -> dict[str, Any]:
    return _pick(request, "replicas", "label", "prefix") | _seconds(request, "lease", "timeout")


def locks_for(locks: Any, request: Request) -> list[Any]:
    """The lock objects to enter, in order."""
    if request["op"] == "hoard":
        return [locks.lock(key, on_lost=lambda: None) for key in request["keys"]]
    options = _pick(request, "shared", "permits", "limit") | _seconds(request, "wait", "min_hold", "max_hold")
    if "fixed_ms" in request:
        options |= {"lease": request["fixed_ms"] / 1000, "renew": False}
    options["on_lost"] = partial(_tell_of_loss, request)
    return [locks.lock(request["key"], **options) if "key" in request else locks.lock_all(request["keys"], **options)]


def granted(request: Request, holds: list[Any]) -> dict[str, Any]:
    return {"fence": holds[0].fence} if "key" in request else {}


def checked(holds: list[Any]) -> dict[str, Any]:
    return {
        "valid": all(hold.is_valid() for hold in holds),
        "remaining_ms": int(min(h.remaining() for h in holds) * 1000),
    }


def called(value: object) -> dict[str, Any]:
    return {"value": value.decode() if isinstance(value, bytes) else value}


def _tell_of_loss(request: Request) -> None:
    emit({"lost": request["id"]})
    if request.get("throw_on_loss"):
        raise WorkError


def _pick(request: Request, *names: str) -> dict[str, Any]:
    return {name: request[name] for name in names if name in request}


def _seconds(request: Request, *names: str) -> dict[str, float]:
    return {name: request[f"{name}_ms"] / 1000 for name in names if f"{name}_ms" in request}
