"""What the workers of one run have done. Only what falls inside its window counts."""

import math
from time import monotonic

WORKERS = 200
KEYS = [f"bench:{number}" for number in range(4)]
WORK_SECONDS = 0.002


class Tally:
    def __init__(self) -> None:
        self._start = self._end = math.inf
        self._waits: list[tuple[float, float]] = []
        self._held: set[str] = set()

    def open(self) -> None:
        self._start = monotonic()

    def close(self) -> None:
        self._end = monotonic()

    def is_closed(self) -> bool:
        return self._end < math.inf

    def enter(self, key: str, asked_at: float) -> None:
        assert key not in self._held, f"{key} has two holders"
        self._held.add(key)
        self._waits.append((asked_at, monotonic()))

    def leave(self, key: str) -> None:
        self._held.remove(key)

    def rate(self) -> float:
        return sum(self._start <= granted_at < self._end for _, granted_at in self._waits) / (self._end - self._start)

    def longest_wait(self) -> float:
        return max(min(granted_at, self._end) - max(asked_at, self._start) for asked_at, granted_at in self._waits)
