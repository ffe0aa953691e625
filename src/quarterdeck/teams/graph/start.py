"""The state that a graph starts from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from quarterdeck.kernel.run import Run
from quarterdeck.teams.graph.state import same
from quarterdeck.teams.graph.state_type import StateType, Updates
from quarterdeck.values import declared
from quarterdeck.values.codec import decode, encode

_FORM, _AGAIN = "(form)", "(again)"


async def starting_values(
    run: Run, kind: StateType, field: str, input: Any, earlier: Mapping[str, Any]
) -> dict[str, Any]:
    """The input as a state. What validation adds is journaled: a default may be the time."""
    valid = input.valid if isinstance(input, Updates) else frozenset[str]()
    if declared.is_record(input) and isinstance(input, kind.kind):
        input, valid = kind.fields(input), frozenset(kind.hints)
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
            return {name: value for name, value in values.items() if name not in given}
        new = {n: v for n, v in values.items() if n not in plain or not same(v, plain[n])}
        notes = {name: kind.notes(name, value) for name, value in new.items()}
        # A secret is not stored: it comes from the input or from its default, as it did now.
        again = [name for name in new if any("lost" in note for note in notes[name])]
        form = [note for name in new if name not in again for note in notes[name]]
        return {name: new[name] for name in new if name not in again} | {_FORM: form, _AGAIN: again}

    stored = await run.step(beyond_input, name="(input)")
    form, again = stored.pop(_FORM, None), stored.pop(_AGAIN, [*given])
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
