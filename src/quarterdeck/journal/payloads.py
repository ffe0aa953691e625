"""The data of each kind of event. docs/reference/journal.md says what the fields mean.

A `Json` field holds a user's value as the codec encoded it, and a `form` beside it holds what else
is needed to bring it back as its declared type. These are the shapes of the current format:
`upgrade.py` brings older events to them.
"""

from typing import Literal, NotRequired, TypedDict

from quarterdeck.core.store import WriteOutcome
from quarterdeck.values.codec import Json

Outcome = Literal[
    "ok",
    "duplicate",
    "invalid",
    "unknown_tool",
    "denied",
    "rejected",
    "expired",
    "not_done",
    "error",
    "timeout",
    "unreadable",
    "cancelled",
    "in_doubt",
]
Action = Literal["approve", "reject", "happened", "not_happened", "answer"]
FailedAs = Literal["failed", "blocked", "budget_exhausted"]


class Attachment(TypedDict):
    """A file. `data` is base64, and only in the first message of the run that has this file."""

    digest: str
    media_type: str
    size: int
    data: NotRequired[str]


class Imported(TypedDict):
    """A step of the conversation before the run. For a call, `text` is its result."""

    role: str
    text: Json
    tool: NotRequired[str]
    arguments: NotRequired[Json]


class Message(TypedDict):
    format: int
    team: str
    input: Json
    limits: Json
    writers: list[str]
    shape: dict[str, str]
    schemas: NotRequired[dict[str, Json]]
    caller: NotRequired[Json]
    home: NotRequired[dict[str, str]]
    form: NotRequired[Json]
    key: NotRequired[str]
    files: NotRequired[list[Attachment]]
    history: NotRequired[list[Imported]]
    served: NotRequired[bool]


class Resumed(TypedDict):
    """`seen` is the last event that the holder had read. People may have added more since.

    With `joins`, one resume goes on from the message that it has just ended to another.
    """

    format: int
    limits: Json
    continues: int
    seen: int
    turn: NotRequired[int]
    joins: NotRequired[bool]
    alias: NotRequired[str]


class ModelRequest(TypedDict):
    model: str
    input_estimate: int
    max_output_tokens: int
    max_cost: NotRequired[str]


class Charge(TypedDict):
    """What a model call cost. Without `cost`, the model's price is unknown."""

    input_tokens: int
    output_tokens: int
    cached_tokens: NotRequired[int]
    cache_written_tokens: NotRequired[int]
    cost: NotRequired[str]
    estimated: NotRequired[bool]


class ModelCall(TypedDict):
    id: str
    name: str
    arguments: str
    opaque: NotRequired[Json]


class Fitting(TypedDict, total=False):
    """`shortened` is the room, in characters, that the request's messages were fitted to.

    `summarises` is the place of the last exchange that the reply is a summary of.
    """

    shortened: int
    summarises: int


class ModelReply(Charge, Fitting):
    model: str
    text: str
    index: int
    calls: NotRequired[list[ModelCall]]
    refusal: NotRequired[str]
    truncated: NotRequired[bool]
    call_in_text: NotRequired[str]
    opaque: NotRequired[Json]
    provider: NotRequired[str]


class ModelError(Charge):
    error: str
    index: NotRequired[int]
    too_long: NotRequired[bool]
    file_refused: NotRequired[bool]


class Invalid(TypedDict):
    error: str


class ToolRequest(TypedDict):
    """With `by_code`, no model proposed it. An `unjudged` one is older than the default judge.

    A write has the `model` and the digest of the `prompts` that led to it. The run's first with
    that digest also has their `texts`, by agent.
    """

    call_id: str
    tool: str
    args: Json
    writes: bool
    charged: bool
    given: str
    form: NotRequired[Json]
    subjects: NotRequired[list[str]]
    by_code: NotRequired[bool]
    unjudged: NotRequired[bool]
    within: NotRequired[str]
    model: NotRequired[str]
    prompts: NotRequired[str]
    texts: NotRequired[dict[str, str]]


class Verdict(TypedDict):
    """A policy's, or a supervisor's. `failed` marks the denial of one that gave no verdict."""

    tool: str
    action: Literal["allow", "confirm", "ask", "deny"]
    reason: str
    role: NotRequired[str]
    approvals: NotRequired[int]
    confirm: NotRequired[str]
    failed: NotRequired[bool]


class Asked(TypedDict):
    """Whether the user asked for what `phrase` says. With `error`, the judge could not tell.

    With `again`, the call was judged before, and the user has written since. With `by_default`,
    its tool has no phrase of its own.
    """

    tool: str
    phrase: str
    yes: bool
    error: NotRequired[str]
    again: NotRequired[bool]
    by_default: NotRequired[bool]


class Pending(TypedDict):
    """The fields of `qd.Pending`."""

    id: str
    kind: Literal["approval", "confirmation", "in_doubt", "question"]
    run_id: str
    reason: str
    tool: str | None
    args: Json
    path: list[str]
    sign_off: str | None
    idempotency_key: str | None
    key: str
    created_at: float
    expires_at: float | None
    role: NotRequired[str | None]
    approvals: NotRequired[int]
    approved_by: NotRequired[list[str]]
    cause: NotRequired[str]
    covers: NotRequired[str | None]
    note: NotRequired[str]
    sources: NotRequired[Json]
    allowances: NotRequired[Json]
    earlier: NotRequired[Json]
    concerns: NotRequired[list[str]]
    subjects: NotRequired[list[str]]
    form: NotRequired[Json]


class Endorsement(TypedDict):
    """An approval of an item that needs more of them."""

    item: str
    tool: str | None
    by: str


class Decision(Endorsement):
    action: Action
    args: NotRequired[Json]
    covers: NotRequired[str]
    reason: NotRequired[str]
    result: NotRequired[Json]
    retry: NotRequired[bool]
    text: NotRequired[Json]
    key: NotRequired[str]


class Withdrawal(TypedDict):
    tool: str
    by: str


class Edit(TypedDict):
    """A call's arguments once a person's edit has been validated."""

    tool: str
    args: Json
    form: NotRequired[Json]


class Intent(TypedDict):
    tool: str
    args: Json
    idempotency_key: str
    write_key: str | None
    approved_by: str | None
    approvers: list[str]
    idempotent: bool
    subjects: list[str]
    turns: list[str]
    form: NotRequired[Json]
    confirmed_by: NotRequired[str]
    version: NotRequired[str]
    model: NotRequired[str]
    prompts: NotRequired[str]


class Frozen(TypedDict):
    tool: str
    by: str
    reason: str


class IntentWithdrawn(TypedDict):
    tool: str


class ToolResult(TypedDict):
    """It has a `result` or an `error`. `failed` marks the error of a tool's key function.

    `unseen` marks a guarded call that a new message closed, whose agent has yet to be told.
    `repeats` is the position of the earlier message's write that a `duplicate` tells of.

    An `accepted` write is `ok`, and not final. A result is `reconciled` if the provider was asked
    for it, and `relayed` if it only passes on what an earlier event said of the write.
    """

    call_id: str
    tool: str
    outcome: Outcome
    result: NotRequired[Json]
    form: NotRequired[Json]
    error: NotRequired[str]
    note: NotRequired[str]
    failed: NotRequired[bool]
    unseen: NotRequired[bool]
    repeats: NotRequired[str]
    accepted: NotRequired[bool]
    reconciled: NotRequired[bool]
    relayed: NotRequired[bool]


class Change(TypedDict):
    """The fields of `core.store.Change`."""

    outcome: WriteOutcome
    source: Literal["tool", "person", "settle", "reconcile", "resolve"]
    by: str
    time: float
    at: float
    reason: str
    may_have: bool


class Settled(TypedDict):
    """Late word of a write: a `change` for the ledger, a new `outcome` and who says so, or both.

    `attention` is the place, among the write's changes, of the one that an open item reports.
    """

    tool: str
    idempotency_key: str
    attention: int | None
    change: NotRequired[Change]
    result: NotRequired[Json]
    form: NotRequired[Json]
    outcome: NotRequired[WriteOutcome]
    by: NotRequired[str]
    reason: NotRequired[str]
    may_have: NotRequired[bool]


class Delegation(TypedDict):
    worker: str
    task: Json
    reason: str


class Timeout(TypedDict):
    seconds: float | None
    attempt: int


class Failure(TypedDict, total=False):
    """The first three or none. `causes` are the positions of the failures that led to this one.

    `fault` is a graph's `invalid_state` or `max_visits`, only where that failure first surfaced.
    """

    error: str
    status: FailedAs
    causes: list[str]
    fault: str


class Report(Failure):
    worker: str
    output: NotRequired[Json]
    form: NotRequired[Json]


class Step(Failure):
    name: str
    result: NotRequired[Json]
    form: NotRequired[Json]


Handoff = TypedDict("Handoff", {"from": str, "to": str, "reason": str})


class NotDone(TypedDict):
    subject: str
    detail: str


class Claimed(TypedDict):
    """Whether the answer claims a write of one of `tools`. With `error`, the judge could not tell.

    A `receipt` follows the answer. The claim is `unsupported` if no earlier write could be meant.
    """

    tools: list[str]
    yes: bool
    error: NotRequired[str]
    receipt: NotRequired[str]
    unsupported: NotRequired[bool]
    wording_error: NotRequired[str]


class Escalation(TypedDict):
    reason: str


class Cancel(TypedDict):
    by: str


class Ending(TypedDict):
    status: str
    reason: str
    output: Json
    seconds: float
    retry: list[str]
    withdrawn: list[str]
    limit: NotRequired[str]
    fault: NotRequired[str]
    answered: NotRequired[bool]
    form: NotRequired[Json]


class Text(TypedDict):
    text: str
    answer: NotRequired[bool]
