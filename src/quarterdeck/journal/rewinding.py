"""How far a resume goes back to try a failure again.

Code may have done more after the failure, in an `except` or `finally`. If the failure does not
recur, the code reaches other effects at those positions, so their records must go. A write or a
person's decision cannot be taken back: a failure that led to one stands.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from quarterdeck.journal.record import Slot


def rewind(slots: Mapping[str, Slot], failed: Sequence[str]) -> tuple[list[str], list[str]]:
    """Those of the `failed` positions to try again, and the positions that came after them."""
    last_commitment: dict[str, int] = {}
    for key, slot in slots.items():
        if slot.intent is not None or slot.item is not None:
            for branch, count in _places(key, slots):
                last_commitment[branch] = max(count, last_commitment.get(branch, 0))
    again: list[str] = []
    cuts: dict[str, int] = {}
    for key in failed:
        places = list(_places(key, slots))
        if all(count >= last_commitment.get(branch, 0) for branch, count in places):
            again.append(key)
            cuts |= {branch: min(count, cuts.get(branch, count)) for branch, count in places}
    after = [
        key
        for key in slots
        if any(count > cuts.get(branch, count) for branch, count in _places(key, slots))
    ]
    return again, after


def _places(key: str, slots: Mapping[str, Slot]) -> Iterator[tuple[str, int]]:
    """Each branch on the way down to a position, and how far along that branch the way leads."""
    parts = iter(key.split("."))
    branch = next(parts)
    for count in parts:
        yield branch, int(count)
        branch = f"{branch}.{count}"
        if branch not in slots:  # a gather, whose branches are side by side and not in order
            branch = f"{branch}.{next(parts, '')}"
