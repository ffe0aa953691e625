"""The order of one conversation's work in one process: reads side by side, and the rest alone.

A run has one holder. So reads that overlap share one hold of it, which lasts until they all end.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from quarterdeck.gate.facts import Raw
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot
from quarterdeck.kernel.execution import Execution
from quarterdeck.kernel.session import Sessions
from quarterdeck.kernel.signals import Halted


@dataclass(slots=True, eq=False)
class NewCall:
    """A call that is made for the first time. It has a `slot` once the gate has let it in."""

    name: str
    raw: Raw
    call_id: str
    slot: CallSlot | None = None

    @classmethod
    def of(cls, name: str, raw: Raw, call_id: str) -> NewCall:
        return cls(name, raw, call_id or new_call_id())


def new_call_id() -> str:
    return f"g{secrets.token_hex(8)}"


class Reads:
    """The reads that share one hold of a run. More may be added while it `has_room`."""

    ex: Execution
    holding: asyncio.Task[Any]

    def __init__(self) -> None:
        self.is_open = False
        self._first: asyncio.Future[NewCall] = asyncio.get_running_loop().create_future()
        self._running: dict[NewCall, asyncio.Task[None]] = {}
        self._stop: BaseException | None = None

    async def held_by(self, holding: asyncio.Task[Any]) -> NewCall | None:
        """The first read, once it has begun. None if the task ended without making a new call."""
        self.holding = holding
        await asyncio.wait([holding, self._first], return_when=asyncio.FIRST_COMPLETED)
        return self._first.result() if self._first.done() else None

    async def run(self, ex: Execution, first: NewCall, work: Coroutine[Any, Any, object]) -> None:
        """Do the first read, and all that are added before the last one ends."""
        self.ex = ex
        self.is_open = True
        self.add(first, work)
        self._first.set_result(first)
        try:
            while self._running:
                await asyncio.wait(self._running.values())
        finally:
            self.is_open = False
            for task in self._running.values():
                task.cancel()
        if self._stop is not None:
            raise self._stop

    def has_room(self) -> bool:
        """A read that passed the budget here would stop those that were let in before it."""
        if not self.is_open or self.ex.stop is not None:
            return False
        try:
            self.ex.budget.check_tool_call()
        except Halted:
            return False
        return True

    def add(self, call: NewCall, work: Coroutine[Any, Any, object]) -> None:
        self._running[call] = asyncio.create_task(self._see_through(call, work))

    async def wait_for(self, call: NewCall) -> Record:
        """The run's record, once it has stored all that there is to say of this read."""
        if task := self._running.get(call):
            await asyncio.wait([task])
        has_result = call.slot is not None and call.slot.result is not None
        # Whatever a read waits for is stored only with the ending, as is the last read's result.
        if not (has_result and self._running and self.is_open and self.ex.stop is None):
            await asyncio.shield(self.holding)
        return self.ex.record

    async def _see_through(self, call: NewCall, work: Coroutine[Any, Any, object]) -> None:
        try:
            await work
            if len(self._running) > 1:
                await self.ex.journal.commit()
        except asyncio.CancelledError:
            raise
        except BaseException as stop:  # a pause is one, and must not cut the other reads short
            self._stop = stop
            self.is_open = False
        finally:
            del self._running[call]
            self.is_open = self.is_open and bool(self._running)


class Line:
    """Work that has the `lock` is next. A read gives it up as soon as it has begun."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.reads: Reads | None = None

    async def let_reads_end(self) -> None:
        if self.reads is not None:
            await asyncio.wait([self.reads.holding])
            self.reads = None


_LINES: WeakValueDictionary[tuple[object, ...], Line] = WeakValueDictionary()


def line_for(sessions: Sessions, run_id: str) -> Line:
    """All of a runtime's guards for one run share a line, for as long as any work is in it."""
    return _LINES.setdefault((sessions, run_id, asyncio.get_running_loop()), Line())
