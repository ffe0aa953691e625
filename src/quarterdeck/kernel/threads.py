"""Threads for users' sync functions, so that they never block the event loop.

The standard executor will not do: a function that hangs would hold one of its few threads for
good, and keep the process from exiting.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

_IDLE_SECONDS = 5.0


class Returned(NamedTuple):
    value: Any
    error: BaseException | None

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


class Threads:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def start(
        self, fn: Callable[..., Any], *args: object, then: Callable[[], object] | None = None
    ) -> asyncio.Future[Returned]:
        """Call `fn` on a thread. `then` runs there afterwards, even if the loop has closed."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Returned] = loop.create_future()
        context = contextvars.copy_context()

        def job() -> None:
            try:
                returned = Returned(context.run(fn, *args), None)
            except BaseException as error:
                returned = Returned(None, error)
            if then is not None:
                then()
            self._idle.release()
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(_settle, future, returned)

        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="quarterdeck-tool", daemon=True).start()
        self._jobs.put(job)
        return future

    def _serve(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=_IDLE_SECONDS)()
            except Empty:
                if self._idle.acquire(blocking=False):
                    return


def _settle(future: asyncio.Future[Returned], returned: Returned) -> None:
    if not future.done():
        future.set_result(returned)
