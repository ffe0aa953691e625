"""`build_team`: a supervisor and workers that are plain functions over a dict."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal, overload

from pydantic import BaseModel, Field

from quarterdeck.core.errors import BadTeam, StepFailed, UsageError, WorkerFailed, without_private
from quarterdeck.core.model import Model
from quarterdeck.core.options import Count, Flag, checks_options
from quarterdeck.core.text import check_name
from quarterdeck.kernel.blocking import Caller, run_once
from quarterdeck.kernel.homes import naming_of
from quarterdeck.kernel.roster import Team, check_team
from quarterdeck.kernel.run import Run
from quarterdeck.teams.diagram import Drawn, mermaid
from quarterdeck.teams.graph.graph import Graph
from quarterdeck.teams.inputs import (
    InputNames,
    Inputs,
    ModelTask,
    earlier_fields,
    seen_by,
)
from quarterdeck.teams.members import (
    OnCaller,
    StandIn,
    StateFunction,
    checked_tools,
    delegate_state,
    distinct,
    on_thread,
    output_of,
    run_alone,
    teams_among,
)
from quarterdeck.teams.outline import Outline, hub_and_spokes
from quarterdeck.teams.state import Delta, State
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import decode, encode
from quarterdeck.values.schema import is_async

_OWN_KEYS = ("next", "finish_reason")
_ERROR_KEYS = ("error", "worker_errors")

Supervise = Callable[..., Any]
Workers = Annotated[Mapping[Any, Any], Field(min_length=1), "a dict of at least one worker"]
_ErrorPolicy = Annotated[
    Literal["return_to_supervisor", "stop"], "'return_to_supervisor' or 'stop'"
]
_Output = Annotated[Literal["agent", "mermaid", "both"], "'agent', 'mermaid' or 'both'"]


@dataclass(slots=True)
class _Steps:
    """Runs the nodes. A direct call keeps results out of the journal, so any object will do."""

    run: Run
    direct: bool = False
    on_caller: OnCaller = on_thread

    def __call__(self, name: str, fn: Callable[[], Any]) -> Awaitable[Any]:
        return self._unrecorded(name, fn) if self.direct else self.run.step(fn, name=name)

    async def _unrecorded(self, name: str, fn: Callable[[], Any]) -> Any:
        results = []

        async def keep() -> Any:
            value = fn() if is_async(fn) else await self.on_caller(fn)
            results.append(await value if inspect.isawaitable(value) else value)

        await self.run.step(keep, name=name)
        return results[0]


class BuiltTeam(Drawn):
    """What `build_team` gives. Call it with a state, or give it to a `Runtime` to journal it."""

    def __init__(
        self,
        supervisor: Callable[..., Any],
        workers: Mapping[str, Any],
        *,
        finish_token: str,
        max_turns: int,
        allow_repeat: bool,
        worker_error_policy: str,
        default_state: Mapping[str, Any] | None,
        checkpointer: Callable[..., Any] | None,
        name: str | None,
        input: InputNames,
        returns: Any,
        tools: Sequence[Tool],
        description: str,
        many_writers: bool,
    ) -> None:
        _check_names(workers, finish_token)
        self.naming = naming_of(name, "team")
        name = "team" if name is None else name
        self.name = name
        self.returns = returns
        self.description = description
        self.tools = checked_tools(tools, name)
        self.many_writers = many_writers
        self.finish_token = finish_token
        self.max_turns = max_turns
        self.allow_repeat = allow_repeat
        self.worker_error_policy = worker_error_policy
        keys = [input] if isinstance(input, str) else input
        self._input_keys = keys
        self.input = keys[0]
        self.inputs = Inputs(keys, fields={})
        self._defaults = State(default_state or {}).values
        self._supervisor = StateFunction.of(supervisor, "The supervisor")
        self._checkpointer = None
        if checkpointer is not None:
            takes = ("state", "current_node")
            self._checkpointer = StateFunction.of(checkpointer, "The checkpointer", takes)
        self._teams = teams_among(workers)
        self._functions = {
            key: StateFunction.of(_body(worker), f"The worker '{key}'")
            for key, worker in workers.items()
            if key not in self._teams
        }
        self._names = dict.fromkeys(workers)
        self.agents = distinct(self._teams.values())
        self.shape = {f"worker '{key}'": "" for key in workers}
        self.shape_may_grow = tuple(self.shape)
        self.shape |= {"checkpointer": ""} if checkpointer else {}
        check_team(self)

    def run(
        self, state: Mapping[str, Any] | None = None, *, model: Model | str | None = None
    ) -> dict[str, Any]:
        """The final state. Nothing is stored. `model` serves the agents that have none.

        It works inside a running event loop too: sync functions run on your thread, and async ones
        on a loop of their own. The default limits hold, except the deadline.
        """
        caller = Caller()
        return run_once(self._call(state, model, caller.call), caller)

    __call__ = run

    async def run_async(
        self, state: Mapping[str, Any] | None = None, *, model: Model | str | None = None
    ) -> dict[str, Any]:
        """`run`, with the async functions on the caller's event loop."""
        return await self._call(state, model, on_thread)

    async def lead(self, run: Run, input: Any) -> Any:
        if isinstance(input, ModelTask):
            input = self.inputs.read(input)
        given = input if isinstance(input, Mapping | None) else {self.input: input}
        defaults = self._defaults and decode(encode(self._defaults, "default_state"))
        earlier = earlier_fields(run, self.name, self.input)
        state = State({**defaults, **earlier, **(given or {})})
        run.so_far(state.values)
        final = await self._advance(_Steps(run), state)
        if failure := self._cut_short(final):
            raise failure
        return final

    def _cut_short(self, final: Mapping[str, Any]) -> StepFailed | None:
        """The failure of a team that was made to finish while its supervisor had work left."""
        if final["finish_reason"] == "max_turns":
            return StepFailed(
                f"'{self.name}' stopped at max_turns={self.max_turns}, with work left. "
                "Resume with a higher max_turns to go on.",
                status="budget_exhausted",
            )
        if final["finish_reason"] == "repeat":
            return StepFailed(
                f"'{self.name}' stopped with work left, since its supervisor chose one worker "
                "twice in a row. Resume with allow_repeat=True to go on.",
                status="blocked",
            )
        return None

    def _diagram_outline(self) -> Outline:
        workers = {key: self._teams.get(key) for key in self._names}
        return hub_and_spokes("supervisor", workers, self.finish_token)

    async def _advance(self, step: _Steps, state: State) -> dict[str, Any]:
        turns = 0
        last = None
        failed = False
        decide = partial(self._decision, state)
        take = partial(_updates, state)
        while True:
            state.apply(
                await step("supervisor", self._supervisor.step(step.run, decide, state.lend()))
            )
            worker = state.values["next"]
            if ending := self._ending(worker, last, turns):
                state.apply({"set": {"next": self.finish_token, "finish_reason": ending}})
            if self._checkpointer is not None:
                await _checkpoint(step, self._checkpointer, state, "supervisor")
            if ending:
                return state.values
            turns = turns + 1
            last = worker
            if function := self._functions.get(worker):
                work = function.step(step.run, take, state.lend())
            else:
                work = partial(self._delegate, step, worker, state)
            try:
                delta = await step(worker, work)
            except StepFailed as error:
                if self.worker_error_policy == "stop":
                    stop = WorkerFailed(f"Worker {error}", worker=worker, state=state.lend())
                    stop.status = error.status
                    stop.positions = error.positions
                    raise stop from error.__cause__
                # The state goes to agents and is the output. A direct call has no other record.
                text = f"Worker {error}" if step.direct else without_private(f"Worker {error}")
                delta = {"set": _with_error(state.values, text)}
                failed = True
            else:
                if failed and not any("error" in part for part in delta.values()):
                    state.apply({"set": {"error": None}})
                failed = False
            state.apply(delta)
            if self._checkpointer is not None:
                await _checkpoint(step, self._checkpointer, state, worker)

    def _decision(self, state: State, choice: Any) -> Delta:
        updates = choice if isinstance(choice, Mapping) else {"next": choice}
        worker = updates.get("next")
        if not isinstance(worker, str) or not (
            worker in self._names or worker == self.finish_token
        ):
            valid = ", ".join(map(repr, [*self._names, self.finish_token]))
            chose = f"chose {worker!r:.80}" if "next" in updates else 'gave a dict with no "next"'
            raise UsageError(f"The supervisor {chose}. The valid choices are: {valid}.")
        return state.changes(updates)

    def _ending(self, worker: str, last: str | None, turns: int) -> str | None:
        if worker == self.finish_token:
            return "finished"
        if turns >= self.max_turns:
            return "max_turns"
        return "repeat" if worker == last and not self.allow_repeat else None

    async def _delegate(self, step: _Steps, worker: str, state: State) -> Any:
        team = self._teams[worker]
        reason = "chosen by the supervisor"
        task = {key: value for key, value in state.lend().items() if key not in _OWN_KEYS}
        if isinstance(team, BuiltTeam):
            deltas = []

            async def lead(_: Run) -> Delta | None:
                final = await team._advance(step, State({**team._defaults, **task}))
                updates = {key: final[key] for key in final if key not in _OWN_KEYS}
                if failure := team._cut_short(final):  # what it did do is still merged in
                    step.run.not_done(worker, str(failure))
                    updates |= _with_error(final, f"Worker {failure}")
                deltas.append(state.changes(updates))
                return None if step.direct else deltas[0]

            recorded = await step.run.delegate(StandIn(team.name, lead), None, reason=reason)
            return deltas[0] if step.direct else recorded
        if isinstance(team, Graph):
            task = {key: value for key, value in task.items() if team.state.has(key)}
        elif step.direct:
            task = {key: value for key, value in task.items() if _can_be_sent(value)}
        task |= {key: _for_models(task[key]) for key in _ERROR_KEYS if key in task}
        task = seen_by(team, task, self._input_keys)
        history = getattr(team, "history", None) is not None
        output = await delegate_state(step.run, team, task, reason, history)
        if isinstance(team, Graph) and team.output is None:
            return state.changes(decode(encode(output)))
        return state.changes({worker: output})

    async def _call(
        self, given: Any, model: Model | str | None, on_caller: OnCaller
    ) -> dict[str, Any]:
        if not isinstance(given, Mapping | None):
            raise UsageError(f"The state must be a dict, not {given!r:.80}.")
        call = _DirectCall(self, State({**self._defaults, **(given or {})}), on_caller)
        result = await run_alone(call, None, model)
        if call.errors:
            raise call.errors[0]
        output_of(result, self.name)
        return call.state.values

    def __repr__(self) -> str:
        return f"BuiltTeam({self.name!r}, workers=[{', '.join(self._names)}])"


@dataclass(eq=False)
class _DirectCall:
    """One direct call, as the team that the kernel runs."""

    team: BuiltTeam
    state: State
    on_caller: OnCaller
    errors: list[BaseException] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.name = self.team.name
        self.many_writers = self.team.many_writers
        self.agents: Sequence[Team] = self.team.agents
        self.tools = self.team.tools

    async def lead(self, run: Run, input: Any) -> None:
        try:
            await self.team._advance(_Steps(run, True, self.on_caller), self.state)
        except StepFailed as error:
            self.errors.append(
                error if isinstance(error, WorkerFailed) else error.__cause__ or error
            )


async def _checkpoint(step: _Steps, save: StateFunction, state: State, node: str) -> None:
    await step("checkpointer", save.step(step.run, lambda _: None, state.lend(), node))


def _updates(state: State, returned: Any) -> Delta:
    if isinstance(returned, BaseModel):
        returned = dict(returned)
    if not isinstance(returned, Mapping | None):
        raise UsageError(f"it must return a dict of updates or None, not {returned!r:.80}.")
    return state.changes(returned or {})


def _with_error(values: Mapping[str, Any], text: str) -> dict[str, Any]:
    """The updates that add an error to a state."""
    earlier = values.get("worker_errors") or ()
    listed = earlier if isinstance(earlier, list | tuple) else [earlier]
    return {"error": text, "worker_errors": [*listed, text]}


def _for_models(errors: Any) -> Any:
    if isinstance(errors, list):
        return [_for_models(error) for error in errors]
    return without_private(errors) if isinstance(errors, str) else errors


def _body(worker: Any) -> Any:
    return worker.run if callable(getattr(worker, "run", None)) else worker


def _can_be_sent(value: Any) -> bool:
    try:
        encode(value)
    except UsageError:
        return False
    return True


def _check_names(workers: Mapping[str, Any], finish_token: str) -> None:
    check_name(finish_token, "finish_token", BadTeam)
    for key in workers:
        if check_name(key, "A worker's name", BadTeam) in (finish_token, "supervisor"):
            raise BadTeam(
                f"A worker is named '{key}'. Any name is valid but the finish token "
                f"('{finish_token}') and 'supervisor'. Rename it."
            )


class Diagram(str):
    """Mermaid text that can also be called, as any team's `mermaid` is."""

    draw: Callable[..., str]

    def __call__(self, **options: Any) -> str:
        return self.draw(**options)


class TeamAndDiagram(BuiltTeam):
    """What `output="both"` gives: the team, with itself as `graph` and its text as `mermaid`."""

    graph: BuiltTeam
    mermaid: Diagram


@overload
def build_team(
    supervisor: Supervise, workers: Workers, *args: Any, output: Literal["mermaid"], **options: Any
) -> str: ...
@overload
def build_team(
    supervisor: Supervise, workers: Workers, *args: Any, output: Literal["both"], **options: Any
) -> TeamAndDiagram: ...
@overload
def build_team(
    supervisor: Supervise, workers: Workers, *args: Any, **options: Any
) -> BuiltTeam: ...
@checks_options(BadTeam)  # type: ignore[misc]
def build_team(
    supervisor: Supervise,
    workers: Workers,
    finish_token: str = "FINISH",
    max_turns: Count = 10,
    allow_repeat: Flag = False,
    worker_error_policy: _ErrorPolicy = "return_to_supervisor",
    default_state: Annotated[Mapping[Any, Any], "a dict"] | None = None,
    checkpointer: Callable[[dict[str, Any], str], Any] | None = None,
    output: _Output = "agent",
    direction: Literal["TD", "LR"] = "TD",
    subgraphs: Mapping[str, Sequence[str]] | None = None,
    style: bool = True,
    *,
    name: str | None = None,
    input: InputNames = "input",
    returns: Any = None,
    tools: Sequence[Tool] = (),
    description: str = "",
    many_writers: Flag = False,
) -> BuiltTeam | str:
    """Build a team that is called with a state and returns the final state.

    The final state's "finish_reason" is "finished", "max_turns" or "repeat". In a runtime, the
    last two end the run as `budget_exhausted` and `blocked`, with the state as its output.

    Its "next" is the supervisor's choice, and at the end the finish token. "error" is a worker's
    error until another turn succeeds, and "worker_errors" has all of them. A worker that is a built
    team gets the state, and a `Graph` the keys that it has; their final state is merged in.

    Functions get a copy of the state's dicts, lists and sets, with shared parts and cycles kept.
    Other objects are shared. A change counts only for the keys that are returned, and in a list of
    over 32 dicts of text, reordering one dict's keys is not seen as a change.

    In a runtime, the journal holds only what changed. With "stop", the run fails with the state so
    far as its output, and a resume tries that worker again.
    `checkpointer` knows the supervisor's node as "supervisor".

    Args:
        supervisor: Takes the state. Returns a worker's name, `finish_token`, or a dict with
            "next" and further updates.
        workers: By name: functions that return a dict of updates, objects with a callable `run`,
            agents or teams.
        max_turns: The most worker turns.
        allow_repeat: If False, choosing one worker twice in a row finishes the run.
        worker_error_policy: Put a worker's error in the state's "error" and go on, or "stop"
            with `WorkerFailed`.
        default_state: Merged under the incoming state.
        checkpointer: Called with the state and the node's name after every node.
        output: The team, its Mermaid text, or "both". `direction`, `subgraphs` and `style` are
            the options of that text.
        input: The keys that a model may set when it gives this team a task. An input that is no
            dict goes to the first.
        tools: Those that its functions call with `run.call`.
    """
    team = BuiltTeam(
        supervisor,
        workers,
        finish_token=finish_token,
        max_turns=max_turns,
        allow_repeat=allow_repeat,
        worker_error_policy=worker_error_policy,
        default_state=default_state,
        checkpointer=checkpointer,
        name=name,
        input=input,
        returns=returns,
        tools=tools,
        description=description,
        many_writers=many_writers,
    )
    team._drawing = {"direction": direction, "subgraphs": subgraphs, "style": style}
    text = mermaid(team)
    if output != "both":
        return team if output == "agent" else text
    both = object.__new__(TeamAndDiagram)
    vars(both).update(vars(team), graph=team, mermaid=Diagram(text))
    both.mermaid.draw = team.mermaid
    return both


build_custom_multi_agent = build_team
"""Another name for `build_team`."""
