"""Playing each run of a seeded story to its end, through every crash, pause and follow-up."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from random import Random
from typing import Any, cast

from quarterdeck.core.errors import UsageError, describe
from quarterdeck.core.events import Entry
from quarterdeck.core.limits import Limits
from quarterdeck.core.results import Pending, Result, Status, decode_item
from quarterdeck.core.store import Store
from quarterdeck.core.text import one_line
from quarterdeck.instrumented import InstrumentedRuntime
from quarterdeck.journal import kinds
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.services import WRITES_ARE_REPLACED
from quarterdeck.testing.drills.clock import Clock, NoThreads, as_if_on_a_thread
from quarterdeck.testing.drills.faults import Crashed, CrashingStore, Faults, Seed
from quarterdeck.testing.drills.instruments import DrillInstruments, Rival
from quarterdeck.testing.drills.meter import tightened
from quarterdeck.testing.drills.oracle import Books, Oracle
from quarterdeck.testing.drills.person import NAME, Person
from quarterdeck.testing.drills.survey import Survey
from quarterdeck.testing.drills.user import SMALL_TALK, User
from quarterdeck.tools.context import Arguments, Write
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json, encode, plain, to_text

_MOST_PAUSES = 8
_NUMBERS = (int, float, Decimal)
_RACE_EVERY = 8
_SERIES_EVERY = 12
_SERIES_LENGTHS = (2, 3, 4)
_ALLOWANCE_SERIES_LENGTHS = (4, 8, 24)  # so that about half of all runs share their store
_FAULT_RATES = (0, 0, 0.02, 0.06)
_SERIES_FAULT_RATES = (0, 0.06, 0.06)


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
    examples: Mapping[str, Sequence[Json]]


@dataclass(slots=True)
class Played:
    """`result` is None if the runtime raised."""

    run_id: str
    runtime: InstrumentedRuntime
    input: Any
    caller: Any
    deps: Any
    oracle: Oracle
    instruments: DrillInstruments
    result: Result | None = None


class Story:
    """The runs on one store. There is one, unless the story is a series or a race of two."""

    def __init__(self, seed: Seed, setup: Setup, has_allowances: bool) -> None:
        self.seed = seed
        self.random = seed.random("series")
        # A race has no faults, since a crash of the store would be a crash of both its runs.
        self.is_race = seed.story % _RACE_EVERY == 3 and not seed.fault
        if self.is_race:
            self.length = 2
            self.faults = Faults(seed, self.note, rates=(0,))
        elif seed.story % _SERIES_EVERY == 1:
            lengths = _ALLOWANCE_SERIES_LENGTHS if has_allowances else _SERIES_LENGTHS
            self.length = self.random.choice(lengths)
            self.faults = Faults(seed, self.note, _SERIES_FAULT_RATES)
        else:
            self.length = 1
            self.faults = Faults(seed, self.note, _FAULT_RATES)
        self.books = Books()
        self.examples = {name: list(given) for name, given in setup.examples.items()}
        self.runs: list[Played] = []
        self.current: Played | None = None
        self.request: tuple[Any, Any] | None = None  # an input and a caller that led to a write

    def note(self, text: str) -> None:
        if self.current is not None:
            self.current.oracle.note(text)

    def stored(self, run_id: str, entries: Sequence[Entry], durable: bool) -> None:
        for played in self.runs:
            if played.run_id == run_id:
                played.oracle.stored(entries, durable)

    def is_worth_a_sweep(self, has_writes: bool) -> bool:
        wrote = any(played.oracle.writes for played in self.runs)
        return not self.is_race and (wrote or not has_writes)

    def learn(self, played: Played) -> None:
        """The next run repeats what worked, takes it back, and asks for part of what did not."""
        if self.length == 1:
            return
        for write in played.oracle.writes:
            self.suggest(write.tool, write.args, (1, 1, -1), played)
        for no in self.books.precedents.rejections:
            if no.about.run_id == played.run_id:
                self.suggest(no.about.tool.name, no.about.args, (2, 3), played)

    def suggest(self, tool: str, args: Arguments, divisors: Sequence[int], after: Played) -> None:
        """Give later runs this call to try, with its numbers divided by each of the divisors."""
        for divisor in divisors:
            part = {name: _divided(value, divisor) for name, value in args.items()}
            self.examples.setdefault(tool, []).append(plain(encode(part)))
        self.request = self.request or (after.input, after.caller)


def _divided(value: Any, divisor: int) -> Any:
    if type(value) not in _NUMBERS:
        return value
    return value * divisor if abs(divisor) == 1 else type(value)(int(value) // divisor)


class Stage:
    """One runtime for all the runs, and one for their rivals in a race.

    Each run has its own deps and instruments.
    """

    def __init__(self, setup: Setup, survey: Survey, clock: Clock) -> None:
        self._setup = setup
        self._survey = survey
        self._clock = clock
        self._store = CrashingStore()
        self.runtime = self._new_runtime()
        self.rival = self._new_runtime()

    def _new_runtime(self) -> InstrumentedRuntime:
        return InstrumentedRuntime(
            cast(Store, self._store), threads=NoThreads(), model=DrillInstruments.name, lease=3600
        )

    def story(self, seed: Seed) -> Story:
        return Story(seed, self._setup, bool(self._survey.allowances))

    async def play(self, story: Story) -> None:
        self._store.begin(story.faults, story.stored, story.note)
        if story.is_race:
            await self._race(story)
        while len(story.runs) < story.length:
            await self._play_next(story, self.runtime)

    async def _race(self, story: Story) -> None:
        """The second run starts in the middle of the first one's write, and tries the same.

        It goes on until it ends or must wait for its turn. Only one of the two moves at a time, so
        that a replay goes the same way.
        """
        may_start = asyncio.Event()
        has_stopped = asyncio.Event()
        first_has_ended = asyncio.Event()

        async def let_rival_run(tool: Tool, args: Arguments) -> None:
            first = story.runs[0]
            story.suggest(tool.name, args, (1, 1, 2), first)
            first.oracle.note("MEANWHILE another run races this one")
            may_start.set()
            await has_stopped.wait()

        async def stand_by(run_id: str) -> None:
            if run_id != story.runs[0].run_id:
                has_stopped.set()
                await first_has_ended.wait()

        async def second() -> None:
            await may_start.wait()
            try:
                await self._play_next(story, self.rival)
            finally:
                has_stopped.set()

        self._store.on_turn_refused = stand_by
        rival = asyncio.create_task(second())
        try:
            await self._play_next(story, self.runtime, let_rival_run)
        finally:
            may_start.set()
            first_has_ended.set()
            await rival
            self._store.on_turn_refused = None

    async def _play_next(
        self, story: Story, runtime: InstrumentedRuntime, let_rival_run: Rival | None = None
    ) -> None:
        deps = self._setup.deps
        if not (inspect.isroutine(deps) or inspect.isclass(deps)):
            return await self._play(story, runtime, deps, let_rival_run)
        try:
            made = await _call(deps)
        except Exception as error:
            raise UsageError(
                f"Making the deps failed: {describe(error)}. A function given as deps is called "
                "with no arguments before each run."
            ) from error
        try:
            await self._play(story, runtime, made, let_rival_run)
        finally:
            if callable(close := getattr(made, "close", None)):
                await _call(close)

    async def _play(
        self, story: Story, runtime: InstrumentedRuntime, deps: Any, let_rival_run: Rival | None
    ) -> None:
        setup = self._setup
        seed = story.seed._replace(run=len(story.runs))
        random = seed.random("story")
        input = random.choice(setup.inputs)
        caller = random.choice(setup.callers)
        if story.request is not None and (story.is_race or story.random.random() < 0.85):
            input, caller = story.request
        tight = random.random() < 0.2
        limits = tightened(setup.limits, random) if tight else setup.limits
        played = self._cast(story, runtime, seed, limits, input, caller, deps)
        oracle = played.oracle
        instruments = played.instruments
        if tight:
            instruments.press_the_limits()
        if story.is_race:
            instruments.race(let_rival_run)
        asked = to_text(encode(input))
        who = to_text(encode(caller))
        instruments.values.read(asked)
        instruments.values.read(who)
        oracle.note(f"START {one_line(asked, 120)} (caller {one_line(who, 120)})")
        oracle.user.writes(input)
        mark = WRITES_ARE_REPLACED.set(True)
        try:
            start = runtime.run(
                setup.team, input, caller=caller, run_id=played.run_id, limits=limits
            )
            result = await self._see_through(story, played, start, random)
            # A request that led to a write is used up, which only a later message can show.
            spent = bool(oracle.writes)
            if result.status is Status.COMPLETED and random.random() < (0.4 if spent else 0.1):
                chats = spent and isinstance(input, str) and random.random() < 0.7
                oracle.user.writes(message := SMALL_TALK if chats else input)
                instruments.hostile.new_message()
                again = runtime.follow_up(setup.team, played.run_id, message)
                result = await self._see_through(story, played, again, random)
        except Exception as error:
            oracle.fail("clean ending", f"the runtime raised {type(error).__name__}: {error}")
            return
        finally:
            WRITES_ARE_REPLACED.reset(mark)
        played.result = result
        story.learn(played)
        run = DrillRun(str(seed), input, caller, deps, tuple(oracle.writes), result)
        for invariant in setup.invariants:
            if why := await _broken(invariant, run):
                oracle.fail(f"invariant {getattr(invariant, '__name__', invariant)}", why)

    def _cast(
        self,
        story: Story,
        runtime: InstrumentedRuntime,
        seed: Seed,
        limits: Limits,
        input: Any,
        caller: Any,
        deps: Any,
    ) -> Played:
        survey = self._survey
        oracle = Oracle(survey, limits, caller, deps, User(seed), story.books)
        instruments = DrillInstruments(
            seed, survey, oracle, self._clock, story.faults, story.examples, self._setup.real_writes
        )
        run_id = f"drill-{seed.story}" + (f".{seed.run}" if seed.run else "")
        story.runs.append(
            played := Played(run_id, runtime, input, caller, deps, oracle, instruments)
        )
        self._turn_to(story, played)
        return played

    def _turn_to(self, story: Story, played: Played) -> None:
        story.current = played
        self._clock.free = 0
        played.runtime.instrument(played.instruments, played.deps)

    async def _let_another_overtake(self, story: Story, played: Played, chance: float) -> None:
        """While one run waits or lies crashed, the next may use what was left of an allowance."""
        has_more = len(story.runs) < story.length and not story.is_race
        if has_more and story.random.random() < chance:
            played.oracle.note("MEANWHILE another run is played")
            await self._play_next(story, self.runtime)
            self._turn_to(story, played)

    async def _see_through(
        self, story: Story, played: Played, first: Awaitable[Result], random: Random
    ) -> Result:
        person = Person(played.runtime, played.oracle, played.instruments.values, random)
        result = await self._survive(story, played, first)
        for _ in range(_MOST_PAUSES):
            waits = result.status is Status.PAUSED or result.pending
            if result.status.final or not (waits or random.random() < 0.25):
                break
            in_doubt = any(item.kind == "in_doubt" for item in result.pending)
            await self._let_another_overtake(story, played, 1 if in_doubt else 0.25)
            for item in result.pending or await self._expired(result):
                await person.consider(item)
            cancel = random.random() < 0.04
            result = await self._survive(story, played, self._go_on(played, cancel))
        played.oracle.ended(result)
        return result

    async def _expired(self, result: Result) -> list[Pending]:
        """The last item of a run that lists none, which a person may still try to decide."""
        if result.status is not Status.PAUSED:
            return []
        opened = kinds.PENDING.among(await self.runtime.events(result.run_id))
        return [decode_item(data) for _, data in opened if data["expires_at"]][-1:]

    async def _go_on(self, played: Played, cancel: bool = False) -> Result:
        if cancel:
            await played.runtime.cancel(played.run_id, by=NAME)
        return await played.runtime.resume(self._setup.team, played.run_id)

    async def _survive(self, story: Story, played: Played, work: Awaitable[Result]) -> Result:
        """Await `work`, and resume the run as often as its process dies."""
        while True:
            played.instruments.resumed_at = self._clock.now
            try:
                result = await work
            except Crashed:
                self._store.restart()
                await self._let_another_overtake(story, played, 0.5)
                work = self._go_on(played)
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
