"""Passing the events of this process's runs to those who follow them."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from quarterdeck.core.events import Event

_BUFFERED = 256  # events
_STALLED = 10.0  # seconds


class Follower:
    """A slow one loses its oldest events, and reads the stored ones back from the journal."""

    def __init__(self) -> None:
        self.events: deque[Event] = deque(maxlen=_BUFFERED)
        self.news = asyncio.Event()
        self.is_behind = True  # the store may have events that were not published
        self._stall: asyncio.TimerHandle | None = None

    def add(self, event: Event) -> None:
        self.events.append(event)
        self.news.set()
        if self._stall is None:
            self._stall = asyncio.get_running_loop().call_later(_STALLED, self._let_go)

    async def wait(self, seconds: float) -> None:
        if self._stall is not None and not self.events:
            self._stall.cancel()
            self._stall = None
        timer = asyncio.get_running_loop().call_later(seconds, self.news.set)
        try:
            await self.news.wait()
        finally:
            timer.cancel()
        self.news.clear()

    def _let_go(self) -> None:
        """A reader that has stalled must not keep a run's events in memory."""
        self.events.clear()
        self.is_behind, self._stall = True, None


class Feed:
    def __init__(self) -> None:
        self.closed = False
        self._followers: dict[str, set[Follower]] = {}

    @contextmanager
    def following(self, run_id: str) -> Iterator[Follower]:
        follower, followers = Follower(), self._followers.setdefault(run_id, set())
        followers.add(follower)
        try:
            yield follower
        finally:
            follower.events.clear()
            followers.remove(follower)
            if not followers:
                del self._followers[run_id]

    def publish(self, event: Event) -> None:
        for follower in self._followers.get(event.run_id, ()):
            follower.add(event)

    def nudge(self, run_id: str) -> None:
        """Have a run's followers look at the store now."""
        for follower in self._followers.get(run_id, ()):
            follower.is_behind = True
            follower.news.set()

    def close(self) -> None:
        self.closed = True
        for run_id in self._followers:
            self.nudge(run_id)
