"""Advancing a team's runs when they can go on, and passing their events to those who follow them.

The store is the queue. The scheduler only drains it.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from quarterdeck.core.errors import (
    CorruptJournal,
    NotFound,
    QuarterdeckError,
    RunBusy,
    StoreError,
    describe,
    traceback_of,
)
from quarterdeck.core.events import Event
from quarterdeck.core.text import printable
from quarterdeck.kernel.homes import OwnRuns
from quarterdeck.kernel.roster import Team
from quarterdeck.runtime import Runtime
from quarterdeck.serve.refusals import QueueFull

_BUFFERED = 256  # events
_STALLED = 10.0  # seconds

HandOver = Callable[[str], Awaitable[object]]

_log = logging.getLogger("quarterdeck")
_SWEEP_EVERY = 0.5  # seconds, as are the next two
_HAND_OVER_AGAIN = 30.0
_LONGEST_SETBACK = 300.0
_CHECKED_A_SWEEP = 200  # runs that were handed over
_PUT_BACK = "A worker took this run up and could not advance it. The worker's log says why."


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
        self.is_behind = True
        self._stall = None


class Feed:
    def __init__(self) -> None:
        self.closed = False
        self._followers: dict[str, set[Follower]] = {}

    @contextmanager
    def following(self, run_id: str) -> Iterator[Follower]:
        follower = Follower()
        followers = self._followers.setdefault(run_id, set())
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


class _Setback(NamedTuple):
    """A run is stuck if the trouble is its own, and not the store's or the workers'."""

    why: str
    wait: float
    until: float
    is_stuck: bool


class _Handed(NamedTuple):
    at: float
    times_taken: int  # by then


class Scheduler:
    """Runs up to `max_running` runs here, or gives their ids to `hand_over` to run elsewhere.

    A stuck run holds no place in the queue, and is tried again only behind all the others. A
    gateway has no code to resume, so it gives its own way to `go_on` with a run.
    """

    def __init__(
        self,
        team: Team,
        runtime: Runtime,
        max_running: int,
        max_queued: int,
        hand_over: HandOver | None,
        go_on: Callable[[str], Awaitable[object]] | None = None,
    ) -> None:
        self._go_on = go_on or self._resume
        self.team = team
        self.runtime = runtime
        self.feed = Feed()
        self.max_running = max_running
        self.max_queued = max_queued
        self.hand_over = hand_over
        self._waiting: dict[str, None] = {}  # in order of arrival
        self._active: dict[str, asyncio.Task[None]] = {}
        self._retries: dict[str, None] = {}  # stuck runs that are due another try
        self._retrying: set[str] = set()  # those of them that are active
        self._handed: dict[str, _Handed] = {}  # given away, and not yet taken up
        self._setbacks: dict[str, _Setback] = {}
        self._own_runs = OwnRuns(runtime.store)
        self._arriving = 0
        self._sweeper: asyncio.Task[None] | None = None

    @property
    def is_started(self) -> bool:
        return self._sweeper is not None

    async def start(self) -> None:
        """Find a bad team, store or model now, then take up whatever was left unfinished."""
        if self.hand_over is None:
            await self.runtime.prepare(self.team)
        left = await self.runtime.due(self.team)  # unlike a sweep, it waits for no dead lease
        self.feed.closed = False
        self._sweeper = asyncio.create_task(self._sweep_forever())
        for run_id in left:
            self.wake(run_id)

    async def stop(self, grace: float) -> None:
        """Give calls in flight `grace` seconds to finish, and leave their runs queued."""
        sweeper = self._sweeper
        self._sweeper = None
        if sweeper is None:
            return
        sweeper.cancel()
        self.feed.close()
        self.runtime.hand_back()
        await asyncio.wait([sweeper, *self._active.values()], timeout=grace)
        if left := [task for task in self._active.values() if task.cancel()]:
            await asyncio.wait(left)
        self._waiting.clear()
        self._retries.clear()

    @contextlib.contextmanager
    def admitting(self) -> Iterator[None]:
        """Hold a place in the queue while a run is stored, or raise `QueueFull`."""
        if self._is_full():
            raise QueueFull(
                f"The queue is at its limit of {self.max_queued} runs. Nothing was stored; "
                "send this again shortly."
            )
        self._arriving += 1
        try:
            yield
        finally:
            self._arriving -= 1

    def wake(self, run_id: str) -> None:
        """Look at a run now, and not at the next sweep. This is never wrong, only wasteful."""
        self._waiting[run_id] = None
        self.feed.nudge(run_id)
        self._fill()

    def runs_here(self, run_id: str) -> bool:
        return self.hand_over is None and run_id in self._active

    def setback(self, run_id: str) -> str | None:
        """Why this server could not advance a run that it will try again."""
        setback = self._setbacks.get(run_id)
        return setback.why if setback else None

    def _is_full(self) -> bool:
        delayed = sum(not setback.is_stuck for setback in self._setbacks.values())
        queued = len(self._waiting) + len(self._handed) + delayed + self._arriving
        free = 0 if self.hand_over else self.max_running - len(self._active)
        return queued >= self.max_queued + free

    def _is_stuck(self, run_id: str) -> bool:
        return run_id in self._setbacks and self._setbacks[run_id].is_stuck

    def _fill(self) -> None:
        while self.is_started and len(self._active) < self.max_running:
            # One that is woken while it runs waits here, and is looked at again afterwards.
            run_id = next((each for each in self._waiting if each not in self._active), None)
            if run_id is None:
                if not self._retries or len(self._retrying) > self.max_running // 20:
                    return
                self._retrying.add(run_id := next(iter(self._retries)))
            self._waiting.pop(run_id, None)
            self._retries.pop(run_id, None)
            self._active[run_id] = asyncio.create_task(self._advance(run_id))

    async def _resume(self, run_id: str) -> None:
        await self.runtime.resume(self.team, run_id, on_event=self.feed.publish, retry=False)

    async def _advance(self, run_id: str) -> None:
        try:
            if self.hand_over is None:
                await self._go_on(run_id)
            elif self._is_stuck(run_id):
                await self.hand_over(run_id)
                return self._set_back(run_id, _PUT_BACK, is_stuck=True)
            else:
                times_taken = await self.runtime.store.times_taken(run_id)
                self._handed[run_id] = _Handed(time.monotonic(), times_taken)
                await self.hand_over(run_id)
            self._setbacks.pop(run_id, None)
        except (RunBusy, NotFound):
            self._setbacks.pop(run_id, None)  # it is another's, or was pruned
        except (Exception, SystemExit) as error:
            is_outage = isinstance(error, StoreError) and not isinstance(error, CorruptJournal)
            self._set_back(run_id, describe(error), is_stuck=not (is_outage or self.hand_over))
            why = describe(error) if isinstance(error, QuarterdeckError) else traceback_of(error)
            _log.error(
                "Run '%s' could not go on, and is tried again in %.0f s. %s",
                run_id,
                self._setbacks[run_id].wait,
                printable(why),
            )
        finally:
            del self._active[run_id]
            self._retrying.discard(run_id)
            self.feed.nudge(run_id)
            self._fill()

    def _set_back(self, run_id: str, why: str, *, is_stuck: bool) -> None:
        last = self._setbacks.get(run_id)
        wait = min(last.wait * 2, _LONGEST_SETBACK) if last else 1.0
        self._setbacks[run_id] = _Setback(why, wait, time.monotonic() + wait, is_stuck)
        self._handed.pop(run_id, None)

    async def _sweep_forever(self) -> None:
        while True:
            try:
                await self._sweep()
            except Exception as error:
                _log.error("Could not look for runs that can go on. %s", describe(error))
                await asyncio.sleep(5 * _SWEEP_EVERY)
            await asyncio.sleep(_SWEEP_EVERY)

    async def _sweep(self) -> None:
        """Find what others made due: a decision, an expiry, a submission, or a dead holder."""
        limit = self.max_queued + self.max_running + len(self._setbacks)
        began = time.monotonic()
        due = dict.fromkeys(await self._own_runs.due(self.team, limit))
        self._setbacks = {
            run_id: setback
            for run_id, setback in self._setbacks.items()
            if run_id in due or run_id in self._active or setback.until > began
        }
        self._handed = {
            run_id: handed
            for run_id, handed in self._handed.items()
            if handed.at > began or (run_id in due and began - handed.at < _HAND_OVER_AGAIN)
        }
        for run_id in due:
            setback = self._setbacks.get(run_id)
            is_early = setback is not None and setback.until > began
            if not (is_early or run_id in self._active or run_id in self._handed):
                (self._retries if self._is_stuck(run_id) else self._waiting)[run_id] = None
        self._fill()
        if self._is_full():
            await self._find_put_back()

    async def _find_put_back(self) -> None:
        """A run that is still due, though a worker has touched it since, is not just waiting."""
        for run_id, handed in list(islice(self._handed.items(), _CHECKED_A_SWEEP)):
            with contextlib.suppress(NotFound):
                times_taken = await self.runtime.store.times_taken(run_id)
                row = await self.runtime.store.run(run_id)
                if self._handed.get(run_id) is not handed:
                    continue
                self._handed[run_id] = self._handed.pop(run_id)  # to the back of the line
                is_due = row.wake_at is not None and row.wake_at <= time.time()
                if is_due and row.holder is None and times_taken != handed.times_taken:
                    self._set_back(run_id, _PUT_BACK, is_stuck=True)
