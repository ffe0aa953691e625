"""The one sync entry: an event loop on a thread of its own, which callers block on."""

from __future__ import annotations

import asyncio
import queue
import threading
import weakref
from collections.abc import Coroutine
from typing import Any, TypeVar

from quarterdeck.kernel.threads import Returned

T = TypeVar("T")


class BlockingLoop:
    """Safe to call from any other thread, including one whose own event loop is running."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = threading.Lock()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        loop = self._start()
        outcome: queue.SimpleQueue[Returned] = queue.SimpleQueue()
        tasks: list[asyncio.Task[None]] = []

        async def main() -> None:
            try:
                outcome.put(Returned(await work, None))
            except BaseException as error:
                outcome.put(Returned(None, error))

        loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(main())))
        try:
            returned = outcome.get()
        except KeyboardInterrupt:
            # Let the run record where it stands, so that it can be resumed at once.
            loop.call_soon_threadsafe(lambda: loop.call_soon(tasks[0].cancel))
            outcome.get()
            raise
        result: T = returned.unwrap()
        return result

    def is_current(self) -> bool:
        try:
            return asyncio.get_running_loop() is self._loop
        except RuntimeError:
            return False

    def _start(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                ready: queue.SimpleQueue[tuple[asyncio.AbstractEventLoop, asyncio.Event]]
                ready = queue.SimpleQueue()

                async def idle() -> None:
                    stop = asyncio.Event()
                    ready.put((asyncio.get_running_loop(), stop))
                    await stop.wait()

                threading.Thread(
                    target=asyncio.run, args=(idle(),), name="quarterdeck", daemon=True
                ).start()
                self._loop, stop = ready.get()
                weakref.finalize(self, self._loop.call_soon_threadsafe, stop.set).atexit = False
            return self._loop
