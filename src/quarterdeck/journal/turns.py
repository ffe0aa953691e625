"""One user message, and all that came of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from quarterdeck.core.results import Problem, Status
from quarterdeck.journal import payloads
from quarterdeck.journal.positions import child, judge_of, places
from quarterdeck.journal.slots import CallSlot, DelegationSlot, QuestionSlot, Slot, StepSlot
from quarterdeck.journal.spend import Spend
from quarterdeck.values.codec import Json
from quarterdeck.values.kept import Kept


class Before(NamedTuple):
    """The run as a message found it. The record's lists only grow, so a length is a past view."""

    owner: str
    writes: int
    reads: int
    utterances: int
    order: list[int]  # the record's `order` at that time, of which the first `exchanges` count
    exchanges: int
    given: dict[str, dict[Any, Any]]  # the record's `given` at that time
    waiting: tuple[CallSlot, ...]  # earlier messages' calls that had yet to run
    unanswered: tuple[Turn, ...]  # earlier messages whose outcome the user had not been told


@dataclass(slots=True, eq=False)
class Turn:
    number: int
    seq: int  # of its `message` event
    message: payloads.Message
    schemas: dict[str, Json]  # a message leaves them out if the one before has the same
    owner: str
    before: Before
    slots: dict[str, Slot] = field(default_factory=dict)
    spend: Spend = field(default_factory=Spend)
    problems: dict[str, Problem] = field(default_factory=dict)
    ending: payloads.Ending | None = None  # None again once it is resumed
    seconds: float = 0.0
    news: int = 0  # the `seq` of the last decision that its holder has not seen, or 0
    file_refused: bool = False

    @property
    def status(self) -> Status:
        """Of this message. It is `completed` once answered, even if the run waits for another."""
        if self.ending is None:
            return Status.RUNNING
        return Status.COMPLETED if "answered" in self.ending else Status(self.ending["status"])

    @property
    def reason(self) -> str:
        return self.ending["reason"] if self.ending else ""

    @property
    def output(self) -> Kept:
        return Kept(self.ending["output"], self.ending.get("form")) if self.ending else Kept(None)

    def calls(self) -> list[CallSlot]:
        return [slot for slot in self.slots.values() if isinstance(slot, CallSlot)]

    def unfinished(self) -> list[CallSlot]:
        return [call for call in self.calls() if call.result is None]

    def has_question(self) -> bool:
        """Whether it paused on a question that has no answer, or whose answer it has not used."""
        questions = (slot.item for slot in self.slots.values() if isinstance(slot, QuestionSlot))
        return self.status is Status.PAUSED and any(
            item.is_open or (item.decision and self.news) for item in questions
        )

    def has_work_left(self) -> bool:
        return bool(self.unfinished()) or self.has_question()

    def rewind(self, failed: Sequence[str]) -> None:
        """Forget those of the `failed` positions that can be tried again, and all that came after.

        Code may have done more after the failure, in an `except` or `finally`. If the failure does
        not recur, the code reaches other effects at those positions, so their records must go. A
        write or a person's decision cannot be taken back: a failure that led to one stands.
        """
        again, after = _reach(self.slots, failed)
        for position in after:
            del self.slots[position]
        for position in again:
            slot = self.slots.get(position)
            if isinstance(slot, CallSlot):
                sign_off = child(position, 0)
                for gone in (position, judge_of(position), sign_off):
                    self.slots.pop(gone, None)
            elif isinstance(slot, DelegationSlot):
                slot.report = None
            elif isinstance(slot, StepSlot):
                slot.result = None
        for position in (*again, *after):
            self.problems.pop(position, None)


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
