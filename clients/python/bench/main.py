"""Sets both faces beside raw BLOCK and redis-py's own Lock, and prints the ratios beside their targets."""

import argparse
import sys
import time
from dataclasses import dataclass
from functools import partial
from statistics import median
from types import ModuleType

import on_asyncio
import on_threads
import redis
import servers
from tally import KEYS, WORK_SECONDS, WORKERS, Tally

FACES = {"Threads": on_threads, "asyncio": on_asyncio}
SHIPPED_DELAY = 0.1


@dataclass(frozen=True)
class Plan:
    rounds: int
    seconds: float
    free_rounds: int
    """Many short ones, since a machine's speed drifts by more than the contenders differ."""
    pairs_of_one: int
    pairs_of_many: int
    delays: tuple[float, ...]


FULL = Plan(
    rounds=5, seconds=1.5, free_rounds=21, pairs_of_one=1000, pairs_of_many=4000, delays=(SHIPPED_DELAY, 1, 0.3, 0.03)
)
QUICK = Plan(rounds=1, seconds=0.2, free_rounds=1, pairs_of_one=200, pairs_of_many=200, delays=(SHIPPED_DELAY,))


@dataclass(frozen=True)
class Run:
    rate: float
    longest_wait: float
    connections: int


@dataclass(frozen=True)
class Figure:
    """It has one value per round."""

    name: str
    values: list[float]
    sign: str
    target: float

    def __str__(self) -> str:
        middle = median(self.values)
        is_met = middle >= self.target if self.sign == "≥" else middle <= self.target
        spread = f"{min(self.values):.3g}–{max(self.values):.3g}"
        return f"{middle:.3g} ({spread}) | {self.sign} {self.target:g}" + ("" if is_met else ", **missed**")


def contend(server: servers.Server, face: ModuleType, name: str | float, seconds: float) -> Run:
    runs = []

    def observe(tally: Tally) -> None:
        try:
            time.sleep(seconds / 4)
            tally.open()
            time.sleep(seconds)
            runs.append((tally, len(server.admin.client_list()) - 1))
        finally:
            tally.close()

    face.contend(server.port, name, observe)
    [(tally, connections)] = runs
    run = Run(tally.rate(), tally.longest_wait(), connections)
    print(f"{face.__name__} {name}: {run.rate:.0f} grants/s, longest wait {run.longest_wait:.3f} s", file=sys.stderr)
    return run


def contended(server: servers.Server, face: ModuleType, plan: Plan) -> list[Figure]:
    names = "raw", "library", *plan.delays
    rounds = [{name: contend(server, face, name, plan.seconds) for name in names} for _ in range(plan.rounds)]
    best = max(plan.delays, key=lambda delay: median(runs[delay].rate for runs in rounds))
    print(f"{face.__name__}: the best retry delay is {best} s", file=sys.stderr)

    def ratios(field: str, other: str | float) -> list[float]:
        # One that granted nothing in a quick run's window is infinitely slower.
        return [getattr(runs["library"], field) / (getattr(runs[other], field) or 1e-9) for runs in rounds]

    return [
        Figure("Grants/s: library / raw BLOCK", ratios("rate", "raw"), "≥", face.TARGETS["raw"]),
        Figure(
            "The library's connections",
            [runs["library"].connections for runs in rounds],
            "≤",
            face.TARGETS["connections"],
        ),
        Figure("Grants/s: library / redis-py's Lock as it ships", ratios("rate", SHIPPED_DELAY), "≥", 0.9),
        Figure("the same, at its best retry delay", ratios("rate", best), "≥", 0.9),
        Figure("Longest wait: library / redis-py's Lock as it ships", ratios("longest_wait", SHIPPED_DELAY), "≤", 0.2),
        Figure("the same, at its best retry delay", ratios("longest_wait", best), "≤", 0.2),
    ]


def uncontended(server: servers.Server, face: ModuleType, plan: Plan) -> list[Figure]:
    def ratios(callers: int) -> list[float]:
        pairs = plan.pairs_of_one if callers == 1 else plan.pairs_of_many
        rate = partial(face.pairs_per_second, server.port, pairs=pairs, callers=callers)
        return [rate("library") / rate(SHIPPED_DELAY) for _ in range(plan.free_rounds)]

    server.admin.config_resetstat()
    face.pairs_per_second(server.port, "library", plan.pairs_of_one, 1)
    # A grant that waits for the restart guard's file starts a poll, however many locks are taken.
    counts = server.admin.info("commandstats").items()
    calls = sum(stats["calls"] for name, stats in counts if "_lock." in name and not name.endswith(".poll"))
    return [
        # One more pair has warmed it up.
        Figure("Commands for a free lock and its release", [calls / (plan.pairs_of_one + 1)], "≤", 2),
        Figure("A free lock from one caller: library / redis-py's Lock", ratios(1), "≥", face.TARGETS["one"]),
        Figure(f"Free locks from {WORKERS} callers, the same", ratios(WORKERS), "≥", face.TARGETS["many"]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    parser.add_argument("--face", choices=FACES, help="only this one")
    arguments = parser.parse_args()
    plan, faces = QUICK if arguments.quick else FULL, [arguments.face] if arguments.face else list(FACES)
    with servers.server() as server:
        version = server.admin.info("server")["redis_version"]
        columns = [contended(server, FACES[it], plan) + uncontended(server, FACES[it], plan) for it in faces]
    print(f"Python {sys.version.split()[0]}, redis-py {redis.__version__}, Redis {version}.")
    print(f"{WORKERS} workers on {len(KEYS)} locks, with {WORK_SECONDS * 1000:g} ms of work in each hold.\n")
    print(f"| | {' | Target | '.join(faces)} | Target |\n|---|{'---:|---|' * len(faces)}")
    for row in zip(*columns, strict=True):
        print(f"| {row[0].name} | {' | '.join(map(str, row))} |")


if __name__ == "__main__":
    main()
