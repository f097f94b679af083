"""Background work and timers, on any runtime."""

import heapq
import math
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from weakref import WeakSet

from .runtime import Event, Runtime, log, now

Action = Callable[[], None]

_CALLBACK_WORKERS = 3
_IDLE_SECONDS = 2.0
_RETRY_SECONDS = 0.01


class Scheduler:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.mutex = threading.RLock()
        self.is_stopped = False
        self.workers: WeakSet[Worker] = WeakSet()
        # Those that have work, but for which no thread could start.
        self.stalled: set[Worker] = set()
        self.timer = Worker(self, self._run_due)
        # Most actions share their time with many others, so only the times are in a heap.
        self._times: list[float] = []
        self._actions_at: dict[float, dict[Action, None]] = {}
        self._time_of: dict[Action, float] = {}
        self._wakes_at = math.inf
        self.callbacks: deque[Callable[[], object]] = deque()
        self._callback_workers = [
            Worker(self, partial(self._run_callback, number), is_ours=False) for number in range(_CALLBACK_WORKERS)
        ]
        self._idle_numbers = set(range(_CALLBACK_WORKERS))

    def call_at(self, at: float, action: Action) -> None:
        """Under the mutex, as the action will be. It replaces the action's earlier time."""
        self.cancel(action)
        if at not in self._actions_at:
            if len(self._times) > 2 * len(self._time_of) + 100:
                in_use = {time: actions for time, actions in self._actions_at.items() if actions}
                self._actions_at, self._times = in_use, sorted(in_use)
            heapq.heappush(self._times, at)
            self._actions_at[at] = {}
        self._time_of[action] = at
        self._actions_at[at][action] = None
        if at < self._wakes_at:
            self.timer.wake()

    def cancel(self, action: Action) -> None:
        """Under the mutex."""
        if actions := self._actions_at.get(self._time_of.pop(action, math.inf)):
            actions.pop(action, None)

    def call_back(self, callback: Callable[[], object]) -> None:
        """Under the mutex. Runs the user's code where it can neither delay nor break a renewal."""
        self.callbacks.append(callback)
        self._wake_callback_worker()

    def warn(self, message: str) -> None:
        """Under the mutex. A log handler is the user's code too."""
        self.call_back(partial(log.warning, "%s", message))

    async def wait(self, event: Event, until: float) -> bool:
        """Meanwhile it does the work of stalled workers, as at a thread limit or while Python 3.12 exits."""
        if self.stalled:
            for worker in list(self.stalled):
                await worker.retry()
            until = min(until, now() + _RETRY_SECONDS)
        return await event.wait(until)

    async def pause(self) -> None:
        await self.wait(self.runtime.event(), now() + _RETRY_SECONDS)

    async def stop(self, until: float) -> None:
        self.is_stopped = True
        for worker in list(self.workers):
            worker.wake()
        await self.runtime.stop(until)

    def _wake_callback_worker(self) -> None:
        if self.callbacks and self._idle_numbers:
            self._callback_workers[min(self._idle_numbers)].wake()

    async def _run_callback(self, number: int) -> float | None:
        with self.mutex:
            self._idle_numbers.add(number)
            if not self.callbacks:
                return None
            callback = self.callbacks.popleft()
            self._idle_numbers.discard(number)
            self._wake_callback_worker()
        callback()
        return 0

    async def _run_due(self) -> float | None:
        # One turn at the mutex for all of them, since each turn can be behind every other thread's.
        with self.mutex:
            self._wakes_at, until = -math.inf, now()
            while self._times:
                actions = self._actions_at.get(at := self._times[0])
                if not actions:
                    self._actions_at.pop(heapq.heappop(self._times), None)
                elif at > until:
                    self._wakes_at = at
                    return at
                for action in list(actions or ()):
                    # An earlier one may have cancelled or moved it.
                    if actions and action in actions:
                        del actions[action]
                        self._time_of.pop(action, None)
                        action()
            self._wakes_at = math.inf
            return None


class Worker:
    """Runs a step whenever it is woken, in a thread or task that ends when idle.

    The step returns when to run it again, or None to wait until it is woken.
    """

    def __init__(self, scheduler: Scheduler, step: Callable[[], Awaitable[float | None]], *, is_ours: bool = True):
        """A step that is not ours runs the user's code, and so is never run in another's thread."""
        self._scheduler = scheduler
        self._step = step
        self._is_ours = is_ours
        self._event = scheduler.runtime.event()
        self._runner: object = None  # Stands for whoever runs the steps.
        scheduler.workers.add(self)

    def wake(self) -> None:
        self._event.set()
        if self._runner is None:
            self._start()

    def is_stalled(self) -> bool:
        return self in self._scheduler.stalled

    async def retry(self) -> None:
        """Starts a stalled worker, or else runs one step here."""
        self._start()
        runner = object()
        try:
            with self._scheduler.mutex:
                if self._runner or not self._is_ours or not self.is_stalled():
                    return
                self._runner = runner
            await self._event.wait(0)
            again_at = await self._step()
            with self._scheduler.mutex:
                self._runner = None
                if again_at is None and not self._event.is_set():
                    self._scheduler.stalled.discard(self)
        finally:
            if self._runner is runner:
                self._runner = None

    def _start(self) -> None:
        scheduler, runner = self._scheduler, object()
        with scheduler.mutex:
            if self._runner or scheduler.is_stopped:
                return
            # In this order, a signal leaves it stalled, and a thread that did start ends at once.
            scheduler.stalled.add(self)
            try:
                scheduler.runtime.spawn(partial(self._run, runner))
            except RuntimeError:
                return
            self._runner = runner
            scheduler.stalled.discard(self)

    async def _run(self, runner: object) -> None:
        scheduler = self._scheduler
        with scheduler.mutex:
            if self._runner is not runner:
                return
            scheduler.stalled.discard(self)
        await self._event.wait(0)
        while not scheduler.is_stopped:
            try:
                again_at = await self._step()
            except Exception:
                log.exception("Error in the background")
                again_at = now() + _RETRY_SECONDS
            if scheduler.is_stopped:
                return
            was_woken = await scheduler.wait(self._event, now() + _IDLE_SECONDS if again_at is None else again_at)
            if not was_woken and again_at is None and not scheduler.stalled:
                self._runner = None
                if self._event.is_set():
                    self._start()
                return
