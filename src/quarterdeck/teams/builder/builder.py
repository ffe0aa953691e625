"""`build_team`: a supervisor and workers that are plain functions over a dict."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, overload

from pydantic import Field

from quarterdeck.core.errors import BadTeam
from quarterdeck.core.options import (
    Count,
    Flag,
    checks_options,
)
from quarterdeck.teams.builder.built_team import BuiltTeam
from quarterdeck.teams.diagram.diagram import mermaid
from quarterdeck.teams.inputs import InputNames
from quarterdeck.tools.tool import Tool


class Diagram(str):
    """Mermaid text that can also be called, as any team's `mermaid` is."""

    draw: Callable[..., str]

    def __call__(self, **options: Any) -> str:
        return self.draw(**options)


class TeamAndDiagram(BuiltTeam):
    """What `output="both"` gives: the team, with itself as `graph` and its text as `mermaid`."""

    graph: BuiltTeam
    mermaid: Diagram


Supervise = Callable[..., Any]
Workers = Annotated[Mapping[Any, Any], Field(min_length=1), "a dict of at least one worker"]
_ErrorPolicy = Annotated[
    Literal["return_to_supervisor", "stop"], "'return_to_supervisor' or 'stop'"
]
_Output = Annotated[Literal["agent", "mermaid", "both"], "'agent', 'mermaid' or 'both'"]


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
@checks_options(BadTeam)
def build_team(  # type: ignore[misc]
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
    name: str = "team",
    input: InputNames = "input",
    returns: Any = None,
    tools: Sequence[Tool] = (),
    description: str = "",
    many_writers: Flag = False,
) -> BuiltTeam | str:
    """Build a team that is called with a state and returns the final state.

    The final state's "finish_reason" is "finished", "max_turns" or "repeat".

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
