"""How far a resume goes back to try a failure again.

Code may have done more after the failure, in an `except` or `finally`. If the failure does not
recur, the code reaches other effects at those positions, so their records must go. A write or a
person's decision cannot be taken back: a failure that led to one stands.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from quarterdeck.journal.positions import child, judge_of, places
from quarterdeck.journal.slots import CallSlot, DelegationSlot, QuestionSlot, Slot, StepSlot


def rewind(slots: dict[str, Slot], failed: Sequence[str]) -> list[str]:
    """Forget those of the `failed` positions that can be tried again, and all that came after."""
    again, after = _reach(slots, failed)
    for position in after:
        del slots[position]
    for position in again:
        slot = slots.get(position)
        if isinstance(slot, CallSlot):
            for gone in (position, judge_of(position), child(position, 0)):  # 0 is its sign-off
                slots.pop(gone, None)
        elif isinstance(slot, DelegationSlot):
            slot.report = None
        elif isinstance(slot, StepSlot):
            slot.result = None
    return [*again, *after]


def _reach(slots: Mapping[str, Slot], failed: Sequence[str]) -> tuple[list[str], list[str]]:
    last_commitment: dict[str, int] = {}
    for key, slot in slots.items():
        if _is_commitment(slot):
            for branch, count in places(key, slots):
                last_commitment[branch] = max(count, last_commitment.get(branch, 0))
    again: list[str] = []
    cuts: dict[str, int] = {}
    for key in failed:
        way = list(places(key, slots))
        if all(count >= last_commitment.get(branch, 0) for branch, count in way):
            again.append(key)
            cuts |= {branch: min(count, cuts.get(branch, count)) for branch, count in way}
    after = [
        key
        for key in slots
        if any(count > cuts.get(branch, count) for branch, count in places(key, slots))
    ]
    return again, after


def _is_commitment(slot: Slot) -> bool:
    if isinstance(slot, CallSlot):
        return bool(slot.intent or slot.approvals or slot.confirmation)
    return isinstance(slot, QuestionSlot)
