"""What the user asks for, checked."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import TypedDict

from .runtime import Command

Seconds = float | timedelta
Name = str | bytes


class Options(TypedDict, total=False):
    """The keyword arguments of `lock` and `lock_all`. Times are seconds, or a `timedelta`."""

    wait: Seconds | None
    """How long to wait before `LockTimeout`. 0 tries once, and None, the default, has no limit."""
    lease: Seconds | None
    """How long the lock outlives a holder that has died. The default is that of the `Locks`."""
    renew: bool
    """With False the lease is not renewed, and the hold ends with it."""
    shared: bool
    """Take it as a reader, beside other readers."""
    limit: int | None
    """Take one of this many equal places. All callers must name the same number."""
    permits: tuple[int, int] | None
    """`(w, n)` takes w of n units. Callers may differ in both."""
    min_hold: Seconds | None
    """The lock stays closed for this long after the grant, even if it is released sooner."""
    max_hold: Seconds | None
    """The hold ends this long after the grant, however it is renewed."""
    reentrant: bool
    """With False the hold belongs to the `with` block alone, and not to the thread or task that entered it."""
    on_lost: Callable[[], object] | None
    """Called once if the hold is lost while the block runs."""


@dataclass(frozen=True, slots=True)
class Settings:
    lease: float
    timeout: float
    replicas: int
    label: bytes
    prefix: Name

    @classmethod
    def of(cls, lease: Seconds, timeout: Seconds, replicas: int, label: str | None, prefix: Name) -> "Settings":
        if label is not None and not (isinstance(label, str) and len(label.encode()) <= 64):
            raise ValueError(f"label must be a string of at most 64 bytes, not {label!r}")
        if not isinstance(prefix, str | bytes):
            raise TypeError(f"prefix must be a str or bytes, not {prefix!r}")
        return cls(
            duration("lease", lease),
            duration("timeout", timeout),
            _count("replicas", replicas, least=0),
            f"{label}:".encode() if label else b"",
            prefix,
        )


class Terms:
    """The options of one lock, with the defaults filled in."""

    def __init__(self, settings: Settings, options: Options) -> None:
        if unknown := options.keys() - Options.__optional_keys__:
            known = ", ".join(Options.__annotations__)
            raise TypeError(f"A lock has no option {min(unknown)!r}. It has: {known}")
        wait, lease = options.get("wait"), options.get("lease")
        min_hold, max_hold = options.get("min_hold"), options.get("max_hold")
        self.wait = math.inf if wait is None else _seconds("wait", wait)
        if not self.wait >= 0:
            raise ValueError(f"wait must not be negative, but is {wait!r}: use None to wait without limit")
        self.min_hold = 0.0 if min_hold is None else duration("min_hold", min_hold)
        self.max_hold = None if max_hold is None else duration("max_hold", max_hold)
        self.lease = min(settings.lease if lease is None else duration("lease", lease), self.max_hold or math.inf)
        self.is_renewed = options.get("renew", True)
        self.is_reentrant = options.get("reentrant", True)
        self.mode = _mode(options.get("shared", False), options.get("limit"), options.get("permits"))
        self.replicas: Command = (b"REPLICAS", settings.replicas) if settings.replicas else ()
        # Those of an outermost ACQUIRE. As bytes, which redis-py packs faster.
        self.arguments: Command = b"%d" % millis(self.lease), b"DEPTH", b"1", *self.mode, *self.replicas
        if self.max_hold:
            self.arguments += b"MAXHOLD", millis(self.max_hold)
        self.on_lost = options.get("on_lost")
        if self.on_lost is not None and (not callable(self.on_lost) or inspect.iscoroutinefunction(self.on_lost)):
            raise TypeError(f"on_lost must be a plain function, not {self.on_lost!r}")


def millis(seconds: float) -> int:
    """Rounds up, but not for the error of a float."""
    return max(1, math.ceil(seconds * 1000 - 1e-6))


def duration(name: str, value: Seconds) -> float:
    seconds = _seconds(name, value)
    if not 0 < seconds < math.inf:
        raise ValueError(f"{name} must be a positive and finite number of seconds, not {value!r}")
    return seconds


def _seconds(name: str, value: Seconds) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number of seconds or a timedelta, not {value!r}")
    return float(value)


def _count(name: str, value: int, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return value


def _mode(shared: bool, limit: int | None, permits: tuple[int, int] | None) -> Command:
    if permits is not None:
        if shared or limit is not None:
            raise ValueError("permits cannot be combined with shared or limit")
        if not isinstance(permits, tuple | list) or len(permits) != 2:
            raise TypeError(f"permits must be a pair, such as (1, 8) for one of eight, not {permits!r}")
        weight = _count("The first number of permits", permits[0])
        return b"PERMITS", weight, b"OF", _count("The second number of permits", permits[1], least=weight)
    if limit is not None:
        return b"SHARED", b"LIMIT", _count("limit", limit)
    return (b"SHARED",) if shared else ()
