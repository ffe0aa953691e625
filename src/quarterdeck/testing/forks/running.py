"""`fork`: replay a run up to an event, and go on from there in its recorded world."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from quarterdeck.core.errors import TeamChanged, UsageError
from quarterdeck.core.events import Event
from quarterdeck.core.limits import Limits
from quarterdeck.core.model import Model
from quarterdeck.core.options import Flag, check_option
from quarterdeck.core.results import Result, Status
from quarterdeck.core.text import check_name
from quarterdeck.instrumented import InstrumentedRuntime, opened_model
from quarterdeck.journal import attachments, kinds, views
from quarterdeck.journal.record import Record
from quarterdeck.journal.turns import Turn
from quarterdeck.kernel import roster
from quarterdeck.kernel.homes import check_home
from quarterdeck.kernel.lifecycle import Profile
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.services import WRITES_ARE_REPLACED
from quarterdeck.runtime import Runtime
from quarterdeck.testing.forks.past import Past, read_past, read_run, reading
from quarterdeck.testing.recorded_world import RecordedWorld, recorded_calls
from quarterdeck.tools.context import Arguments, Context
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json, shown

_OF_THE_TEAM = ("format", "writers", "shape", "schemas", "home")  # fields of a `message`


@dataclass(frozen=True, slots=True)
class ForkResult(Result):
    """How a fork ended, beside its `original`. The `writes` of both are the whole conversation's.

    The fork went on from the event `at`, and `events` is its own journal. `unrecorded` lists the
    reads that the original did not make. Its `pending` items are in no store, so none can be
    decided.
    """

    original: Result = field(kw_only=True, repr=False)
    at: int = 1
    unrecorded: tuple[str, ...] = ()
    events: tuple[Event, ...] = field(default=(), repr=False)

    def to_json(self) -> Json:
        """The fork's ending as plain JSON data, without the original's or the events."""
        left_out = ("original", "events")
        return shown(
            {f.name: getattr(self, f.name) for f in fields(self) if f.name not in left_out}
        )


async def fork(
    team: Team,
    runtime: Runtime,
    run_id: str,
    *,
    at: int | None = None,
    live_reads: bool = False,
    deps: Any = None,
    limits: Limits | None = None,
) -> ForkResult:
    """Try a stored run again with today's prompts, policies and model, and change nothing.

    The journal before the event `at` is replayed. The fork then goes on, through the customer's
    later messages, until it ends or needs a person. It has a scratch store, whose ledger,
    allowances, freezes and rejections are as they were at that event.

    A read that the run made gets its recorded result, and any other fails. Writes pass the gate,
    and are never run: one that the run made gets its result, and any other a made-up one.
    Policies and `run.step` functions run for real.

    Raises `NotFound` for an unknown or erased run, and `TeamChanged` if the team cannot replay it.

    Args:
        runtime: Gives the store to read, and the model and settings. Its observers hear nothing.
        at: An event's `seq`. By default, nothing is replayed. One in the middle of a model call or
            a write stands for the start of that.
        live_reads: Make the reads that have no recorded result.
        deps: For the policies and live reads, in place of the runtime's.
        limits: These replace those of the run that they set.
    """
    point = await ForkPoint.find(team, runtime, run_id, at)
    return await point.play(live_reads=live_reads, deps=deps, limits=limits)


@dataclass(frozen=True, slots=True)
class ForkPoint:
    """All that forks at one event need from the store, which is read once."""

    team: Team
    runtime: Runtime
    past: Past
    record: Record

    @classmethod
    async def find(cls, team: Team, runtime: Runtime, run_id: str, at: int | None) -> ForkPoint:
        roster.check_team(team)
        if not isinstance(runtime, Runtime):
            raise UsageError(
                f"A fork needs the qd.Runtime of the run's store, not {runtime!r:.80}."
            )
        check_name(run_id, "A run id")
        if at is not None and type(at) is not int:
            raise UsageError(f"at must be the number of an event, not {at!r:.80}.")
        async with reading(runtime.store) as store:
            run, events = await read_run(store, run_id)
            record = Record.load(run_id, events)
            _check_owner(team, record)
            past = await read_past(store, run, events, 1 if at is None else at)
        return cls(team, runtime, past, record)

    async def play(self, *, live_reads: bool, deps: Any, limits: Limits | None) -> ForkResult:
        check_option("live_reads", live_reads, Flag)
        journal = self._replayed()
        answered = {call.seq for call in Record.load(self.run_id, journal).calls if call.result}
        calls = list(recorded_calls(self.record))
        used = [call for call in calls if call.seq in answered]
        world = RecordedWorld(calls, used=used, live_reads=live_reads)

        async with InstrumentedRuntime.like(self.runtime) as scratch:
            deps = self.runtime.deps if deps is None else deps
            scratch.instrument(_Instruments(self.runtime, world), deps)
            await self.past.fill(scratch.store, journal)
            mark = WRITES_ARE_REPLACED.set(True)
            try:
                await self._go_on(scratch, limits)
            except TeamChanged as error:
                what, _, _ = str(error).partition(" Resume it")  # no advice for a fork
                raise TeamChanged(
                    f"{what} So it cannot be forked at event {self.past.at}. Fork it at an earlier "
                    "event, or from the start."
                ) from None
            finally:
                WRITES_ARE_REPLACED.reset(mark)
            events = await scratch.events(self.run_id)

        ending = self._ending(Record.load(self.run_id, events))
        return ForkResult(
            **{each.name: getattr(ending, each.name) for each in fields(Result)},
            original=self._ending(self.record),
            at=self.past.at,
            unrecorded=tuple(world.unrecorded),
            events=tuple(events),
        )

    @property
    def run_id(self) -> str:
        return self.record.run_id

    def _replayed(self) -> Sequence[Event]:
        """A fork from the start has only the first message, as today's team would store it."""
        if self.past.at > 1:
            return self.past.events[: self.past.at - 1]
        first = self.past.events[0]
        today: Json = Profile.of(self.team).message(self._input(self.record.turns[0]), Limits(), "")
        data = {name: value for name, value in first.data.items() if name not in _OF_THE_TEAM}
        data |= {name: today[name] for name in _OF_THE_TEAM if name in today}
        return [replace(first, data=data, writers=tuple(data["writers"]))]

    async def _go_on(self, scratch: Runtime, limits: Limits | None) -> None:
        at = self.past.at
        later = [turn for turn in self.record.turns[1:] if turn.seq >= at]
        starts_with_message = bool(later) and later[0].seq == at
        if starts_with_message:
            result = await self._send(scratch, later.pop(0), limits)
        else:
            was_resumed = self.past.events[at - 1].kind == kinds.RESUMED.name
            result = await scratch.resume(self.team, self.run_id, limits=limits, retry=was_resumed)
        for turn in later:
            # The customer wrote again after the original's ending, and may not have after another.
            was = self.record.turns[turn.number - 1].status
            has_stopped_alike = result.status.stopped and result.status is was
            if result.status is not Status.COMPLETED and not has_stopped_alike:
                return
            result = await self._send(scratch, turn, limits)

    async def _send(self, scratch: Runtime, turn: Turn, limits: Limits | None) -> Result:
        input = self._input(turn)
        if files := attachments.files_of(self.record, turn):
            input = [input, *files]
        return await scratch.follow_up(
            self.team, self.run_id, input, limits=limits, while_waiting=True
        )

    def _input(self, turn: Turn) -> Any:
        return roster.restored_input(self.team, turn.message["input"], turn.message.get("form"))

    def _ending(self, record: Record) -> Result:
        result = views.result(record, roster.returns_adapter(self.team))
        writes = tuple(call.write for call in record.standing_writes() if call.write)
        return replace(result, writes=writes)


@dataclass(frozen=True, slots=True)
class _Instruments:
    runtime: Runtime
    world: RecordedWorld

    def model(self, model: Model | str) -> Model:
        return opened_model(self.runtime, model)

    def tool(self, tool: Tool, key: str, context: Context, args: Arguments) -> Tool:
        return self.world.tool(tool, args)


def _check_owner(team: Team, record: Record) -> None:
    if record.is_guarded:
        raise UsageError(
            f"Run '{record.run_id}' is a guard's, and its agent is another framework's, so it "
            "cannot be forked. `quarterdeck backtest` puts its writes to today's policies."
        )
    if record.team != team.name:
        raise TeamChanged(
            f"Run '{record.run_id}' belongs to the team '{record.team}', not '{team.name}'. "
            "Nothing was run. Give the team that started it."
        )
    check_home(record.run_id, record.turns[0].message.get("home", {}), team)
