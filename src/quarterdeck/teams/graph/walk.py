"""One pass through a graph: the state that it starts from, and its nodes, forks and joins."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

from quarterdeck.core.errors import StepFailed, without_private
from quarterdeck.kernel.run import Run
from quarterdeck.teams.graph.edges import END, Edge, Wiring
from quarterdeck.teams.graph.graph_state import GraphState
from quarterdeck.teams.graph.nodes import BoundNode
from quarterdeck.teams.graph.state_type import StateType, Updates
from quarterdeck.teams.inputs import earlier_fields
from quarterdeck.teams.members import cycle_in
from quarterdeck.teams.outline import choice_step
from quarterdeck.teams.state import Delta, same
from quarterdeck.values import declared
from quarterdeck.values.codec import decode, encode

_FORM = "(form)"
_AGAIN = "(again)"


class TooManyVisits(StepFailed):
    """A node has run as often as it may."""

    fault = "max_visits"


class Layout(Protocol):
    """A graph, once it has been checked."""

    name: str
    state: StateType
    nodes: dict[str, BoundNode]
    start: Edge
    edges: dict[str, Edge]
    wiring: Wiring
    on_error: dict[str, str]
    stops: dict[str, str]
    merges: dict[str, Callable[[Any, Any], Any]]
    max_visits: dict[str, int]
    input: str
    output: str | Callable[[Any], Any] | None
    returns: Any


class Walk:
    def __init__(self, graph: Layout, run: Run) -> None:
        self.graph = graph
        self.run = run
        self.visits: Counter[str] = Counter()
        self.unfinished: list[str] = []  # the failures whose recovery edge led straight to a stop
        self.recent: deque[str] = deque(maxlen=2 * len(graph.nodes))

    async def through(self, input: Any) -> Any:
        graph = self.graph
        run = self.run
        earlier = earlier_fields(run, graph.name, graph.input)
        values = await starting_values(run, graph.state, graph.input, input, earlier)
        state = GraphState(graph.state, graph.merges, values)
        if graph.output is None:
            run.so_far(state.values)
        front = await self.next_of("", graph.start, state)
        if stops := await self.follow(front, graph.nodes, state, ""):
            stop = min(stops, key=lambda name: graph.stops[name] == "completed")
            if (status := graph.stops[stop]) != "completed":
                if isinstance(graph.output, str):
                    run.so_far(state.values.get(graph.output))
                failure = StepFailed(stop, status="blocked" if status == "blocked" else "failed")
                failure.positions = self.unfinished
                raise failure
            run.conclude(stop)
        if callable(graph.output):
            return graph.output(state.view())
        if graph.output is not None:
            return state.values.get(graph.output)
        return state.view() if graph.returns is graph.state.kind else state.values

    async def follow(
        self, front: Sequence[str], mine: Container[str], state: GraphState, fork: str
    ) -> list[str]:
        """Run the nodes of one branch. Returns the joins and stops that it came to."""
        reached: list[str] = []
        while True:
            reached += [name for name in front if name not in mine and name != END]
            front = [name for name in dict.fromkeys(front) if name in mine]
            if not front or not self.graph.stops.keys().isdisjoint(reached):
                return reached
            if len(front) == 1:
                fork = front[0]
                front = await self.visit(front[0], state)
                continue
            plan = self.graph.wiring.branches(front, fork)
            forks = [state.fork() for _ in plan]
            ends = await self.run.gather(
                *(
                    self.follow([name], {each for each in own if each in mine}, branch, fork)
                    for (name, own), branch in zip(plan.items(), forks, strict=True)
                )
            )
            state.join(forks)
            front = [name for name in front if name not in plan]
            front += [name for some in ends for name in some]

    async def visit(self, name: str, state: GraphState) -> Sequence[str]:
        """Run one node, and return those that follow it."""
        graph = self.graph
        run = self.run
        node = self.graph.nodes[name]
        self.count(name)
        if node.each is None:
            work = node.work(run, lambda output: state.delta(node.updates(output)), state.view())
        else:
            work = partial(self.fan_out, node, state)
        try:
            state.take(name, await run.step(work, name=name))
        except StepFailed as error:
            if name not in graph.on_error:
                raise
            if graph.on_error[name] in graph.stops:
                self.unfinished += error.positions
            if graph.state.has("error"):
                state.take(name, state.delta({"error": without_private(str(error))}))
            return [graph.on_error[name]]
        return await self.next_of(name, graph.edges[name], state)

    async def fan_out(self, node: BoundNode, state: GraphState) -> Any:
        run = self.run
        items = node.items(state.view())
        names = [f"{node.name}[{number}]" for number in range(len(items))]
        collects = isinstance(node.output, str)

        def outcome(output: Any) -> Any:
            return output if collects else state.delta(node.updates(output))

        async def one(name: str, view: Any, item: Any) -> Any:
            return await run.step(node.work(run, outcome, view, item), name=name)

        outcomes = await run.gather(*map(one, names, state.views(len(items)), items))
        if collects:
            return state.delta(node.updates(outcomes))
        deltas: Mapping[str, Delta] = dict(zip(names, outcomes, strict=True))
        return state.combined(deltas)

    async def next_of(self, source: str, edge: Edge, state: GraphState) -> Sequence[str]:
        if edge.choose is None:
            return edge.targets
        choose = edge.choose.step(self.run, edge.checked, state.view())
        chosen: list[str] = await self.run.step(choose, name=choice_step(source))
        return chosen

    def count(self, name: str) -> None:
        self.recent.append(name)
        self.visits[name] += 1
        if self.visits[name] > (cap := self.graph.max_visits[name]):
            raise TooManyVisits(
                f"Stopped at max_visits={cap} for '{name}', in the cycle "
                f"{cycle_in(list(self.recent)) or name}. Resume with a higher max_visits to go on.",
                status="budget_exhausted",
            )


async def starting_values(
    run: Run, kind: StateType, field: str, input: Any, earlier: Mapping[str, Any]
) -> dict[str, Any]:
    """The input as a state. What validation adds is journaled: a default may be the time."""
    valid = input.valid if isinstance(input, Updates) else frozenset[str]()
    if declared.is_record(input) and isinstance(input, kind.kind):
        input = kind.fields(input)
        valid = frozenset(kind.hints)
    as_given = isinstance(input, dict) and not kind.is_plain
    given = input if as_given else decode(encode(input, "input"))
    given = given if isinstance(given, dict) else {} if given is None else {field: given}
    kept = {name: value for name, value in _by_field(kind, earlier).items() if kind.has(name)}
    given = kept | _by_field(kind, given)
    plain = decode(encode(given, "input")) if as_given else given

    def validated() -> dict[str, Any]:
        if kind.is_plain:
            return kind.validate(given, False)
        return kind.revised({name: given[name] for name in valid}, given)

    async def beyond_input() -> Any:
        values = validated()
        if kind.is_plain:
            encode(values, "input", is_new=True)  # validation may have made a vast number of text
            return {name: value for name, value in values.items() if name not in given}
        new = {n: v for n, v in values.items() if n not in plain or not same(v, plain[n])}
        notes = {name: kind.notes(name, value) for name, value in new.items()}
        # A secret is not stored: it comes from the input or from its default, as it did now.
        again = [name for name in new if any("lost" in note for note in notes[name])]
        form = [note for name in new if name not in again for note in notes[name]]
        return {name: new[name] for name in new if name not in again} | {_FORM: form, _AGAIN: again}

    stored = await run.step(beyond_input, name="(input)")
    form = stored.pop(_FORM, None)
    again = stored.pop(_AGAIN, [*given])
    if kind.is_plain:
        return kind.validate(
            {**given, **stored} if form is not None else {**stored, **given}, False
        )
    values = plain | kind.built(stored, form)
    if again or (
        (kind.is_model or kind.is_dataclass) and values.keys() != kind.hints.keys()
    ):  # or it has gained a field
        fresh = validated()
        values = fresh | {n: v for n, v in values.items() if n in fresh and n not in again}
    return values


def _by_field(kind: StateType, given: Mapping[str, Any]) -> dict[str, Any]:
    return {n if kind.has(n) else kind.aliases.get(n, n): value for n, value in given.items()}
