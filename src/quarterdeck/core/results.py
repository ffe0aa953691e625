"""How a run ended, what it spent and what it waits for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from decimal import Decimal
from enum import StrEnum
from typing import Any, Literal

from quarterdeck.core.attachments import File
from quarterdeck.core.model import Message
from quarterdeck.core.text import printable
from quarterdeck.tools.allowances import Exceeded
from quarterdeck.tools.context import Arguments, Write
from quarterdeck.values.codec import Json, decode, encode, shown, to_text


class Status(StrEnum):
    """A run's state. It equals its text, as in `result.status == "paused"`.

    A run ends as `completed`, `paused`, `budget_exhausted`, `blocked`, `failed` or `cancelled`.
    A `Result` that is read before then is `queued` or `running`.
    """

    COMPLETED = "completed"
    PAUSED = "paused"
    BUDGET_EXHAUSTED = "budget_exhausted"
    BLOCKED = "blocked"
    FAILED = "failed"
    CANCELLED = "cancelled"
    QUEUED = "queued"
    RUNNING = "running"

    @property
    def final(self) -> bool:
        """Whether resuming has nothing left to do."""
        return self in (Status.COMPLETED, Status.CANCELLED)

    @property
    def stopped(self) -> bool:
        """Whether the run ended early, and goes on only if someone chooses to resume it."""
        return self in (Status.FAILED, Status.BLOCKED, Status.BUDGET_EXHAUSTED)

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, slots=True)
class Usage:
    """What one user message spent. `cost` is dollars, or None if a model's price is unknown.

    `estimated` says that some call reported no usage and was charged an estimate.
    """

    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: Decimal | None = None
    estimated: bool = False
    seconds: float = 0.0
    by_agent: Mapping[str, Usage] = field(default_factory=dict, repr=False)

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True, slots=True)
class Source:
    """One place where an argument's value appears.

    `part` is the path inside a list or model that this is about. For a read, `tool` and `field`
    say which result and where in it. `whole` is False if the value only stands in a longer text. It
    is `stated` if it is the only sum of money in a tool's own sentences about an id of the call.
    For an approver's edit, `by` says whose.

    Lists and models are traced value by value, up to 50 for an argument. So are a mapping's keys,
    whose `part` ends in "(key)".
    """

    where: Literal["user", "caller", "read", "approver", "nowhere"]
    part: str = ""
    tool: str = ""
    field: str = ""
    whole: bool = False
    stated: bool = False
    by: str = ""


@dataclass(frozen=True, slots=True)
class EarlierWrite:
    """Another write to the same thing, as an approver is shown it. `time` is in Unix seconds.

    `args` is None if it was another caller's, was erased, or is very large.
    """

    tool: str
    outcome: Literal["ok", "accepted", "running", "in_doubt", "waiting"]
    time: float
    run_id: str | None
    args: Arguments | None


@dataclass(frozen=True, slots=True)
class Pending:
    """Something that only a person can settle.

    `reason` is why the policy asked, what the user is to confirm, why the write is in doubt, or
    the question itself. `path` runs from the team down to the agent that asked. `sign_off` is the
    supervisor's reason for agreeing. `key` is the journal position of the call. Times are Unix
    seconds.

    A `failed_write` reports a write that turned out not to have happened, and `overruled` one that
    did happen though a person had it as not done. No run waits for either.

    An approval needs `approvals` different people with the `role`, and has those in `approved_by`.
    `covers` is the verdict's own reason, which is all that a yes answers. `note` says why a call is
    asked about again. `cause` is why a confirmation is needed: `not_asked`, `no_judge`,
    `not_given`, `another_waits`, `declined`, `overtaken` or `policy`.

    `sources` has each argument's places. `allowances` are those that the call would pass, and
    `earlier` are the other writes to the same thing.
    """

    id: str
    kind: Literal["approval", "confirmation", "in_doubt", "question", "failed_write", "overruled"]
    run_id: str
    reason: str
    tool: str | None = None
    args: Arguments = field(default_factory=dict)
    path: tuple[str, ...] = ()
    sign_off: str | None = None
    idempotency_key: str | None = None
    key: str = ""
    created_at: float = 0.0
    expires_at: float | None = None
    role: str | None = None
    approvals: int = 1
    approved_by: tuple[str, ...] = ()
    cause: str = ""
    covers: str | None = None
    note: str = ""
    sources: Mapping[str, tuple[Source, ...]] = field(default_factory=dict)
    allowances: tuple[Exceeded, ...] = ()
    earlier: tuple[EarlierWrite, ...] = ()
    # What else than the verdict and the allowances a yes to it covers.
    concerns: tuple[str, ...] = field(default=(), repr=False)
    subjects: tuple[str, ...] = field(default=(), repr=False)  # hashes of what the call is about

    @property
    def agent(self) -> str:
        """The agent that asked."""
        return self.path[-1] if self.path else ""


def encode_item(item: Pending) -> Json:
    data = {f.name: getattr(item, f.name) for f in fields(item)}
    return data | {
        "args": encode(item.args),
        "path": list(item.path),
        "subjects": list(item.subjects),
        "concerns": list(item.concerns),
        "earlier": encode(list(item.earlier)),
        "approved_by": list(item.approved_by),
        "sources": encode({name: list(places) for name, places in item.sources.items()}),
        "allowances": encode(list(item.allowances)),
    }


def decode_item(data: Json) -> Pending:
    known = {f.name: data[f.name] for f in fields(Pending) if f.name in data}
    sources = decode(data.get("sources", {})).items()
    known |= {
        "args": decode(data["args"]),
        "path": tuple(data["path"]),
        "subjects": tuple(data.get("subjects", ())),
        "concerns": tuple(data.get("concerns", ())),
        "earlier": tuple(EarlierWrite(**each) for each in decode(data.get("earlier", []))),
        "approved_by": tuple(data.get("approved_by", ())),
        "sources": {name: tuple(Source(**each) for each in places) for name, places in sources},
        "allowances": tuple(Exceeded(**each) for each in decode(data.get("allowances", []))),
    }
    return Pending(**known)


@dataclass(frozen=True, slots=True)
class Problem:
    """Work that failed or was never done. `subject` is the tool or worker concerned."""

    agent: str
    subject: str
    outcome: str
    detail: str

    def __str__(self) -> str:
        return f"{self.subject} ({self.outcome}): {self.detail}"


@dataclass(frozen=True, slots=True)
class Report:
    """A worker's typed return. `writes` and `problems` come from the journal, not the model."""

    worker: str
    task: Any
    output: Any = None
    error: str | None = None
    writes: tuple[Write, ...] = ()
    problems: tuple[Problem, ...] = ()
    status: Literal["completed", "failed", "blocked", "budget_exhausted"] = "completed"
    # For the `StepFailed` of a topology that gives up on this failure: what a resume tries again.
    positions: tuple[str, ...] = field(default=(), repr=False, compare=False)

    @property
    def ok(self) -> bool:
        """Whether the worker returned an output."""
        return self.error is None


@dataclass(frozen=True, slots=True)
class Exchange:
    """An earlier message of a conversation, and what came of it.

    `work` holds each agent's tool calls, every one followed by its result. An imported exchange
    has no `owner`, and its `input` or `output` is None if that side said nothing.
    """

    input: Any
    output: Any
    status: Status
    owner: str
    work: Mapping[str, tuple[Message, ...]]
    files: tuple[File, ...] = ()


@dataclass(frozen=True, slots=True)
class Result:
    """How a run stands. A stopped run's `output` is what it had so far.

    `writes` and `problems` come from the journal, whatever `output` claims. `owner` is the agent
    or team in charge, and `writers` are the agents that hold write tools. A paused run's
    `notice` says what waits, in words for the customer.

    That partial `output` need not be of the return type, and is never a worker's report. One resume
    can finish several messages that waited. `answers` then has each one's answer, `output` has them
    joined if they are text and otherwise the last, and `usage` is the last message's.

    A notebook shows a result as a table.
    """

    run_id: str
    status: Status
    reason: str = ""
    output: Any = None
    pending: tuple[Pending, ...] = ()
    usage: Usage = field(default_factory=Usage)
    writes: tuple[Write, ...] = ()
    problems: tuple[Problem, ...] = ()
    owner: str = ""
    writers: tuple[str, ...] = ()
    notice: str = ""
    answers: tuple[Any, ...] = ()

    def _repr_html_(self) -> str:
        """A table for notebooks."""
        from html import escape

        used = self.usage
        spent = f"{used.model_calls} model calls, {used.tool_calls} tool calls"
        spent += f", {used.total_tokens:,} tokens" + (f", ${used.cost:.4f}" if used.cost else "")
        rows = [
            ("run", self.run_id),
            ("status", f"{self.status}: {self.reason}" if self.reason else self.status),
            ("in charge", self.owner),
            *([] if self.output is None else [("output", to_text(encode(self.output)))]),
            *(("wrote", f"{w.tool}({to_text(encode(w.args))})") for w in self.writes),
            *(("not done", str(problem)) for problem in self.problems),
            *((item.kind, f"{item.id} {_asked(item)}") for item in self.pending),
            ("usage", spent),
        ]
        style = 'style="text-align:left;vertical-align:top;white-space:pre-wrap"'
        cells = (
            f"<tr><th {style}>{label}</th><td {style}>{escape(printable(text[:4000]))}</td></tr>"
            for label, text in rows
        )
        # Jupyter would set the text between two dollar signs as mathematics.
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(cells)}</table>'

    def to_json(self) -> Json:
        """The result as plain JSON data."""
        return shown(self)


def _asked(item: Pending) -> str:
    return f"{item.tool}({to_text(encode(item.args))}): {item.reason}" if item.tool else item.reason
