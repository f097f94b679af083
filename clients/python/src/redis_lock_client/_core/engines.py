"""An engine for each process, and on asyncio for each loop, made when it is first needed."""

import asyncio
from typing import Any

from .engine import CLOSED, Engine
from .process import current_process
from .source import Source
from .tasks import Tasks
from .terms import Settings
from .threads import Threads


class Engines:
    def __init__(self, client: Any, settings: Settings, *, is_asyncio: bool) -> None:
        self.source = Source(client, is_asyncio=is_asyncio)
        self.settings = settings
        self.owner = Tasks.owner if is_asyncio else Threads.owner
        self._is_asyncio = is_asyncio
        # There is no mutex, since a fork could leave it locked. A child keeps its parent's engines: collecting one
        # would take its sockets out of a selector that the two processes share.
        self._engines: dict[tuple[object, asyncio.AbstractEventLoop | None], Engine] = {}
        self._is_closed = False

    def current(self) -> Engine:
        place = current_process(), asyncio.get_running_loop() if self._is_asyncio else None
        engine = self._engines.get(place)
        if engine is None:
            runtime = (Tasks if self._is_asyncio else Threads)(self.source, self.settings.timeout)
            engine = self._engines.setdefault(place, Engine(self.source, self.settings, runtime))
            for process, loop in list(self._engines):
                if loop and loop.is_closed():
                    self._engines.pop((process, loop), None)
        if self._is_closed:
            raise RuntimeError(CLOSED)
        return engine

    async def close(self) -> None:
        self._is_closed = True
        for (process, loop), engine in list(self._engines.items()):
            if process != current_process():
                continue
            if engine.runtime.is_current():
                await engine.close()
            elif loop and not loop.is_closed():
                loop.call_soon_threadsafe(engine.runtime.spawn, engine.close)
