"""An event loop on which a timeout costs no time, and a run goes the same way every time."""

from __future__ import annotations

import asyncio
import contextvars
import selectors
import time
from collections.abc import Callable
from typing import Any

from quarterdeck.kernel.threads import Returned, Threads

_PAST = 1e-5  # a timer fires only once the clock is beyond it


class Clock(selectors.DefaultSelector):
    """Stands still while code runs, and follows real time while the loop waits.

    The next `free` seconds of waiting pass at once.
    """

    now = 0.0
    free = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout == 0:
            return super().select(0)
        if timeout is not None and self.free > 0:
            skipped = min(timeout, self.free)
            self.free -= skipped
            self.now += skipped + _PAST
            return super().select(0)
        began = time.monotonic()
        try:
            return super().select(timeout)
        finally:
            self.now += time.monotonic() - began + _PAST

    async def jump(self, seconds: float) -> None:
        """Move on by `seconds`, and give each timeout that has passed time to cancel the caller."""
        self.now += seconds
        for _ in range(30):
            await asyncio.sleep(0)


class Loop(asyncio.SelectorEventLoop):
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        super().__init__(clock)

    def time(self) -> float:
        return self._clock.now


class NoThreads(Threads):
    """Calls sync functions one at a time, since threads would finish in any order."""

    def start(
        self, fn: Callable[..., Any], *args: object, then: Callable[[], object] | None = None
    ) -> asyncio.Future[Returned]:
        future: asyncio.Future[Returned] = asyncio.get_running_loop().create_future()
        try:
            future.set_result(Returned(as_if_on_a_thread(fn, *args), None))
        except Exception as error:
            future.set_result(Returned(None, error))
        if then is not None:
            then()
        return future


def as_if_on_a_thread(fn: Callable[..., Any], *args: object) -> Any:
    """Call `fn` with the loop hidden, so that it may run one of its own."""
    loop = asyncio.get_running_loop()
    asyncio._set_running_loop(None)
    try:
        return contextvars.copy_context().run(fn, *args)
    finally:
        asyncio._set_running_loop(loop)
