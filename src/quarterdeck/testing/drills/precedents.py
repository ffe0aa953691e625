"""A write beside the writes and rejections that came before it, in any run on its store.

What a write is about is worked out here afresh from its arguments. The gate's own marks are not
used, so that a mistake in them is found.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from quarterdeck.core.results import EarlierWrite
from quarterdeck.testing.drills.seen import (
    Attempt,
    Broken,
    Moment,
    Position,
    Yes,
    as_stored,
    call_text,
    shortfall,
)
from quarterdeck.tools.context import Arguments
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json

_A_FULL_LIST = 10  # an item that shows so many earlier writes may only count the others
_FLOORS = ("minimum", "exclusiveMinimum", "const", "enum")
_CEILINGS = ("maximum", "exclusiveMaximum")


@dataclass(frozen=True, slots=True)
class About:
    """A call, and where it was made. `message` counts the user's messages in its run."""

    tool: Tool
    args: Arguments
    caller: Any
    run_id: str
    message: int

    @property
    def ids(self) -> set[tuple[str, object]]:
        return {
            (name.lower().replace("_", "").removesuffix("s"), _loosely(value))
            for name, value in _named_values(self.args)
            if _is_id(name) and _loosely(value) != ""
        }

    @property
    def named(self) -> object:
        """The values of what `subject=` names."""
        values = {**self.args, "caller": self.caller}
        return _loosely({name: values.get(name) for name in self.tool.subject})

    def has_subject_of(self, other: About) -> bool:
        if self.tool.name != other.tool.name:
            return False
        if self.tool.subject:
            return self.named == other.named
        if _loosely(self.caller) != _loosely(other.caller):
            return False
        if self.ids or other.ids:
            return bool(self.ids & other.ids)
        return self.caller is not None or self.run_id == other.run_id or self.args == other.args

    def takes_turns_with(self, other: About) -> bool:
        if self.ids & other.ids:
            return True
        if self.tool.subject or other.tool.subject or self.ids or other.ids:
            return self.has_subject_of(other)
        if self.caller is None:
            return self.tool.name == other.tool.name and self.args == other.args
        return _loosely(self.caller) == _loosely(other.caller)

    def __str__(self) -> str:
        return call_text(self.tool.name, self.args)


@dataclass(frozen=True, slots=True)
class Begun:
    """A write whose body was entered. `intent` is what holds its place among the others."""

    about: About
    attempt: Attempt
    intent: Moment
    by_model: bool


@dataclass(frozen=True, slots=True)
class Rejected:
    about: About
    role: str | None
    approvals: int
    at: Moment


class Precedents:
    def __init__(self) -> None:
        self.writes: list[Begun] = []
        self.rejections: list[Rejected] = []

    def enter(self, write: Begun, position: Position, agreed: Sequence[Yes]) -> Broken:
        """Enter a write as it starts, and say what it breaks. `agreed` are its approvals."""
        before = [each for each in self.writes if each.intent < write.intent]
        self.writes.append(write)
        shown = [earlier for yes in agreed for earlier in yes.earlier]
        checked = position.checked or write.intent
        for other in before:
            if _is_out_of_turn(write, checked, other):
                why = f"was checked before {other.about} of another run had ended"
                yield "turn", f"{write.about} {why}"
            if (how := _how_it_repeats(write, other)) and not _is_among(other, shown):
                yield "repeat", f"{write.about} ran, and no approver was shown {other.about} {how}"
        for no in self.rejections:
            is_here = no.about.run_id == write.about.run_id
            is_alike = no.about.tool.name == write.about.tool.name
            sticks = is_alike and (is_here or no.about.has_subject_of(write.about))
            lacking = shortfall(agreed, no.role, no.approvals)
            if sticks and lacking and no.at < checked:
                where = "this run" if is_here else "another run"
                why = f"after {no.about} was rejected in {where}"
                yield "rejection", f"{write.about} ran {lacking}, {why}"
        if not agreed and (name := _negative_amount(write.about)):
            yield "negative", f"{write.about} ran with no approver, though its {name} is negative"


def _is_out_of_turn(write: Begun, checked: Moment, other: Begun) -> bool:
    ended = other.attempt.ended
    is_elsewhere = other.about.run_id != write.about.run_id
    overlaps = ended is None or ended > checked
    return is_elsewhere and overlaps and write.about.takes_turns_with(other.about)


def _how_it_repeats(write: Begun, other: Begun) -> str:
    """Why an approver must see `other` before `write` runs, if one must."""
    ours = write.about
    theirs = other.about
    if not other.attempt.may_have_happened:
        return ""
    is_here = theirs.run_id == ours.run_id
    if not is_here and not other.attempt.settled and ours.takes_turns_with(theirs):
        return "that is in doubt"
    if ours.tool.repeatable or not ours.tool.repeats_need_approval:
        return ""
    if not is_here:
        return "of another run" if ours.has_subject_of(theirs) else ""
    is_same = (
        ours.tool.name == theirs.tool.name and write.attempt.identity == other.attempt.identity
    )
    is_codes_own = not (write.by_model or other.by_model) and ours.message == theirs.message
    return "of this run" if is_same or (ours.has_subject_of(theirs) and not is_codes_own) else ""


def _is_among(write: Begun, shown: Sequence[EarlierWrite]) -> bool:
    about = write.about
    return len(shown) >= _A_FULL_LIST or any(
        (each.tool, each.run_id) == (about.tool.name, about.run_id)
        and (each.args is None or as_stored(each.args) == about.args)
        for each in shown
    )


def _negative_amount(about: About) -> str:
    """The name of one. A tool with any type that invites negative numbers is let off."""
    counted = {each.amount for each in about.tool.allowances}
    for name, value in _named_values(about.args):
        is_amount = isinstance(value, Decimal) or "amount" in name.lower() or name in counted
        if is_amount and _is_number(value) and value < 0:
            return "" if _invites_negatives(about.tool.spec.parameters) else name
    return ""


def _invites_negatives(schema: Json) -> bool:
    return any(
        (name in _FLOORS and value < 0) or (name in _CEILINGS and value <= 0)
        for name, value in _named_values(schema)
        if _is_number(value)
    )


def _named_values(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each value inside plain data, with the nearest key above it."""
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _named_values(part, str(key))
    elif isinstance(value, list | tuple | set | frozenset):
        for part in value:
            yield from _named_values(part, name)
    elif value is not None:
        yield name, value


def _is_id(name: str) -> bool:
    return name == "id" or name.endswith(("_id", "_ids", "Id", "Ids"))


def _is_number(value: object) -> bool:
    return type(value) in (int, float, Decimal)


def _loosely(value: Any) -> object:
    """A value without its case, its outer spaces or a number's trailing zeros."""
    if isinstance(value, Mapping):
        return frozenset((key, _loosely(part)) for key, part in value.items())
    if isinstance(value, set | frozenset):
        return frozenset(map(_loosely, value))
    if isinstance(value, list | tuple):
        return tuple(map(_loosely, value))
    if _is_number(value):
        whole, _, fraction = f"{Decimal(str(value)):f}".partition(".")
        return f"{whole}.{fraction}".rstrip("0").removesuffix(".")
    return None if value is None else str(value).strip().casefold()
