"""Calling users' functions: sync ones on threads, so that they never block the event loop.

The standard executor will not do: a function that hangs would hold one of its few threads for
good, and keep the process from exiting.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import inspect
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from quarterdeck.tools.context import Arguments, Context
from quarterdeck.tools.tool import Bound

_IDLE_SECONDS = 5.0
_TURNS, _TURN_SECONDS = 64, 0.5


Timed = tuple[Any, Exception | None, bool]
"""What a function returned, or else what it raised, and whether its time ran out first."""


class Returned(NamedTuple):
    value: Any
    error: BaseException | None

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


async def timed(seconds: float, fn: Callable[..., Awaitable[Any]], *args: object) -> Timed:
    clock = asyncio.timeout(seconds)
    try:
        async with clock:
            value = await fn(*args)
    except Exception as error:
        return None, error, clock.expired()
    return value, None, clock.expired()


class Threads:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._pid = 0

    def call(
        self, fn: Bound, context: Context, args: Arguments, seconds: float
    ) -> Awaitable[Timed]:
        """Call a tool's body or policy. Its time starts once it has a thread."""
        return (timed if fn.is_async else self._timed)(seconds, fn, context, args)

    async def run(self, fn: Callable[..., Any], *args: object) -> Any:
        """Call a sync function, with no time limit."""
        async with self.turn():
            return await self._result(fn, *args)

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Keep a crowd of runs from starting a thread each.

        A turn is short, so threads that hang or are slow hold nobody else up for long.
        """
        loop = self._enter_loop()
        turns, held = self._turns, True

        def give_back() -> None:
            nonlocal held
            if held:
                held = False
                turns.release()

        await turns.acquire()
        timer = loop.call_later(_TURN_SECONDS, give_back)
        try:
            yield
        finally:
            timer.cancel()
            give_back()

    def start(
        self, fn: Callable[..., Any], *args: object, then: Callable[[], object] | None = None
    ) -> asyncio.Future[Returned]:
        """Call `fn` on a thread. `then` runs there afterwards, even if the loop has closed."""
        loop = self._enter_loop()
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

    async def _timed(self, seconds: float, fn: Callable[..., Any], *args: object) -> Timed:
        async with self.turn():
            return await timed(seconds, self._result, fn, *args)

    async def _result(self, fn: Callable[..., Any], *args: object) -> Any:
        value = (await self.start(fn, *args)).unwrap()
        return await value if inspect.isawaitable(value) else value

    def _enter_loop(self) -> asyncio.AbstractEventLoop:
        if self._pid != os.getpid():  # a forked child has none of its parent's threads
            self._pid, self._idle = os.getpid(), threading.Semaphore(0)
            self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop, self._turns = loop, asyncio.Semaphore(_TURNS)
        return loop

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
