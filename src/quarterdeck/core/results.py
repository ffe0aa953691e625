"""How a run ended, what it spent and what it waits for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from decimal import Decimal
from enum import StrEnum
from html import escape
from typing import Any, Literal

from quarterdeck.core.codec import Json, decode, encode, plain, to_text
from quarterdeck.core.context import Arguments, Write
from quarterdeck.core.model import Message
from quarterdeck.core.text import printable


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
class Pending:
    """Something that only a person can settle.

    `reason` is why the policy asked, why the write is in doubt, or the question itself. `path`
    runs from the team down to the agent that asked. `sign_off` is the supervisor's reason for
    agreeing. `key` is the journal position of the call. Times are Unix seconds.
    """

    id: str
    kind: Literal["approval", "in_doubt", "question"]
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

    @property
    def agent(self) -> str:
        """The agent that asked."""
        return self.path[-1] if self.path else ""


def encode_item(item: Pending) -> Json:
    data = {f.name: getattr(item, f.name) for f in fields(item)}
    return {**data, "args": encode(item.args), "path": list(item.path)}


def decode_item(data: Json) -> Pending:
    return Pending(**{**data, "args": decode(data["args"]), "path": tuple(data["path"])})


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

    `work` holds each agent's tool calls, every one followed by its result.
    """

    input: Any
    output: Any
    status: Status
    owner: str
    work: Mapping[str, tuple[Message, ...]]


@dataclass(frozen=True, slots=True)
class Result:
    """How a run stands. A stopped run's `output` is what it had so far.

    `writes` and `problems` come from the journal, whatever `output` claims. `owner` is the agent
    or team in charge, and `writers` are the agents that hold write tools.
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

    def _repr_html_(self) -> str:
        """A table for notebooks."""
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
        data = {}
        for name in (f.name for f in fields(self)):
            value = getattr(self, name)
            if type(value) is tuple:  # one at a time: together they may pass the size limit
                data[name] = [plain(encode(part, name)) for part in value]
            else:
                data[name] = plain(encode(value, name))
        return data


def _asked(item: Pending) -> str:
    return f"{item.tool}({to_text(encode(item.args))}): {item.reason}" if item.tool else item.reason
