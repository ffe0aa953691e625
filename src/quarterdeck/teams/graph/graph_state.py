"""A graph's state: validated on every write, forked for parallel branches and joined again.

Its deltas have two more parts. `merge` holds updates for the fields that have a merge function.
`same` names the fields that were written with the value they had, which can still conflict.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from quarterdeck.core.codec import decode, encode
from quarterdeck.core.errors import StepFailed, describe
from quarterdeck.kernel.run import Run
from quarterdeck.teams.graph.nodes import Snapshot
from quarterdeck.teams.graph.state import Delta, State, same, updated
from quarterdeck.teams.graph.state_type import StateType

_Writes = Sequence[tuple[str, Delta]]
"""Deltas in order, each with the node that made it."""

_PURE = (operator.add, operator.or_, max, min)


async def starting_values(
    run: Run, kind: StateType, field: str, input: Any, earlier: Mapping[str, Any]
) -> dict[str, Any]:
    """The input as a state. Its defaults are journaled, since one may be a clock or a new id."""
    given = input if input is None or isinstance(input, str) else decode(encode(input, "input"))
    given = given if isinstance(given, dict) else {} if given is None else {field: given}
    kept = {name: value for name, value in _by_field(kind, earlier).items() if kind.has(name)}
    given = kept | _by_field(kind, given)

    async def defaults() -> Any:
        return {
            name: value for name, value in kind.validate(given, False).items() if name not in given
        }

    return kind.validate({**await run.step(defaults, name="(input)"), **given}, False)


def _by_field(kind: StateType, given: Mapping[str, Any]) -> dict[str, Any]:
    return {n if kind.has(n) else kind.aliases.get(n, n): value for n, value in given.items()}


class GraphState:
    def __init__(
        self,
        kind: StateType,
        merges: Mapping[str, Callable[[Any, Any], Any]],
        values: Mapping[str, Any],
    ) -> None:
        self._kind, self._merges, self._state = kind, merges, State(values, records=True)
        self.values = self._state.values
        self._writes: list[tuple[str, Delta]] | None = None  # only a fork keeps them
        self._checked: tuple[Delta, dict[str, Any]] | None = None  # saves validating twice

    def view(self) -> Any:
        """The state as its type, for a user's function."""
        return self._kind.make(self._state.lend())

    def views(self, count: int) -> list[Any]:
        """One for each item of a fan-out. Each has its own containers; their items are shared."""
        lent = self._state.lend()
        copies = ({name: copy.copy(value) for name, value in lent.items()} for _ in range(count))
        return [self._kind.make(values) for values in copies]

    def delta(self, updates: Any) -> Delta:
        """What to journal for a node's updates. Raises `StepFailed` if they are not valid."""
        kind = self._kind
        if (kind.is_model or kind.is_dataclass) and isinstance(updates, kind.kind):
            updates = Snapshot(kind.fields(updates))
        if not isinstance(updates, Mapping | None):
            raise StepFailed(f"a node returns a dict of updates or None, not {updates!r:.80}.")
        if isinstance(updates, Snapshot):
            delta = self._state.changes(updates)
            for field, added in list(delta.get("extend", {}).items()):
                if (
                    field in self._merges
                    and self._merged(self.values, field, added) == updates[field]
                ):
                    delta.setdefault("merge", {})[field] = delta["extend"].pop(field)
        else:
            plain = {k: v for k, v in (updates or {}).items() if k not in self._merges}
            delta = self._state.changes(plain)
            if unchanged := [k for k in plain if not any(k in part for part in delta.values())]:
                delta["same"] = unchanged
            if merged := {k: v for k, v in (updates or {}).items() if k in self._merges}:
                delta["merge"] = merged
        stored = decode(encode(delta, "the update"))
        try:
            self._checked = stored, self._after(self.values, stored, strict=None)
        except StepFailed:  # a strict type refuses the stored form of a value that it accepts
            self._after(self.values, delta, strict=None)
            self._checked = stored, self._after(self.values, stored)
        return delta

    def combined(self, deltas: Mapping[str, Delta]) -> Delta:
        """One delta for the items of a fan-out, checked as a whole."""
        _refuse_conflicts([[write] for write in deltas.items()])
        together: Delta = {"each": list(deltas.values())}
        self._after(self.values, together)
        return together

    def take(self, node: str, delta: Delta) -> None:
        checked, self._checked = self._checked, None
        new = checked[1] if checked and same(checked[0], delta) else self._after(self.values, delta)
        self._state.apply(self._state.changes(new))
        if self._writes is not None:
            self._writes.append((node, delta))

    def fork(self) -> GraphState:
        branch = GraphState(self._kind, self._merges, self.values)
        branch._writes = []
        return branch

    def join(self, forks: Sequence[GraphState]) -> None:
        """Take the branches' writes in the order of the branches, whichever finished first."""
        branches, self._checked = [fork._writes or [] for fork in forks], None
        _refuse_conflicts(branches)
        writes = [write for branch in branches for write in branch]
        new = self._after(self.values, {"each": [delta for _, delta in writes]})
        self._state.apply(self._state.changes(new))
        if self._writes is not None:
            self._writes += writes

    def _after(
        self, values: Mapping[str, Any], delta: Delta, strict: bool | None = False
    ) -> dict[str, Any]:
        return self._kind.validate(self._applied(dict(values), delta), strict)

    def _applied(self, values: dict[str, Any], delta: Delta) -> dict[str, Any]:
        for part in delta.get("each", ()):
            self._applied(values, part)
        values |= updated(values, delta)
        for field, update in delta.get("merge", {}).items():
            values[field] = self._merged(values, field, update) if field in values else update
        return values

    def _merged(self, values: Mapping[str, Any], field: str, update: Any) -> Any:
        merge, current = self._merges[field], values[field]
        if merge not in _PURE:  # it may change its arguments
            current, update = self._state.copy_of(current), self._state.copy_of(update)
        try:
            return merge(current, update)
        except Exception as error:
            raise StepFailed(f"the merge of '{field}' failed: {describe(error)}") from error


def _fields(delta: Delta, parts: Iterable[str]) -> list[str]:
    inner = [field for part in delta.get("each", ()) for field in _fields(part, parts)]
    return [*inner, *(field for part in parts for field in delta.get(part, ()))]


def _refuse_conflicts(branches: Sequence[_Writes]) -> None:
    """Two branches may write one field only if both writes are merged."""
    first: dict[str, tuple[int, str, bool]] = {}
    for number, writes in enumerate(branches):
        for node, delta in writes:
            whole = _fields(delta, ("set", "extend", "within", "same"))
            for field in (*whole, *_fields(delta, ("merge",))):
                branch, other, replaced = first.setdefault(field, (number, node, field in whole))
                if branch != number and (replaced or field in whole):
                    raise StepFailed(
                        f"Conflict: '{other}' and '{node}' both wrote '{field}' in parallel. Give "
                        f"each its own field, or declare merge={{'{field}': function}}."
                    )
