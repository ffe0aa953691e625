"""A workflow over typed state, whose edges are code."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal

from quarterdeck.core.errors import BadTeam
from quarterdeck.core.model import Model
from quarterdeck.core.options import Count, Flag, checks_options
from quarterdeck.core.text import check_name
from quarterdeck.kernel.blocking import run_once
from quarterdeck.kernel.homes import naming_of
from quarterdeck.kernel.roster import check_team, returns_adapter
from quarterdeck.kernel.run import Run
from quarterdeck.teams.diagram import Drawn
from quarterdeck.teams.graph.edges import END, Edge, Wiring
from quarterdeck.teams.graph.nodes import BoundNode, Node
from quarterdeck.teams.graph.state_type import ANSWER_FIELDS, StateType, is_record
from quarterdeck.teams.graph.walk import Walk
from quarterdeck.teams.inputs import InputNames, ModelTask
from quarterdeck.teams.members import checked_tools, distinct, output_of, run_alone, teams_among
from quarterdeck.teams.outline import Link, Mark, Outline
from quarterdeck.tools.tool import Tool
from quarterdeck.values.declared import accepts_output_of, declared

_MAX_VISITS = 1000

_ByName = Annotated[Mapping[Any, Any], "a dict"]
_Merges = Annotated[
    Mapping[str, Callable[[Any, Any], Any]],
    "a dict from a field to a function of (current, update)",
]
_Stops = Annotated[
    Sequence[str] | Mapping[str, Literal["completed", "blocked", "failed"]],
    "a list of names, or a dict that gives each a status: completed, blocked, failed",
]
_Visits = Annotated[Count | Mapping[str, Count], "a whole number from 1 up, or a dict of those"]


class Graph(Drawn):
    """Runs nodes along edges, and validates the state after each. The output is the final state.

    A node may also return None or a whole state. The changed fields of a state are validated like
    any update, so return a dict if a validator converts. A TypedDict's keys may be absent until a
    node writes them. The journal holds only what each node changed, and each edge's choice. An
    edge's function may return a list, to run those nodes in parallel.

    Where branches join, their writes are taken in the order of the edge's list. A merge may also be
    declared in the state, as `Annotated[list[str], operator.add]`. A validator of a whole model or
    list sees all of it again whenever a part changes and where branches join. It can refuse the
    change or derive a field, but what it would do to the old value too is undone. Merges and those
    checks run again on resume, so keep them free of side effects.

    A stop's status is "completed", "blocked" or "failed". If an `on_error` edge led straight to it,
    a resume tries the failed node again. Otherwise a resume comes to the same stop, and a follow-up
    starts again.

    Args:
        state: A pydantic model, a dataclass or a TypedDict.
        nodes: By name: functions of `(state)` or `(run, state)` that return a dict of updates,
            agents, teams, or a `Node` that holds one of those.
        start: Where to begin, given as any edge is.
        edges: For each node: a name, a list of names to run in parallel, or a function of the
            state typed `-> Literal[...]`.
        on_error: For a node, where to go if it fails. The state's `error` field is told why.
        merge: For a field, a function `(current, update)` that combines each write with it.
        stops: Named ends, as a list or with the status that each gives the run.
        max_visits: The most times that one node may run, for all nodes or by name.
        input: The fields that a model may set when it gives this graph a task. By default, the
            required ones, or the first of a TypedDict. An input that is no dict goes to the first.
        output: A field's name or a function of the state, to give in place of the state. The
            state then stays private, so a run that pauses or fails has no output.
        tools: Those that its function nodes call.
    """

    @checks_options(BadTeam)
    def __init__(
        self,
        state: Any,
        *,
        nodes: _ByName,
        start: Any,
        edges: _ByName,
        on_error: _ByName | None = None,
        merge: _Merges | None = None,
        stops: _Stops = (),
        max_visits: _Visits = _MAX_VISITS,
        input: InputNames | None = None,
        output: str | Callable[[Any], Any] | None = None,
        tools: Sequence[Tool] = (),
        name: str | None = None,
        returns: Any = None,
        description: str = "",
        many_writers: Flag = False,
    ) -> None:
        self.naming = naming_of(name, "graph")
        name = "graph" if name is None else name
        self.name = name
        self.description = description
        self.many_writers = many_writers
        self.state = StateType(state)
        self.tools = checked_tools(tools, name)
        self.stops = _checked_stops(stops)
        inputs = [input] if isinstance(input, str) else [*(input or self.state.needed)]
        self.nodes = self._bound(nodes, inputs)
        self.start = Edge.of(start, "start")
        self.edges = {
            source: Edge.of(edge, f"The edge from '{source}'") for source, edge in edges.items()
        }
        self.on_error = dict(on_error or {})
        self.wiring = Wiring(self.nodes, self.start, self.edges, self.on_error, self.stops)
        self.max_visits = _checked_visits(max_visits, list(self.nodes))
        self.merges = {**self.state.merges(), **(merge or {})}
        self.input = inputs[0]
        if output is None and returns not in (None, state):
            output = self._field_for(returns)
        self.output = output
        for field in (*self.merges, *inputs, *([] if callable(output) else [output])):
            if field is not None and not self.state.has(field):
                valid = ", ".join(self.state.hints)
                raise BadTeam(f"The state has no field {field!r:.80}. Its fields are: {valid}.")
        self.inputs = self.state.inputs(inputs)
        if returns in (None, state):
            returns = self.state.kind if output is None else self.state.hints.get(output)  # type: ignore[arg-type]
        self.returns = returns
        self.agents = distinct(node.team for node in self.nodes.values() if node.team is not None)
        self.shape = self._shape()
        # One more parallel branch would move the recorded steps, and one more choice would not.
        ways = (name for name, edge in self.edges.items() if edge.choose or len(edge.targets) == 1)
        self.shape_may_grow = [f"edge from '{name}'" for name in ways]
        self.shape_may_grow += [f"node '{name}'" for name in self.nodes]
        check_team(self)

    @property
    def _validates_output(self) -> bool:
        """Whether the output is the state or one of its fields, and so is valid already."""
        if isinstance(self.output, str) and (wanted := returns_adapter(self)):
            return self.returns == self.state.hints.get(self.output) or accepts_output_of(
                declared(wanted).root, self.state.schema_of(self.output)
            )
        return self.output is None and self.returns is self.state.kind

    async def lead(self, run: Run, input: Any) -> Any:
        if isinstance(input, ModelTask):
            input = self.inputs.read(input)
        return await Walk(self, run).through(input)

    def run(self, state: Any, *, model: Model | str | None = None) -> Any:
        """The output, with nothing stored. `model` serves the agents that have none."""
        return output_of(run_once(run_alone(self, state, model)), self.name)

    def _diagram_outline(self) -> Outline:
        links = []
        sources: dict[str | Mark, Edge] = {Mark.START: self.start}
        for source, edge in (*sources.items(), *self.edges.items()):
            kind = "always" if edge.choose is None else "choice"
            links += [Link(source, _end(target), kind=kind) for target in edge.targets]  # type: ignore[arg-type]
        links += [Link(a, _end(b), "on error", "recovery") for a, b in self.on_error.items()]
        notes = {name: "for each item" for name, node in self.nodes.items() if node.each}
        boxes = {name: node.team for name, node in self.nodes.items()}
        return Outline(boxes, links, stops=tuple(self.stops), notes=notes)

    def _bound(self, nodes: Mapping[str, Any], inputs: Sequence[str]) -> dict[str, BoundNode]:
        for name in nodes:
            if check_name(name, "A node's name", BadTeam) in (END, *self.stops):
                raise BadTeam(f"'{name}' names both a node and an end. Rename the node.")
        given = {name: n if isinstance(n, Node) else Node(n) for name, n in nodes.items()}
        teams = teams_among({name: node.worker for name, node in given.items()})
        return {
            name: BoundNode(name, n, teams.get(name), self.state, inputs)
            for name, n in given.items()
        }

    def _field_for(self, returns: Any) -> str | None:
        """The field that holds the output, or None if the output is made of several."""
        typed = self.state.fields_of_type(returns)
        typed = [name for name in typed if name != self.input or is_record(returns)]
        found = [name for name in typed if name in ANSWER_FIELDS] or typed
        if len(found) == 1:
            return found[0]
        if is_record(returns) or returns is dict:
            return None
        raise BadTeam(f"No one field of '{self.name}' has its returns type. Name it in output=.")

    def _shape(self) -> dict[str, str]:
        shape = {f"merge of '{field}'": "" for field in self.merges}
        shape["state fields"] = ", ".join(sorted(self.state.hints))
        shape["start"] = ", ".join(self.start.targets)
        for name, node in self.nodes.items():
            edge = self.edges[name]
            worker = node.team.name if node.team else "function"
            shape[f"node '{name}'"] = f"{worker} for each" if node.each else worker
            joint = " or " if edge.choose else ", "
            shape[f"edge from '{name}'"] = joint.join(edge.targets)
        return shape | {f"recovery from '{a}'": b for a, b in self.on_error.items()}

    def __repr__(self) -> str:
        return f"Graph({self.name!r}, nodes=[{', '.join(self.nodes)}])"


def _end(target: str) -> str | Mark:
    return Mark.END if target == END else target


def _checked_stops(stops: _Stops) -> dict[str, str]:
    for name in stops:
        check_name(name, "A stop's name", BadTeam)
    return dict(stops) if isinstance(stops, Mapping) else dict.fromkeys(stops, "completed")


def _checked_visits(given: Any, nodes: Sequence[str]) -> dict[str, int]:
    caps = given if isinstance(given, Mapping) else dict.fromkeys(nodes, given)
    if unknown := [name for name in caps if name not in nodes]:
        raise BadTeam(f"max_visits names {unknown[0]!r:.80}. The nodes are: {', '.join(nodes)}.")
    return {name: caps.get(name, _MAX_VISITS) for name in nodes}
