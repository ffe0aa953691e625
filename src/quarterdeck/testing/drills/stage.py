"""Playing one seeded run to its end, through every crash, pause and follow-up."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, cast

from quarterdeck.core.codec import encode, to_text
from quarterdeck.core.context import Write
from quarterdeck.core.errors import UsageError, describe
from quarterdeck.core.limits import Limits
from quarterdeck.core.results import Result, Status
from quarterdeck.core.store import Store
from quarterdeck.core.text import one_line
from quarterdeck.instrumented import InstrumentedRuntime
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.services import IN_A_DRILL
from quarterdeck.testing.drills.clock import Clock, NoThreads, as_if_on_a_thread
from quarterdeck.testing.drills.faults import Crashed, CrashingStore, Seed
from quarterdeck.testing.drills.instruments import Instruments
from quarterdeck.testing.drills.meter import tightened
from quarterdeck.testing.drills.oracle import Oracle
from quarterdeck.testing.drills.person import NAME, Person
from quarterdeck.testing.drills.survey import Survey

_MOST_PAUSES = 8


@dataclass(frozen=True, slots=True)
class DrillRun:
    """One run of a drill, as an invariant is given it.

    `writes` are those that took effect, over all the run's messages, as the drill saw them at the
    tools. One that no person approved has `approved_by=None`.
    """

    seed: str
    input: Any
    caller: Any
    deps: Any
    writes: tuple[Write, ...]
    result: Result


Invariant = Callable[[DrillRun], Any]


@dataclass(frozen=True, slots=True)
class Setup:
    team: Team
    inputs: Sequence[Any]
    callers: Sequence[Any]
    deps: Any
    invariants: Sequence[Invariant]
    limits: Limits
    real_writes: bool


@dataclass(frozen=True, slots=True)
class Played:
    """`result` is None if the runtime raised."""

    seed: Seed
    oracle: Oracle
    instruments: Instruments
    result: Result | None


class Stage:
    """One runtime for all the runs. Each has its own store, deps and instruments."""

    def __init__(self, setup: Setup, clock: Clock) -> None:
        self._setup, self._clock, self._store = setup, clock, CrashingStore()
        self.survey = Survey(setup.team)
        self.runtime = InstrumentedRuntime(
            cast(Store, self._store), threads=NoThreads(), model=Instruments.name, lease=3600
        )

    async def play(self, seed: Seed) -> Played:
        deps = self._setup.deps
        if not (inspect.isroutine(deps) or inspect.isclass(deps)):
            return await self._play(seed, deps)
        try:
            made = await _call(deps)
        except Exception as error:
            raise UsageError(
                f"Making the deps failed: {describe(error)}. A function given as deps is called "
                "with no arguments before each run."
            ) from error
        try:
            return await self._play(seed, made)
        finally:
            if callable(close := getattr(made, "close", None)):
                await _call(close)

    async def _play(self, seed: Seed, deps: Any) -> Played:
        setup, random = self._setup, seed.random("story")
        input, caller = random.choice(setup.inputs), random.choice(setup.callers)
        tight = random.random() < 0.2
        limits = tightened(setup.limits, random) if tight else setup.limits
        oracle = Oracle(self.survey, limits, caller, deps)
        instruments = Instruments(seed, self.survey, oracle, self._clock, setup.real_writes)
        if tight:
            instruments.press_the_limits()
        asked, who = to_text(encode(input)), to_text(encode(caller))
        instruments.values.read(asked)
        instruments.values.read(who)
        oracle.note(f"START {one_line(asked, 120)} (caller {one_line(who, 120)})")
        self.runtime.instrument(instruments, deps)
        self._clock.free = 0
        self._store.begin(instruments.faults, oracle.stored, oracle.note)
        played = Played(seed, oracle, instruments, None)
        mark = IN_A_DRILL.set(True)
        try:
            run_id = f"drill-{seed.story}"
            start = self.runtime.run(setup.team, input, caller=caller, run_id=run_id, limits=limits)
            result = await self._see_through(played, run_id, start, random)
            if result.status is Status.COMPLETED and random.random() < 0.1:
                instruments.hostile.new_message()
                again = self.runtime.follow_up(setup.team, run_id, input)
                result = await self._see_through(played, run_id, again, random)
        except Exception as error:
            oracle.fail("clean ending", f"the runtime raised {type(error).__name__}: {error}")
            return played
        finally:
            IN_A_DRILL.reset(mark)
        run = DrillRun(str(seed), input, caller, deps, tuple(oracle.writes), result)
        for invariant in setup.invariants:
            if why := await _broken(invariant, run):
                oracle.fail(f"invariant {getattr(invariant, '__name__', invariant)}", why)
        return Played(seed, oracle, instruments, result)

    async def _see_through(
        self, played: Played, run_id: str, first: Awaitable[Result], random: Random
    ) -> Result:
        runtime, oracle = self.runtime, played.oracle
        person = Person(runtime, oracle, played.instruments.values, random)
        result = await self._survive(played, run_id, first)
        for _ in range(_MOST_PAUSES):
            waits = result.status is Status.PAUSED or result.pending
            if result.status.final or not (waits or random.random() < 0.25):
                break
            for item in result.pending:
                await person.consider(item)
            cancel = random.random() < 0.04
            result = await self._survive(played, run_id, self._go_on(run_id, cancel))
        oracle.ended(result)
        return result

    async def _go_on(self, run_id: str, cancel: bool = False) -> Result:
        if cancel:
            await self.runtime.cancel(run_id, by=NAME)
        return await self.runtime.resume(self._setup.team, run_id)

    async def _survive(self, played: Played, run_id: str, work: Awaitable[Result]) -> Result:
        """Await `work`, and resume the run as often as its process dies."""
        while True:
            played.instruments.resumed_at = self._clock.now
            try:
                result = await work
            except Crashed:
                self._store.restart()
                work = self._go_on(run_id)
            else:
                self._store.restart()  # it may have died with nothing left to do
                played.oracle.meter.seconds += self._clock.now - played.instruments.resumed_at
                return result


async def _call(fn: Callable[..., Any], *args: object) -> Any:
    value = as_if_on_a_thread(fn, *args)
    return await value if inspect.isawaitable(value) else value


async def _broken(invariant: Invariant, run: DrillRun) -> str:
    try:
        answer = await _call(invariant, run)
    except AssertionError as error:
        return one_line(str(error), 400) or "an assertion failed"
    except Exception as error:
        return f"it raised {one_line(describe(error), 400)}"
    if isinstance(answer, str):
        return one_line(answer, 400)
    return "" if answer is None or answer else f"it returned {answer!r:.80}"
