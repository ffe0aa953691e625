"""What goes wrong in a run, and where: all of it follows from the run's seed."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from random import Random
from typing import Any, NamedTuple

from quarterdeck.core.errors import StoreError, UsageError
from quarterdeck.core.events import Entry
from quarterdeck.core.store import Appended, Closing, Freeze, Lease, OutOfTurn, Overdrawn
from quarterdeck.stores.sqlite import SQLiteStore
from quarterdeck.tools.allowances import Claim

_AT_A_COMMIT = ("crash", "crash_after")
_AT_A_CALL = ("timeout", "error")
_AT_A_WRITE = (*_AT_A_CALL, "timeout_after", "error_after")


class Seed(NamedTuple):
    """A story, which fixes the input, the model and the people, and at most one placed fault.

    `run` tells apart the runs of a story that has several.
    """

    story: int
    fault: str = ""
    position: int = 0
    run: int = 0

    @classmethod
    def parse(cls, text: str) -> Seed:
        faults = "|".join((*_AT_A_COMMIT, *_AT_A_WRITE))
        found = re.fullmatch(rf"(\d{{1,30}})(?:-({faults})-(\d{{1,9}}))?", text.strip())
        if found is None:
            raise UsageError(
                f"{text!r:.80} is not the seed of a drill's run. Copy one from the report, such "
                "as 17 or 17-crash-4."
            )
        return cls(int(found[1]), found[2] or "", int(found[3] or 0))

    def random(self, purpose: str) -> Random:
        """A stream of its own for each purpose, so that a fault changes nothing before it."""
        return Random(f"{self.story}{f'.{self.run}' if self.run else ''} {purpose}")

    def __str__(self) -> str:
        return f"{self.story}-{self.fault}-{self.position}" if self.fault else str(self.story)


class Faults:
    """Counts a story's commits and calls, and says which of them fail."""

    def __init__(self, seed: Seed, note: Callable[[str], None], rates: Sequence[float]) -> None:
        """One of the `rates` is how often things fail by chance."""
        self._seed = seed
        self._note = note
        self._random = seed.random("faults")
        self._rate = self._random.choice(rates)
        self._commits = 0
        self._calls: list[Sequence[str]] = []
        self.crashes = self.failed_calls = 0

    def at_commit(self) -> str:
        self._commits += 1
        if fault := self._choose(_AT_A_COMMIT, self._commits, self._rate / 2):
            self.crashes += 1
        return fault

    def at_call(self, what: str, writes: bool = False) -> str:
        kinds = _AT_A_WRITE if writes else _AT_A_CALL
        self._calls.append(kinds)
        if fault := self._choose(kinds, len(self._calls), self._rate * (6 if writes else 0.5)):
            self.failed_calls += 1
            how = "times out" if fault.startswith("timeout") else "fails"
            self._note(f"FAULT {what} {how}{' after it took effect' * fault.endswith('after')}")
        return fault

    def sweep(self) -> Iterator[Seed]:
        """This story again with each fault at each position. Nothing, if it has faults already."""
        if self._rate or self._seed.fault:
            return
        for places in ([_AT_A_COMMIT] * self._commits, self._calls):
            for position, kinds in enumerate(places, 1):
                yield from (Seed(self._seed.story, kind, position) for kind in kinds)

    def _choose(self, kinds: Sequence[str], position: int, rate: float) -> str:
        if self._seed.position == position and self._seed.fault in kinds:
            return self._seed.fault
        return self._random.choice(kinds) if rate and self._random.random() < rate else ""


class Crashed(StoreError):
    """The pretend process has died."""


class CrashingStore:
    """A fresh memory store for each story. After a crash it takes nothing until `restart`."""

    def __init__(self) -> None:
        self._inner = SQLiteStore()
        self._dead = False
        self._left_behind: list[tuple[Lease, Sequence[str]]] = []  # turns of dead processes
        self.on_turn_refused: Callable[[str], Awaitable[None]] | None = None  # given the run's id

    def begin(
        self,
        faults: Faults,
        on_stored: Callable[[str, Sequence[Entry], bool], None],
        note: Callable[[str], None],
    ) -> None:
        self._inner = SQLiteStore()
        self._dead = False
        self._left_behind = []
        self._faults = faults
        self._on_stored = on_stored
        self._note = note

    def restart(self) -> None:
        self._dead = False

    def append_now(self, lease: Lease, entries: Sequence[Entry], durable: bool = False) -> Appended:
        fault = self._before()
        appended = self._inner.append_now(lease, entries)
        assert isinstance(appended, Appended)  # a store in memory never waits
        return self._after(fault, lease, entries, durable, appended)

    async def append(self, lease: Lease, entries: Sequence[Entry], durable: bool) -> Appended:
        return self.append_now(lease, entries, durable)

    async def release(self, lease: Lease, entries: Sequence[Entry], closing: Closing) -> Appended:
        fault = self._before()
        return self._after(
            fault, lease, entries, True, await self._inner.release(lease, entries, closing)
        )

    async def intend(
        self, lease: Lease, entries: Sequence[Entry], claims: Sequence[Claim]
    ) -> Appended | Freeze | Overdrawn | OutOfTurn:
        fault = self._before()
        outcome = await self._inner.intend(lease, entries, claims)
        if isinstance(outcome, Appended):
            return self._after(fault, lease, entries, True, outcome)
        if fault:
            raise self._die("just after its write was held back")
        return outcome

    async def annotate(self, run_id: str, entry: Entry) -> None:
        self._check_alive()
        await self._inner.annotate(run_id, entry)

    async def take_turn(
        self, lease: Lease, marks: Sequence[str], seconds: float, evict: str | None = None
    ) -> str | None:
        self._check_alive()
        while self._left_behind:  # as when their leases have run out, which a drill cannot wait for
            await self._inner.end_turn(*self._left_behind.pop())
        holder = await self._inner.take_turn(lease, marks, seconds, evict)
        if holder is not None and self.on_turn_refused is not None:
            await self.on_turn_refused(lease.run_id)
        return holder

    async def end_turn(self, lease: Lease, marks: Sequence[str]) -> None:
        if self._dead:
            self._left_behind.append((lease, marks))
        else:
            await self._inner.end_turn(lease, marks)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def _check_alive(self) -> None:
        if self._dead:
            raise Crashed("The process has died.")

    def _before(self) -> str:
        self._check_alive()
        if (fault := self._faults.at_commit()) == "crash":
            raise self._die("and loses what it had not stored")
        return fault

    def _after(
        self, fault: str, lease: Lease, entries: Sequence[Entry], durable: bool, at: Appended
    ) -> Appended:
        self._on_stored(lease.run_id, entries, durable)
        if fault:
            raise self._die("just after storing that")
        return at

    def _die(self, when: str) -> Crashed:
        self._dead = True
        self._note(f"FAULT the process dies {when}")
        return Crashed("The process has died.")
