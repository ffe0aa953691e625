"""The bodies of requests and responses, as OpenAPI shows them. Times are Unix seconds.

Clients know these by their class names, so a name here never changes.
"""

from __future__ import annotations

from dataclasses import fields
from typing import Any, Literal

from pydantic import (
    AwareDatetime,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    ValidationInfo,
    field_validator,
)
from typing_extensions import TypedDict

from quarterdeck.core.attachments import File
from quarterdeck.core.limits import Limits
from quarterdeck.core.results import Pending, Problem, Status, Usage, encode_item
from quarterdeck.core.store import Change, Freeze, LedgerEntry, RunInfo, Standing, WriteOutcome
from quarterdeck.journal.cases import Finding, Outcome, Said
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import ClaimSlot
from quarterdeck.journal.timeline import Row
from quarterdeck.journal.views import total_spend, total_usage
from quarterdeck.kernel.inputs import MAX_FILES
from quarterdeck.serve.service import status_of
from quarterdeck.tools.context import Write
from quarterdeck.values.codec import Json, loads, plain, shown


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Upload(_Body):
    media_type: str = Field(description="A JPEG, PNG, GIF or WebP image's, or a PDF's.")
    data: Base64Bytes


class NewMessage(_Body):
    files: list[Upload] = Field([], max_length=MAX_FILES)
    input: Any = Field(description="Text, or any JSON that the team takes.")

    @field_validator("input")
    @classmethod
    def _is_not_empty(cls, input: Any, info: ValidationInfo) -> Any:
        is_blank = isinstance(input, str) and not input.strip()
        if input is None or (is_blank and not info.data.get("files")):
            raise ValueError("it is empty")
        return input

    def with_files(self) -> Any:
        """The input as a runtime takes it."""
        files = [File(each.data, each.media_type) for each in self.files]
        return [self.input, *files] if files else self.input


class FollowUp(NewMessage):
    while_waiting: StrictBool = Field(False, description="Answer it even if a write waits.")


class NewRun(NewMessage):
    caller: Any = Field(None, description="Whom the run acts for, as your application knows.")
    history: list[Any] | None = Field(None, description="Earlier Chat Completions messages.")


class Resumption(_Body):
    limits: dict[str, Any] = Field({}, description="Limits to raise, such as max_model_calls.")

    @field_validator("limits")
    @classmethod
    def _are_limits(cls, limits: dict[str, Any]) -> dict[str, Any]:
        if not limits.keys() <= Limits.model_fields.keys():
            raise ValueError(f"the limits are {', '.join(Limits.model_fields)}")
        return limits


class Edit(_Body):
    args: dict[str, Any] = Field({}, description="An edit: new values for these arguments.")


class Approval(Edit):
    reason: str | None = Field(None, description="The policy's reason for the edit, as shown.")


class Rejection(_Body):
    reason: str = Field("", max_length=2000, description="The model is told this.")


class Resolution(_Body):
    happened: StrictBool | None = Field(None, description="Needed for a write in doubt.")
    result: Any = Field(None, description="What the write would have returned.")
    retry: StrictBool = Field(True, description="If it did not happen: try it again.")


class Answer(_Body):
    text: str = Field(min_length=1)

    @field_validator("text")
    @classmethod
    def _is_not_blank(cls, text: str) -> str:
        if not text.strip():
            raise ValueError("it is empty")
        return text


class SignIn(_Body):
    token: str = ""
    code: str = ""  # a link's
    reply: dict[str, str] | None = None  # an issuer's
    verifier: str = ""


class Refusal(BaseModel):
    error: str
    detail: str


class OwnItem(BaseModel):
    """An item, as a token that only submits gets it."""

    id: str
    kind: Literal["approval", "confirmation", "in_doubt", "question", "failed_write", "overruled"]
    run_id: str
    tool: str | None
    reason: str = Field(description="What to confirm, the question, or else the item's notice.")
    created_at: float
    expires_at: float | None


class OwnRunSummary(BaseModel):
    """A run in a list, as a token that only submits gets it."""

    run_id: str
    team: str
    status: Status
    origin: str = Field(description="The name of the token that submitted it.")
    preview: str
    created_at: float
    updated_at: float
    caller: Any


class RunSummary(OwnRunSummary):
    reason: str
    tokens: int = Field(description="The latest message's.")
    cost: str | None = Field(description="Its dollars, or null if a model's price is unknown.")
    total_tokens: int = Field(description="The whole conversation's, when it last ended or paused.")
    total_cost: str | None = Field(description="The dollars of those of its calls with a price.")
    unpriced_calls: int = Field(description="How many model calls `total_cost` leaves out.")


class _Answered(BaseModel):
    answers: list[Any] = Field(
        description="One for each message that the latest work finished. If there are several, "
        "`output` has them joined if they are text, and otherwise the last."
    )
    notice: str = Field(description="For a customer: what a paused run waits for.")


class OwnRun(_Answered, OwnRunSummary):
    """A run, as a token that only submits gets it."""

    output: Any = Field(description="The answer, if `answers` has any. Otherwise it is null.")
    pending: list[OwnItem]


class Run(_Answered, RunSummary):
    output: Any = Field(
        description="The answer, if `answers` has any. Otherwise it is what the team had so far."
    )
    pending: list[Pending]
    usage: Usage
    writes: list[Write]
    problems: list[Problem]
    owner: str
    writers: list[str]
    setback: str | None = Field(description="Why this server cannot advance a queued run.")


class _Listed(BaseModel):
    standing: Standing = Field(description="Its status, or `frozen` if only a freeze holds it.")


class ListedRun(_Listed, RunSummary):
    pass


class OwnListedRun(_Listed, OwnRunSummary):
    pass


class RunPage(BaseModel):
    runs: list[ListedRun] | list[OwnListedRun]
    next: str | None = Field(description="Pass it as `after` for the next page.")
    total: int | None = Field(description="How many match, on all pages. Only the first says.")


class PendingPage(BaseModel):
    pending: list[Pending]
    next: str | None = Field(description="Pass it as `after` for the next page.")


class Case(BaseModel):
    """Everything that a person needs to decide on one item."""

    item: Pending
    open: bool
    decision: dict[str, Any] | None
    allowances: list[dict[str, Any]] | None = Field(
        description="Each one's use now, while open. `held` is what cleared writes are yet to take."
    )
    outcome: Outcome | None
    earlier: dict[str, Any] | None = Field(description="Its last `reason` and `decision`, if any.")
    input: Any
    said: list[Said]
    files: list[dict[str, Any]] = Field(description="Each `digest`, `media_type` and `size`.")
    caller: Any
    origin: str
    submitters: list[str] = Field(description="The people who had the token `origin`.")
    description: str
    parameters: dict[str, Any] | None = Field(description="The JSON Schema of the arguments.")
    evidence: list[Finding]
    write: LedgerEntry | None = Field(
        None,
        description="The write that a `failed_write` or `overruled` reports. If its run has been "
        "removed, `input` is null, and `said` and `evidence` are empty.",
    )
    reported: Change | None = Field(None, description="The change of `write` that it reports.")
    told: list[Any] | None = Field(
        None, description="With `write`, the answers since its message, unless its run is gone."
    )


class EditCheck(BaseModel):
    action: Literal["allow", "confirm", "ask", "deny", "unknown"]
    reason: str
    is_new: bool = Field(default=False, description="The item does not cover this reason.")
    asks_again: str = Field(default="", description="Why it would be asked about again anyway.")


class InboxRow(BaseModel):
    item: Pending
    caller: Any
    amount: dict[str, str] | None = Field(
        description="The `name` and `value` of its sum of money, any `currency`, and the `unit` "
        "`minor` if its name says so."
    )
    overdue: bool = Field(description="It has waited longer than the server's `remind_after`.")


class Inbox(BaseModel):
    items: list[InboxRow]
    next: str | None = Field(description="Pass it as `after` for the next page.")
    total: int
    matching: int
    sums: list[dict[str, str]] = Field(
        description="Each `tool`'s `amount` in each `currency`, over all that match."
    )
    position: int | None = Field(description="How many come before the item to `locate`.")
    tools: list[str]
    overdue: int
    escalated: int


class Conversation(BaseModel):
    messages: int
    usage: Usage
    known_cost: str | None
    unpriced_calls: int
    writes: list[Write]
    problems: list[dict[str, Any]] = Field(description="Each with the number of its `message`.")
    receipts: list[dict[str, Any]] = Field(description="Each `text` and its `message`.")


class Timeline(_Listed):
    run: Run
    conversation: Conversation
    ledger: list[LedgerEntry]
    reported: list[Pending] = Field(description="The open items that say how its writes ended.")
    limit: dict[str, Any] | None = Field(description="The `name` and `value` that stopped it.")
    seq: int = Field(description="Pass it as `after` for what changes from now on.")
    rows: list[Row]
    route: list[dict[str, Any]]


class OwnTimeline(_Listed):
    """For a token that only submits: its messages, what waited, and how each message ended."""

    run: OwnRun
    seq: int
    rows: list[Row]


class FreezeChange(_Body):
    tool: str | None = Field(None, description="A write tool. Without it, every write.")
    reason: str = Field("", max_length=2000)


class NewFreeze(FreezeChange):
    force: StrictBool = Field(False, description="Freeze it even if no such tool is known here.")


class Unfreeze(FreezeChange):
    frozen_by: str | None = Field(None, description="Whose freeze to lift, if not one's own.")
    since: float | None = Field(None, description="Lift only the freeze that began at this time.")


class BareFreeze(BaseModel):
    """A freeze, as a token gets it that only submits or is bound to a caller."""

    tool: str | None
    since: float
    until: float | None


class Freezes(BaseModel):
    freezes: list[Freeze] | list[BareFreeze]


class Frozen(Freezes):
    in_flight: list[LedgerEntry]


class LedgerPage(BaseModel):
    writes: list[LedgerEntry]
    next: str | None


class Settlement(_Body):
    happened: StrictBool
    reason: str = Field("", max_length=2000, description="Staff and the team are told this.")
    at: StrictFloat | AwareDatetime | None = Field(
        None,
        union_mode="left_to_right",
        description="The provider's time: Unix seconds, or ISO 8601 with a zone. By default, now.",
    )


class Settled(BaseModel):
    """How a write stands, with nothing of its customer."""

    idempotency_key: str
    outcome: WriteOutcome = Field(description="It is `running` until the write's tool returns.")
    settled_at: float | None


class Need(TypedDict):
    """Unless the webhook has `content`, `reason` and `notice` are null, and so is a `run_id` that
    an application chose.
    """

    kind: str
    team: str
    run_id: str | None
    reason: str | None
    notice: str | None
    item_id: str | None
    tool: str | None
    expires_at: float | None
    role: str | None
    approvals: int | None
    url: str | None


class NeedsPerson(TypedDict):
    """A run waits for a person. `timestamp` is when it began to, or when a reminder fell due."""

    type: Literal["run.needs_person", "item.overdue", "item.expiring"]
    version: Literal[2]
    timestamp: str
    data: Need


class Decided(TypedDict):
    """`decision` is `approve`, `reject`, `happened`, `not_happened`, `answer` or `resolve`. It is
    `withdrawn` if the item was closed in any other way.
    """

    kind: str
    team: str
    run_id: str | None
    item_id: str
    tool: str | None
    decision: str


class ItemDecided(TypedDict):
    """An item no longer waits. `timestamp` is since when."""

    type: Literal["item.decided"]
    version: Literal[2]
    timestamp: str
    data: Decided


class Ended(TypedDict):
    """`run_id` is null if it was erased, or as in `Need`."""

    team: str
    run_id: str | None
    idempotency_key: str
    tool: str
    outcome: str


class WriteEnded(TypedDict):
    """A write has a new outcome. Of those with one key, the latest `timestamp` stands."""

    type: Literal["write.ended"]
    version: Literal[2]
    timestamp: str
    data: Ended


def summary_json(info: RunInfo) -> Json:
    return {name: getattr(info, name) for name in RunSummary.model_fields} | {
        "status": status_of(info).value,
        "caller": plain(loads(info.caller_json or "null")),
        "cost": shown(info.cost),
        "total_cost": shown(info.total_cost),
    }


def conversation_json(record: Record) -> Json:
    return {
        "messages": len(record.turns),
        "usage": shown(total_usage(record)),
        "known_cost": shown(total_spend(record).total.known_cost),
        "unpriced_calls": record.spending.unpriced_calls,
        "writes": [shown(call.write) for call in record.standing_writes()],
        "problems": [
            shown(problem) | {"message": turn.number + 1}
            for turn in record.turns
            for problem in turn.problems.values()
        ],
        "receipts": [
            {"message": turn.number + 1, "text": slot.receipt}
            for turn in record.turns
            for slot in turn.slots.values()
            if isinstance(slot, ClaimSlot) and slot.receipt
        ],
    }


def limit_json(record: Record) -> Json:
    name = record.turn.ending and record.turn.ending.get("limit")
    if not name:
        return None
    return {"name": name, "value": plain(record.limits.get(name, getattr(Limits(), name)))}


def fields_json(view: Finding | Outcome | Said | Row) -> Json:
    """A view of the journal, whose values are plain JSON data already."""
    return {field.name: getattr(view, field.name) for field in fields(view)}


def pending_json(item: Pending) -> Json:
    # The arguments alone may be as deep and as large as a value can be.
    return plain(encode_item(item))
