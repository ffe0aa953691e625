"""A graph's state: validated on every write, forked for parallel branches and joined again.

Its deltas have two more parts. `merge` holds updates for the fields that have a merge function.
`same` names the fields that were written with the value they had, which can still conflict.

Unless the fields that it writes are plain, a delta holds values as they were after validation, and
a `form` with which they are built again. It then has up to three more parts: `derived` is what
validators wrote besides, `entries` stands for `within` where a dict's new values are not plain
data, and `item` stands for `merge` where the update is one item of a list.
"""

from __future__ import annotations

import contextlib
import copy
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from quarterdeck.core.errors import StepFailed, describe_failure
from quarterdeck.teams.graph.state_type import InvalidState, Snapshot, StateType
from quarterdeck.teams.state import Delta, State, same, updated
from quarterdeck.values.codec import decode, encode
from quarterdeck.values.kept import Kept, whole

_Writes = Sequence[tuple[str, Delta]]
"""Deltas in order, each with the node that made it."""

_TYPED_PARTS = ("set", "extend", "entries", "merge", "item", "derived")
_PURE = (operator.add, operator.or_, max, min)


class GraphState:
    def __init__(
        self,
        kind: StateType,
        merges: Mapping[str, Callable[[Any, Any], Any]],
        values: Mapping[str, Any],
    ) -> None:
        self._kind = kind
        self._merges = merges
        self._state = State(values, records=True)
        self.values = self._state.values
        self._writes: list[tuple[str, Delta]] | None = None  # only a fork keeps them
        self._checked: tuple[Delta, dict[str, Any]] | None = None  # saves validating twice

    def view(self) -> Any:
        """The state as its type, for a user's function."""
        return self._kind.lent(self._state.lend())

    def views(self, count: int) -> list[Any]:
        """One for each item of a fan-out. Each has its own containers; their items are shared."""
        lent = self._state.lend()
        copies = ({name: copy.copy(value) for name, value in lent.items()} for _ in range(count))
        return [self._kind.lent(values) for values in copies]

    def delta(self, updates: Any) -> Delta:
        """What to journal for a node's updates. Raises `StepFailed` if they are not valid."""
        kind = self._kind
        if (kind.is_model or kind.is_dataclass) and isinstance(updates, kind.kind):
            updates = kind.snapshot(updates)
        if not isinstance(updates, Mapping | None):
            raise InvalidState(f"a node returns a dict of updates or None, not {updates!r:.80}.")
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
        if not kind.are_plain(updates or ()):
            return self._valid(delta, getattr(updates, "valid", ()))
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
        self._after(self.values, decode(encode(together)))
        return together

    def take(self, node: str, delta: Delta) -> None:
        checked = self._checked
        self._checked = None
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
        branches = [fork._writes or [] for fork in forks]
        self._checked = None
        _refuse_conflicts(branches)
        writes = [write for branch in branches for write in branch]
        new = self._after(self.values, {"each": [delta for _, delta in writes]})
        self._state.apply(self._state.changes(new))
        if self._writes is not None:
            self._writes += writes

    def _after(
        self, values: Mapping[str, Any], delta: Delta, strict: bool | None = False
    ) -> dict[str, Any]:
        kind = self._kind
        if kind.is_plain:
            return kind.validate(self._applied(dict(values), delta), strict)
        if "each" in delta:
            return self._joined(values, list(_singly(delta)))
        if "form" not in delta:  # it writes plain fields, or release 1 stored it
            return kind.revised(values, self._applied(dict(values), delta))
        built = self._built(delta)
        return {**self._applied(dict(values), built), **built.get("derived", {})}

    def _valid(self, delta: Delta, valid: Iterable[str]) -> Delta:
        """A node's delta after its one validation."""
        kind = self._kind
        old = self.values
        given = self._applied(dict(old), delta)
        new = kind.revised(old | {name: given[name] for name in valid}, given)
        merged = {}
        items = {}
        for field, update in delta.get("merge", {}).items():
            if self._is_item(field, update, new[field]):
                items[field] = new[field][-1:]
                continue
            merged[field] = self._valid_update(field, update, given[field], new)
            if any("lost" in note for note in kind.notes(field, merged[field])):
                merged[field] = decode(encode(update, "the update"))  # not of the field's type
        written = _fields(delta, ("set", "extend", "within"))
        stored = self._state.changes({field: new[field] for field in written})
        for field, change in list(stored.get("within", {}).items()):
            if not same(change, decode(encode(change, "the update"))):  # it holds a class
                stored["entries"] = stored.get("entries", {}) | {
                    field: {key: new[field][key] for key in updated(old[field], change)}
                }
                del stored["within"][field]
        stored |= {"merge": merged, "item": items}
        stored["same"] = [*delta.get("same", ()), *(f for f in written if same(new[f], old.get(f)))]
        made = self._applied(dict(old), stored)
        stored["derived"] = {f: v for f, v in new.items() if f not in made or not same(v, made[f])}
        notes = [
            note
            for part in _TYPED_PARTS
            for field, value in stored.get(part, {}).items()
            for note in kind.notes(field, value, part)
        ]
        whole(Kept(None, notes))
        return {part: change for part, change in stored.items() if change} | {"form": notes}

    def _is_item(self, field: str, update: Any, valid: Any) -> bool:
        """Whether a merge took the update as one more item of its list."""
        if isinstance(update, list | tuple) or type(valid) is not list or field not in self.values:
            return False
        return len(valid) == len(self.values[field]) + 1 and same(
            self._merged(self.values, field, valid[-1]), valid
        )

    def _valid_update(self, field: str, update: Any, given: Any, new: dict[str, Any]) -> Any:
        """An update to a merged field, as validation has made it."""
        valid = new[field]
        kind = self._kind
        if same(valid, given):
            return update
        if isinstance(update, list | tuple) and isinstance(valid, list | tuple):
            added = valid[-len(update) :]
            if field not in self.values or same(self._merged(self.values, field, added), valid):
                return added
        if isinstance(update, dict) and isinstance(valid, dict) and update.keys() <= valid.keys():
            return {key: valid[key] for key in update}
        with contextlib.suppress(StepFailed):
            if field in self.values and not same(
                kind.validate_field(field, copy.deepcopy(valid)), valid
            ):
                # Its validator converts, so it is for the update alone and not for the total.
                update = kind.validate_field(field, update)
                new[field] = self._merged(self.values, field, update)
        return update

    def _built(self, delta: Delta) -> Delta:
        kind = self._kind
        parts = (part for part in _TYPED_PARTS if part in delta)
        return delta | {part: kind.built(delta[part], delta["form"], part) for part in parts}

    def _joined(self, old: Mapping[str, Any], deltas: Sequence[Delta]) -> dict[str, Any]:
        """Valid writes taken together, which the validators of a whole may still refuse."""
        kind = self._kind
        values = dict(old)
        for delta in deltas:
            if "form" in delta:
                self._applied(values, self._built(delta))
            else:
                values = self._after(values, delta)
        derived = {field for delta in deltas for field in delta.get("derived", ())}
        for field in dict.fromkeys(_fields({"each": deltas}, ("merge", "item"))):
            try:
                checked = kind.validate_field(field, copy.deepcopy(values[field]))
            except StepFailed:
                if all(self._passes_again(field, old, delta) for delta in deltas):
                    raise
            else:
                if field in derived:
                    values[field] = checked
        again = kind.derived(values)
        return values | {field: again[field] for field in derived}

    def _passes_again(self, field: str, old: Mapping[str, Any], delta: Delta) -> bool:
        """Whether the field's validators accept their own output, after this one write."""
        alone = {key: change for key, change in delta.items() if key in ("merge", "item", "form")}
        values = self._after(old, alone)
        try:
            return field not in values or same(
                self._kind.validate_field(field, copy.deepcopy(values[field])), values[field]
            )
        except StepFailed:
            return False

    def _applied(self, values: dict[str, Any], delta: Delta) -> dict[str, Any]:
        for part in delta.get("each", ()):
            self._applied(values, part)
        values |= updated(values, delta)
        values |= {field: values[field] | more for field, more in delta.get("entries", {}).items()}
        items = {field: item for field, [item] in delta.get("item", {}).items()}
        for field, update in (delta.get("merge", {}) | items).items():
            values[field] = self._merged(values, field, update) if field in values else update
        return values

    def _merged(self, values: Mapping[str, Any], field: str, update: Any) -> Any:
        merge = self._merges[field]
        current = values[field]
        if merge not in _PURE:  # it may change its arguments
            current = self._state.copy_of(current)
            update = self._state.copy_of(update)
        try:
            return merge(current, update)
        except Exception as error:
            raise InvalidState(
                f"the merge of '{field}' failed: {describe_failure(error)}"
            ) from error


def _singly(delta: Delta) -> Iterator[Delta]:
    for part in delta["each"]:
        yield from _singly(part) if "each" in part else [part]


def _fields(delta: Delta, parts: Iterable[str]) -> list[str]:
    inner = [field for part in delta.get("each", ()) for field in _fields(part, parts)]
    return [*inner, *(field for part in parts for field in delta.get(part, ()))]


def _refuse_conflicts(branches: Sequence[_Writes]) -> None:
    """Two branches may write one field only if both writes are merged."""
    first: dict[str, tuple[int, str, bool]] = {}
    for number, writes in enumerate(branches):
        for node, delta in writes:
            replaces = _fields(delta, ("set", "extend", "within", "entries", "same"))
            for field in (*replaces, *_fields(delta, ("merge", "item"))):
                branch, other, replaced = first.setdefault(field, (number, node, field in replaces))
                if branch != number and (replaced or field in replaces):
                    raise InvalidState(
                        f"Conflict: '{other}' and '{node}' both wrote '{field}' in parallel. Give "
                        f"each its own field, or declare merge={{'{field}': function}}."
                    )
