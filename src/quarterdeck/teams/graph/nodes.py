"""A graph's nodes: what each is given from the state, and where its output goes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import EnumType
from typing import Any, Literal, get_origin

from pydantic import BaseModel

from quarterdeck.core.errors import BadTeam, StepFailed
from quarterdeck.kernel.roster import returns_adapter
from quarterdeck.kernel.run import Run
from quarterdeck.teams.graph.state_type import (
    ANSWER_FIELDS,
    Snapshot,
    StateType,
    Updates,
    is_record,
)
from quarterdeck.teams.inputs import seen_by
from quarterdeck.teams.members import StateFunction, delegate_state
from quarterdeck.values.codec import encode
from quarterdeck.values.declared import declared


@dataclass(frozen=True, slots=True)
class Node:
    """A function, agent or team, with a choice of what goes in and where its output goes.

    Without `output`, an agent's or team's output goes to the first of these that exists, or else
    only to the journal:

    - the field named like the node, or like the agent;
    - the one field of its `returns` type, if that is a model, dataclass, enum or `Literal`;
    - the fields of its `returns` model, if the state has them all, or those that a nested graph
      shares;
    - a field named `answer`, `output` or `result`.

    Args:
        task: For an agent or team: a field's name, or a function of the state (and of the item,
            with `each`). By default it is the item or the whole state, of which a remote agent
            gets only the graph's `input` fields.
        output: A field's name, or a function from the output to a dict of updates.
        each: A list field's name, or a function from the state to a list. The node runs once for
            each item, in parallel. A function node then takes the item last. The `output` field
            gets the list of all the outputs.
    """

    worker: Any
    _: KW_ONLY
    task: str | Callable[..., Any] | None = None
    output: str | Callable[[Any], Mapping[str, Any]] | None = None
    each: str | Callable[[Any], Any] | None = None


def ask_user(question: str | Callable[[Any], str], *, output: str) -> Node:
    """A node that pauses the run until the user answers, and puts the answer in `output`."""

    async def ask(run: Run, state: Any) -> str:
        return await run.ask(question(state) if callable(question) else question)

    return Node(ask, output=output)


class BoundNode:
    """A node, checked against its graph's state type."""

    def __init__(
        self, name: str, node: Node, team: Any, state: StateType, inputs: Sequence[str]
    ) -> None:
        what = f"The node '{name}'"
        for option in ("task", "output", "each"):
            value = getattr(node, option)
            if not (value is None or callable(value) or (type(value) is str and state.has(value))):
                raise BadTeam(
                    f"{what} has {option}={value!r:.80}. Give a function, or one of the state's "
                    f"fields: {', '.join(state.hints)}."
                )
        if team is None and node.task is not None:
            raise BadTeam(f"{what} is a function, which is given the state. Remove its task=.")
        self.name = name
        self.team = team
        self.state = state
        self._inputs = inputs
        self.task = node.task
        self.each = node.each
        self.output = node.output
        takes = ("state",) if node.each is None else ("state", "item")
        self.function = None if team is not None else StateFunction.of(node.worker, what, takes)
        if team is not None and node.output is None:
            self.output = self._natural_output()

    def items(self, state: Any) -> list[Any]:
        items = self._read(self.each, state)
        if not isinstance(items, list | tuple):
            raise StepFailed(f"each= must give a list, not {items!r:.80}.")
        return list(items)

    def work(
        self, run: Run, then: Callable[[Any], Any], state: Any, *item: Any
    ) -> Callable[[], Any]:
        """The step that runs the worker, and gives `then` of its output."""
        if self.function is not None:
            return self.function.step(run, then, state, *item)

        async def delegate() -> Any:
            task = self._task(state, *item)
            reason = f"node '{self.name}'"
            return then(await delegate_state(run, self.team, task, reason, True))

        return delegate

    def updates(self, output: Any) -> Any:
        if isinstance(self.output, str):
            update = {self.output: output}
            return Updates(update, update) if self._has_validated(self.output) else update
        return output if self.output is None else self.output(output)

    def _task(self, state: Any, *item: Any) -> Any:
        if self.task is not None:
            return self._read(self.task, state, *item)
        if item:
            return item[0]
        inner = getattr(self.team, "state", None)
        fields = self.state.fields(state).items()
        if isinstance(inner, StateType):
            shared = {name: value for name, value in fields if inner.has(name)}
            return Updates(shared, inner.shares_with(self.state))
        filled = {name: value for name, value in fields if encode(value) not in (None, "", [], {})}
        return seen_by(self.team, filled, self._inputs)

    def _read(self, source: Any, state: Any, *item: Any) -> Any:
        return source(state, *item) if callable(source) else self.state.fields(state).get(source)

    def _natural_output(self) -> str | Callable[[Any], Mapping[str, Any]]:
        state = self.state
        returns = getattr(self.team, "returns", None)
        inner = getattr(self.team, "state", None)
        gives_state = isinstance(inner, StateType) and returns is inner.kind
        for name in (self.name, self.team.name):
            if state.has(name) and not (gives_state and state.kind is dict):
                return str(name)
        # Not for an int or the like: a field could have that type by chance.
        is_own = (
            is_record(returns) or isinstance(returns, EnumType) or get_origin(returns) is Literal
        )
        if is_own and len(typed := state.fields_of_type(returns)) == 1:
            return typed[0]
        fields = getattr(returns, "model_fields", None)
        if gives_state or (fields and all(map(state.has, fields))):
            return self._shared_fields
        return next(filter(state.has, ANSWER_FIELDS), self._shared_fields)

    def _shared_fields(self, output: Any) -> Mapping[str, Any]:
        if isinstance(inner := getattr(self.team, "state", None), StateType):
            output = inner.fields(output) if self.team.returns is inner.kind else output
        fields = dict(output) if isinstance(output, BaseModel | Mapping) else {}
        shared = {name: value for name, value in fields.items() if self.state.has(name)}
        source = returns_adapter(self.team)
        return Snapshot(shared, self.state.shares_with(source) if source else ())

    def _has_validated(self, field: str) -> bool:
        """Whether the node's team has validated its output as this field would."""
        source = returns_adapter(self.team)
        if source is None or self.each is not None or self.state.is_plain:
            return False
        return self.state.takes_as_valid(field, declared(source).root)
