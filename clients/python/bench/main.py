"""Sets both faces beside raw BLOCK and redis-py's own Lock, and prints the ratios beside their targets."""

import argparse
import sys
import time
from dataclasses import dataclass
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
    pairs: int
    delays: tuple[float, ...]


FULL = Plan(rounds=3, seconds=2, pairs=3000, delays=(SHIPPED_DELAY, 1, 0.3, 0.03))
QUICK = Plan(rounds=1, seconds=0.2, pairs=100, delays=(SHIPPED_DELAY,))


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
        return f"{middle:.3g} ({min(self.values):.3g}–{max(self.values):.3g})" + ("" if is_met else ", **missed**")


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
        Figure("Grants/s: library / raw BLOCK", ratios("rate", "raw"), "≥", 0.8),
        Figure("The library's connections", [runs["library"].connections for runs in rounds], "≤", 20),
        Figure("Grants/s: library / redis-py's Lock as it ships", ratios("rate", SHIPPED_DELAY), "≥", 0.9),
        Figure("the same, at its best retry delay", ratios("rate", best), "≥", 0.9),
        Figure("Longest wait: library / redis-py's Lock as it ships", ratios("longest_wait", SHIPPED_DELAY), "≤", 0.2),
        Figure("the same, at its best retry delay", ratios("longest_wait", best), "≤", 0.2),
    ]


def uncontended(server: servers.Server, face: ModuleType, plan: Plan) -> list[Figure]:
    commands, ratios = [], []
    for _ in range(plan.rounds):
        server.admin.config_resetstat()
        rate = face.pairs_per_second(server.port, "library", plan.pairs)
        calls = sum(stats["calls"] for name, stats in server.admin.info("commandstats").items() if "_lock." in name)
        # One more pair has warmed it up.
        commands.append(calls / (plan.pairs + 1))
        ratios.append(rate / face.pairs_per_second(server.port, SHIPPED_DELAY, plan.pairs))
    return [
        Figure("Uncontended: commands per lock + release", commands, "≤", 2),
        Figure("Uncontended pairs/s: library / redis-py's Lock", ratios, "≥", 0.8),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    plan = QUICK if parser.parse_args().quick else FULL
    with servers.server() as server:
        version = server.admin.info("server")["redis_version"]
        columns = [contended(server, face, plan) + uncontended(server, face, plan) for face in FACES.values()]
    print(f"Python {sys.version.split()[0]}, redis-py {redis.__version__}, Redis {version}.")
    print(f"{WORKERS} workers on {len(KEYS)} locks, with {WORK_SECONDS * 1000:g} ms of work in each hold.\n")
    print(f"| | Target | {' | '.join(FACES)} |\n|---|---:|---:|---:|")
    for row in zip(*columns, strict=True):
        print(f"| {row[0].name} | {row[0].sign} {row[0].target:g} | {' | '.join(map(str, row))} |")


if __name__ == "__main__":
    main()
