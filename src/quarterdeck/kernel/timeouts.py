"""A run's timeouts, on one timer.

`asyncio.timeout` sets and cancels a timer each time, which costs more than a journaled tool call.
Timeouts seldom expire, so here the timer is moved only when it would ring too late.
"""

from __future__ import annotations

import asyncio
import math
from types import TracebackType
from typing import Any


class Timeouts:
    __slots__ = ("_rings_at", "_timer", "active", "loop")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.active: set[Timeout] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._rings_at = math.inf

    def ring_by(self, when: float) -> None:
        if when < self._rings_at:
            self.close()
            self._rings_at, self._timer = when, self.loop.call_at(when, self._ring)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._rings_at, self._timer = math.inf, None

    def _ring(self) -> None:
        now = max(self.loop.time(), self._rings_at)
        self.close()
        for timeout in list(self.active):
            if timeout.when > now:
                self.ring_by(timeout.when)
            else:
                self.active.remove(timeout)
                timeout.expired = True
                timeout.task.cancel()


class Timeout:
    """Cancels the block after `seconds`, and raises TimeoutError from it. None is no limit."""

    __slots__ = ("_cancelling", "_timeouts", "expired", "task", "when")
    task: asyncio.Task[Any]

    def __init__(self, timeouts: Timeouts, seconds: float | None) -> None:
        self._timeouts, self.expired = timeouts, False
        self.when = math.inf if seconds is None else timeouts.loop.time() + seconds

    def __enter__(self) -> None:
        task = asyncio.current_task(self._timeouts.loop)
        assert task is not None
        self.task, self._cancelling = task, task.cancelling()
        self._timeouts.active.add(self)
        self._timeouts.ring_by(self.when)

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._timeouts.active.discard(self)
        # If the task was also cancelled for another reason, that cancel goes on up.
        ours_alone = self.expired and self.task.uncancel() <= self._cancelling
        if ours_alone and isinstance(error, asyncio.CancelledError):
            raise TimeoutError from error
