"""Members of a team: functions, stand-ins and outputs, and calling a team with no runtime."""

from __future__ import annotations

import asyncio
import copy
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from quarterdeck.core.errors import BadTeam, StepFailed, UsageError
from quarterdeck.core.limits import Limits
from quarterdeck.core.model import Model
from quarterdeck.core.results import Result, Status
from quarterdeck.core.text import one_line
from quarterdeck.kernel.blocking import attempt
from quarterdeck.kernel.roster import Team, returns_adapter
from quarterdeck.kernel.run import Run
from quarterdeck.teams.prompting import as_text
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import decode, encode
from quarterdeck.values.kept import conform, keep_output, restore
from quarterdeck.values.schema import explain, is_async

_LONG_TASK = 2000

# `check_team` says what is wrong with a member.
Members = Annotated[Sequence[Any], Field(min_length=1), "a list of at least one agent or team"]

OnCaller = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Calls a sync function on the thread that made the direct call."""


@dataclass(frozen=True, slots=True, eq=False)
class StandIn:
    """Runs `work` as a delegation to the member called `name`."""

    name: str
    work: Callable[[Run], Awaitable[Any]]
    timeout: float | None = None
    returns: Any = None
    _validates_output: bool = False
    agents: Sequence[Team] = ()

    async def lead(self, run: Run, input: Any) -> Any:
        return await self.work(run)


async def delegate_state(run: Run, member: Team, task: Any, reason: str, history: bool) -> Any:
    """Delegate a task that is made from the state, which the journal need not hold again."""
    text = as_text(task)
    if len(text) <= _LONG_TASK:
        return await run.delegate(member, task, reason=reason, with_history=history)
    stand_in = StandIn(
        member.name,
        lambda run: member.lead(run, task),
        getattr(member, "timeout", None),
        getattr(member, "returns", None),
        getattr(member, "_validates_output", False),
    )
    return await run.delegate(stand_in, one_line(text, 500), reason=reason, with_history=history)


def as_output(team: Team, output: Any, given_by: object = None) -> Any:
    """An output as the team's `returns` type. A member of that type has validated its own."""
    adapter = returns_adapter(team)
    kind = getattr(team, "returns", None)
    if adapter is None or getattr(given_by, "returns", None) == kind:
        return output
    try:
        return conform(output, adapter)
    except ValueError as error:
        raise StepFailed(f"'{team.name}' returned the wrong type: {explain(error)}") from None


def packed(team: Team, field: str, output: Any) -> dict[str, Any]:
    """A valid output on its way through a step or a report, where it is plain data."""
    if (adapter := returns_adapter(team)) is None:
        return {field: output}
    data, form = keep_output(output, adapter, f"the output of '{team.name}'", valid=True)
    return {field: decode(data), "form": form}


def unpacked(team: Team, field: str, stored: Mapping[str, Any]) -> Any:
    if "form" not in stored:  # it has no type, or release 1 stored it
        return as_output(team, stored[field])
    return restore(encode(stored[field]), returns_adapter(team), stored["form"])


def teams_among(workers: Mapping[str, Any]) -> dict[str, Any]:
    """The agents and teams, by key. Two teams that share a name are renamed for their keys."""
    teams = {key: worker for key, worker in workers.items() if hasattr(worker, "lead")}
    found = dict(teams)
    for key, team in teams.items():
        twins = (each for each in teams.values() if each is not team and each.name == team.name)
        if hasattr(team, "_diagram_outline") and any(twins):
            found[key] = copy.copy(team)
            found[key].name = key
    return found


def distinct(teams: Iterable[Team]) -> tuple[Team, ...]:
    return tuple({id(team): team for team in teams}.values())


def checked_tools(tools: Sequence[Tool], team: str) -> tuple[Tool, ...]:
    if not isinstance(tools, Sequence) or not all(isinstance(tool, Tool) for tool in tools):
        raise BadTeam(
            f"The tools of '{team}' must be a list of functions marked @qd.read_tool or "
            f"@qd.write_tool, not {tools!r:.80}."
        )
    return tuple(tools)


def cycle_in(route: Sequence[str]) -> str:
    """The loop that the last name of a route closes, as `a → b → a`, or else nothing."""
    for at in range(len(route) - 2, -1, -1):
        if route[at] == route[-1]:
            return " → ".join(route[at:])
    return ""


async def run_alone(team: Team, input: Any, model: Model | str | None) -> Result:
    from quarterdeck.runtime import Runtime  # which stands above the teams

    async with Runtime(model=model, limits=Limits(deadline=None)) as runtime:
        return await runtime.run(team, input)


def output_of(result: Result, team: str) -> Any:
    if result.status is Status.PAUSED:
        raise UsageError(
            f"'{team}' paused, and a direct call cannot be resumed. Use `runtime.run(team, state)`."
            f" {result.reason}"
        )
    if result.status is not Status.COMPLETED:
        status: Any = "failed" if result.status is Status.CANCELLED else result.status.value
        raise StepFailed(result.reason, status=status)
    return result.output


async def on_thread(fn: Callable[[], Any]) -> Any:
    return (await asyncio.to_thread(attempt, fn)).result()


@dataclass(frozen=True, slots=True)
class StateFunction:
    fn: Callable[..., Any]
    takes_run: bool
    is_async: bool

    @classmethod
    def of(cls, fn: Any, what: str, takes: tuple[str, ...] = ("state",)) -> StateFunction:
        """`fn`, which takes these arguments, with or without `run` before them."""
        if isinstance(fn, Tool):
            raise BadTeam(f"{what} is a tool. Use a function that awaits run.call({fn.name}, ...).")
        wanted = f"({', '.join(takes)}) or (run, {', '.join(takes)})"
        if not callable(fn):
            raise BadTeam(f"{what} must be a function of {wanted}, not {fn!r:.80}.")
        try:
            signature = inspect.signature(fn)
        except ValueError:  # some built-in functions have none
            return cls(fn, False, False)
        run_first = next(iter(signature.parameters), "") == "run"
        for takes_run in (True,) if run_first else (False, True):
            try:
                signature.bind(*[None] * (len(takes) + takes_run))
            except TypeError:
                continue
            return cls(fn, takes_run, is_async(fn))
        raise BadTeam(f"{what} must take {wanted}, but it takes {signature}.")

    def step(self, run: Run, then: Callable[[Any], Any], *args: Any) -> Callable[[], Any]:
        """What `run.step` should call, so that it journals `then` of the function's result."""
        fn = self.fn
        if self.takes_run:
            args = (run if self.is_async else _OffLoop(run), *args)
        if self.is_async:

            async def on_loop() -> Any:
                return then(await fn(*args))

            return on_loop

        def on_thread() -> Any:
            value = fn(*args)
            return _later(value, then) if inspect.isawaitable(value) else then(value)

        return on_thread


async def _later(value: Awaitable[Any], then: Callable[[Any], Any]) -> Any:
    return then(await value)


class _OffLoop:
    """The run as a sync function has it: on a thread, where it can read but not await."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.context = run.context
        self.history = run.history

    def __getattr__(self, name: str) -> Any:
        return getattr(self._run, name)
