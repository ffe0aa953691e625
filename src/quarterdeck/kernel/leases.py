"""Taking runs, keeping their leases alive, and hearing of cancels from other processes."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import platform
import secrets
from collections.abc import Iterator
from functools import cache

from quarterdeck.core.errors import RunBusy, describe
from quarterdeck.core.results import Status
from quarterdeck.core.store import Lease, RunInfo, Store, busy, lease_lost
from quarterdeck.kernel.execution import Execution
from quarterdeck.kernel.signals import Aborted, Halted

_log = logging.getLogger("quarterdeck")


class Leases:
    def __init__(self, store: Store, seconds: float) -> None:
        self.store, self.seconds = store, seconds
        self.running: dict[str, Execution] = {}
        self._claimed: set[str] = set()
        self._held: dict[str, Lease] = {}
        self._nonce = secrets.token_hex(4)
        # A task only while it talks to the store, so that none outlasts a run.
        self._heartbeat: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._beats_on: asyncio.AbstractEventLoop | None = None

    @property
    def holder(self) -> str:
        return f"{_machine()}/{os.getpid()}/{self._nonce}"

    @contextlib.contextmanager
    def claim(self, run_id: str) -> Iterator[None]:
        """Keep this runtime's other tasks off a run."""
        if run_id in self._claimed:
            raise busy(run_id, self.seconds)
        self._claimed.add(run_id)
        try:
            yield
        finally:
            self._claimed.remove(run_id)
            self._held.pop(run_id, None)
            self.running.pop(run_id, None)

    async def acquire(self, run_id: str) -> tuple[Lease, RunInfo]:
        """Take a claimed run. A holder that is known to be gone is not waited for."""
        try:
            lease, before = await self.store.acquire(run_id, self.holder, self.seconds)
        except RunBusy:
            holder = (await self.store.run(run_id)).holder
            if holder is not None and holder != self.holder and not has_died(holder):
                raise
            lease, before = await self.store.acquire(run_id, self.holder, self.seconds, holder)
        self.keep(lease)
        return lease, before

    def keep(self, lease: Lease) -> None:
        """Renew this lease until its claim ends."""
        self._held[lease.run_id] = lease
        if self._beats_on is not (loop := asyncio.get_running_loop()):
            self._beats_on = loop
            self._rest(loop, loop.time())

    async def released(self, ex: Execution) -> None:
        """Wait for a run that is ending. Its loop may be another, or blocked, so not for long."""
        for _ in range(1000):
            if self.running.get(ex.record.run_id) is not ex:
                return
            await asyncio.sleep(0.005)

    async def let_end(self, run_id: str) -> None:
        """A run's ending can be read a moment before its claim ends, so wait that moment out."""
        if (ex := self.running.get(run_id)) and ex.is_over:
            await self.released(ex)

    def hand_back(self) -> None:
        for ex in self.running.values():
            ex.halt(Halted(Status.QUEUED, "Its process was shut down. Resume it to go on."))

    async def wind_down(self) -> None:
        """End this runtime's runs as `queued`, once their writes in flight have been stored."""
        patience = 1000  # a run's loop may be another, or blocked
        while self._claimed and patience:
            running = [ex for ex in self.running.values() if not ex.loop.is_closed()]
            if any(ex.owns_current_task() for ex in running):
                return
            for ex in running:
                ex.loop.call_soon_threadsafe(ex.wind_down)
            await asyncio.sleep(0.005)
            patience -= not any(ex.is_writing and ex.loop.is_running() for ex in running)

    async def close(self) -> None:
        beat, self._heartbeat = self._heartbeat, None
        loop, self._beats_on = self._beats_on, None
        if beat is not None and loop is asyncio.get_running_loop():
            beat.cancel()
            if isinstance(beat, asyncio.Task):
                await asyncio.wait([beat])

    def _rest(self, loop: asyncio.AbstractEventLoop, renewed: float) -> None:
        def wake() -> None:
            if self._held:
                self._heartbeat = loop.create_task(self._beat(loop, renewed))
            elif self._beats_on is loop:
                self._beats_on = None

        self._heartbeat = loop.call_later(min(0.25, self.seconds / 4), wake)

    async def _beat(self, loop: asyncio.AbstractEventLoop, renewed: float) -> None:
        try:
            if (now := loop.time()) - renewed >= self.seconds / 4:
                for lost in await self.store.renew(list(self._held.values()), self.seconds):
                    ex = self.running.get(lost.run_id)
                    if ex is not None and ex.journal.lease == lost:
                        # Not interrupted: a write in flight can still leave its evidence.
                        ex.halt(Aborted(lease_lost(lost.run_id)))
                renewed = now
            for run_id in await self.store.cancel_requests(self.holder):
                if ex := self.running.get(run_id):
                    ex.loop.call_soon_threadsafe(ex.cancel)
        except Exception as error:
            # The fence keeps the runs safe if their leases lapse meanwhile.
            _log.warning("Could not renew leases: %s", describe(error))
        self._rest(loop, renewed)


def has_died(holder: str) -> bool:
    """Whether a holder is a process of this machine that no longer exists."""
    machine, _, pid = holder.rpartition("/")[0].rpartition("/")
    if os.name != "posix" or machine != _machine() or not pid.isdigit():
        return False
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


@cache
def _machine() -> str:
    """A name shared only by processes that can see each other's process ids."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return f"{platform.node()}:{boot.read(8)}:{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return platform.node()
