"""What the journal holds for one position: a class for each kind of effect."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from quarterdeck.core.results import Pending
from quarterdeck.journal import payloads
from quarterdeck.tools.context import Write
from quarterdeck.values.codec import Json
from quarterdeck.values.kept import Kept

Path = tuple[str, ...]


@dataclass(slots=True, eq=False)
class Hold:
    """A pending item, and what people have made of it."""

    item: Pending
    shown: Kept
    decision: payloads.Decision | None = None
    edited: Kept | None = None  # the decision's edit, once it has been validated
    withdrawn: bool = False
    first_expiry: float | None = field(init=False)  # before any time frozen is added

    def __post_init__(self) -> None:
        self.first_expiry = self.item.expires_at

    @property
    def approvers(self) -> tuple[str, ...]:
        """Those who said yes to the arguments as they now are. An edit starts the count again."""
        decision, earlier = self.decision, self.item.approved_by
        if decision is None or decision["action"] != "approve":
            return earlier
        return (*(() if "args" in decision else earlier), decision["by"])

    @property
    def granted(self) -> Kept | None:
        """The arguments that enough people agreed to."""
        if self.decision is None or self.decision["action"] != "approve":
            return None
        if len(self.approvers) < self.item.approvals:
            return None
        return self.edited if "args" in self.decision else self.shown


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
    """`args` are the call's as they stand, after any edit. `verdict` is the policy's first."""

    kind: ClassVar[str] = "tool call"
    request: payloads.ToolRequest
    args: Kept
    verdict: payloads.Verdict | None = None
    asked: payloads.Asked | None = None
    sign_off: payloads.Verdict | None = None
    confirmation: Hold | None = None
    approvals: list[Hold] = field(default_factory=list)
    intent: payloads.Intent | None = None
    idempotency_key: str = ""  # outlasts an intent that is withdrawn
    doubt: Hold | None = None
    late: payloads.ToolResult | None = None
    result: payloads.ToolResult | None = None
    write: Write | None = None
    withdrawn: bool = False
    latest_turn: int = -1  # the latest message when its intent was stored, or else its result
    aliases: tuple[str, ...] = ()  # other ids under which a guard has met it

    @property
    def is_waiting(self) -> bool:
        """Whether it has neither begun nor ended."""
        return self.result is None and self.intent is None and not self.withdrawn

    @property
    def resolution(self) -> payloads.Decision | None:
        """What a person found out about the latest try."""
        return self.doubt.decision if self.doubt else None

    @property
    def proposed(self) -> Kept:
        """The arguments that the call was made with."""
        return Kept(self.request["args"], self.request.get("form"))

    def waits_on(self, item: Pending) -> bool:
        holds = (self.confirmation, *self.approvals[-1:])
        is_open = self.result is None and not self.withdrawn
        return is_open and any(hold and hold.item.id == item.id for hold in holds)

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
    hold: Hold


@dataclass(slots=True, eq=False)
class HandoffSlot(Slot):
    kind: ClassVar[str] = "handoff"


@dataclass(slots=True, eq=False)
class NoteSlot(Slot):
    kind: ClassVar[str] = "note"


@dataclass(slots=True, eq=False)
class EscalationSlot(Slot):
    """It is `lifted` once someone has resumed the run that it blocked."""

    kind: ClassVar[str] = "escalation"
    lifted: bool = False


def result_of(data: Mapping[str, Json]) -> Kept:
    """The value in a call's or a step's result, or in a person's word that a write happened."""
    return Kept(data.get("result"), data.get("form"))
