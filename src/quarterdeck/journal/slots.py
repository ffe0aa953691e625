"""What the journal holds for one position: a class for each kind of effect."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from quarterdeck.core.errors import BadValue
from quarterdeck.core.results import Pending
from quarterdeck.journal import payloads
from quarterdeck.tools.context import Arguments, Write
from quarterdeck.values.codec import Json, encode, fingerprint
from quarterdeck.values.kept import Kept

Path = tuple[str, ...]

NOT_FINAL = "It was accepted, and is not final yet. Say that it was accepted, not that it is done."


@dataclass(slots=True, eq=False)
class Item:
    """What was put to people, and what they have made of it."""

    pending: Pending
    shown: Kept
    decision: payloads.Decision | None = None
    decided_in: int = -1  # the latest message at that time
    edited: Kept | None = None  # the decision's edit, once it has been validated
    withdrawn: bool = False
    first_expiry: float | None = field(init=False)  # before any time frozen is added

    def __post_init__(self) -> None:
        self.first_expiry = self.pending.expires_at

    @property
    def is_open(self) -> bool:
        return self.decision is None and not self.withdrawn

    @property
    def is_rejected(self) -> bool:
        return self.decision is not None and self.decision["action"] == "reject"

    def has_expired(self, now: float) -> bool:
        return self.pending.expires_at is not None and self.pending.expires_at <= now

    @property
    def changes(self) -> Json:
        """The edit that came with the decision, as it was typed, until it has been validated."""
        return self.decision.get("args") if self.decision and self.edited is None else None

    @property
    def approvers(self) -> tuple[str, ...]:
        """Those who said yes to the arguments as they now are. An edit starts the count again."""
        earlier = self.pending.approved_by
        if self.decision is None or self.decision["action"] != "approve":
            return earlier
        last = self.decision["by"]
        if "args" not in self.decision:
            return (*earlier, last)
        if self.edited is None or not same(self.edited.data, self.shown.data):
            return (last,)
        # It changed nothing once validated. Only an edit lets the same person decide again.
        return earlier if any(is_same_person(last, name) for name in earlier) else (*earlier, last)

    @property
    def granted(self) -> Kept | None:
        """The arguments that enough people agreed to."""
        if self.decision is None or self.decision["action"] != "approve" or self.changes:
            return None
        if len(self.approvers) < self.pending.approvals:
            return None
        return self.edited or self.shown


@dataclass(slots=True, eq=False)
class Slot:
    kind: ClassVar[str]
    key: str
    name: str
    path: Path

    @property
    def agent(self) -> str:
        return self.path[-1]


@dataclass(slots=True, eq=False)
class ReplySlot(Slot):
    kind: ClassVar[str] = "model call"
    reply: payloads.ModelReply


@dataclass(slots=True, eq=False)
class CallSlot(Slot):
    """A tool call. Where a field counts messages, it has the latest one's number at that time."""

    kind: ClassVar[str] = "tool call"
    request: payloads.ToolRequest
    args: Kept  # as they stand, after any edit
    seq: int  # of its request
    time: float  # of its request, and then of its intent
    proposed_at: float
    proposed_in: int
    # For each id under which it was made, the message in which that id was given its outcome.
    told: dict[str, int | None]
    made_as: str  # the id under which it was last made
    # If code made it: the position of the innermost task that a model gave, or else of its message.
    task: str = ""
    verdict: payloads.Verdict | None = None  # the latest that stands
    asked: payloads.Asked | None = None
    judged_in: int = -1
    sign_off: payloads.Verdict | None = None
    confirmation: Item | None = None
    approvals: list[Item] = field(default_factory=list)
    withdrawn: bool = False
    frozen: bool = False  # whether a freeze stopped it when its message was last worked on
    intent: payloads.Intent | None = None
    idempotency_key: str = ""  # outlasts an intent that is withdrawn
    intent_seq: int = 0
    begun_in: int = -1
    doubt: Item | None = None
    late: payloads.ToolResult | None = None
    result: payloads.ToolResult | None = None
    write: Write | None = None  # set once it is known to have happened, with the next two
    write_number: int = -1
    returned: Kept | None = None
    settled: payloads.Settled | None = None  # the latest late word that changed its outcome
    # From which message on it no longer counts as a write, or does again, each in turn.
    reversals: tuple[int, ...] = ()
    # The calls that were answered by being told of this write, in a later message than its own.
    repeats: tuple[CallSlot, ...] = ()

    @property
    def is_waiting(self) -> bool:
        """Whether it may yet run, and so far is known not to have."""
        if self.result is not None or self.withdrawn or self.write is not None or self.settled:
            return False
        return self.intent is None or self.resolution is not None

    @property
    def stands(self) -> bool:
        """Whether it is a write that happened or was accepted, as far as is known now."""
        return self.write is not None and len(self.reversals) % 2 == 0

    def stands_in(self, message: int) -> bool:
        """`stands`, as that message found it. Its code must see the same on every replay."""
        return self.write is not None and sum(n <= message for n in self.reversals) % 2 == 0

    @property
    def subjects(self) -> Sequence[str]:
        """The hashes of what it is about, for its arguments as they were last stored."""
        if self.intent is not None:
            return self.intent["subjects"]
        return (
            self.approvals[-1].pending.subjects
            if self.approvals
            else self.request.get("subjects", ())
        )

    @property
    def is_taken_back(self) -> bool:
        """Whether the user withdrew it or declined it."""
        return self.withdrawn or (self.confirmation is not None and self.confirmation.is_rejected)

    @property
    def is_untold(self) -> bool:
        """Whether whoever made it has yet to be given its outcome."""
        return all(message is None for message in self.told.values())

    @property
    def resolution(self) -> payloads.Decision | None:
        """What a person found out about the latest try."""
        return self.doubt.decision if self.doubt else None

    @property
    def proposed(self) -> Kept:
        """The arguments that the call was made with."""
        return Kept(self.request["args"], self.request.get("form"))

    @property
    def latest_items(self) -> list[Item]:
        """Its confirmation and its last approval, as far as it has them."""
        return [item for item in (self.confirmation, *self.approvals[-1:]) if item is not None]

    def found_out(self) -> payloads.ToolResult | None:
        """The result of a write that was in doubt, if its end is now known."""
        if self.settled is not None and not self.stands:
            why = self.settled.get("reason") or "it turned out not to have happened"
            return {**self.finished("not_done", error=why), "relayed": True}
        if self.write is None:
            return None
        note = "It turned out to have happened."
        if self.resolution is not None and self.resolution["action"] == "happened":
            note = "A person confirmed that it happened."
        result = self.finished("ok", self.returned, note=note)
        return {**(result if self.write.is_final else accepted(result)), "relayed": True}

    def latest_result(self) -> payloads.ToolResult | None:
        """Its result, or what was found out about it afterwards."""
        result = self.result
        is_open = result is not None and result["outcome"] in ("in_doubt", "cancelled")
        if result is None or not (is_open or self.settled):
            return result
        if found := self.found_out():
            return found
        if self.resolution is not None:
            return self.finished("not_done", error="a person found that it did not happen")
        return result

    def finished(
        self,
        outcome: payloads.Outcome,
        value: Kept | None = None,
        *,
        error: str | None = None,
        note: str | None = None,
    ) -> payloads.ToolResult:
        """The data of this call's `tool_result`."""
        data: payloads.ToolResult
        data = {"call_id": self.request["call_id"], "tool": self.name, "outcome": outcome}
        if value is None:
            data["error"] = error or ""
        else:
            data["result"] = value.data
            if value.form is not None:
                data["form"] = value.form
        if note is not None:
            data["note"] = note
        return data


@dataclass(slots=True, eq=False)
class DelegationSlot(Slot):
    kind: ClassVar[str] = "delegation"
    task: Json
    first_write: int
    report: payloads.Report | None = None


@dataclass(slots=True, eq=False)
class StepSlot(Slot):
    kind: ClassVar[str] = "step"
    result: payloads.Step | None


@dataclass(slots=True, eq=False)
class QuestionSlot(Slot):
    kind: ClassVar[str] = "question"
    item: Item


@dataclass(slots=True, eq=False)
class HandoffSlot(Slot):
    kind: ClassVar[str] = "handoff"


@dataclass(slots=True, eq=False)
class NoteSlot(Slot):
    kind: ClassVar[str] = "note"


@dataclass(slots=True, eq=False)
class ClaimSlot(Slot):
    """The check of a message's answer. `receipt` is empty if it needs none."""

    kind: ClassVar[str] = "check of the answer"
    receipt: str


@dataclass(slots=True, eq=False)
class EscalationSlot(Slot):
    """It is `lifted` once someone has resumed the run that it blocked."""

    kind: ClassVar[str] = "escalation"
    lifted: bool = False


def accepted(result: payloads.ToolResult) -> payloads.ToolResult:
    """This result, for a write that is not final."""
    return {**result, "accepted": True, "note": NOT_FINAL}


def result_of(data: Mapping[str, Json]) -> Kept:
    """The value in a call's or a step's result, or in a person's word that a write happened."""
    return Kept(data.get("result"), data.get("form"))


def same(one: Json, other: Json) -> bool:
    """Whether two stored values differ at most in the order of keys or the spelling of numbers."""
    return one is other or fingerprint(one) == fingerprint(other)


def is_same_person(one: str, other: str) -> bool:
    return one.strip().casefold() == other.strip().casefold()


def digest_of(given: str | Arguments) -> str:
    """A request's `given`: of a model's text or code's values. Empty if they cannot be stored."""
    if isinstance(given, str):
        return hashlib.blake2s(given.encode(errors="surrogatepass")).hexdigest()[:16]
    try:
        return fingerprint(encode(given))[:16]
    except BadValue:
        return ""
