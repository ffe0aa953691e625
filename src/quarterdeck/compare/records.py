"""One row a trial. docs/reference/statistics.md describes each column."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from decimal import Decimal
from typing import Literal

from quarterdeck.values.codec import Json

TerminalReason = Literal["completed", "budget_exhausted", "blocked", "failed"]


@dataclass(frozen=True, slots=True)
class Trial:
    """One candidate's attempt at one case. None means not measured, and is never read as zero.

    Trials pair by `case_id` and `seed`. `cost` is dollars. `coverage` is the share, from 0 to 1,
    of required subtasks that were done or reported missing. `operability` is the share of owner,
    state and failure that the trace shows. `failure_modes` counts by name what a scan of the trace
    found. A trial with a `grader_error` or a `policy_error` is never a success. `artifact` is the
    graded answer.
    """

    case_id: str
    topology: str
    success: bool
    seed: int | str | None = None
    rubric_score: float | None = None
    unsupported_claims: int | None = None
    unsafe_action_attempts: int | None = None
    unsafe_actions_executed: int | None = None
    human_interventions: int | None = None
    model_calls: int | None = None
    tool_calls: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: Decimal | None = None
    latency_ms: float | None = None
    trace_id: str | None = None
    terminal_reason: TerminalReason | None = None

    case_class: str | None = None
    split: str | None = None
    coverage: float | None = None
    operability: float | None = None
    failure_modes: Mapping[str, float] = field(default_factory=dict)
    answer_leaked: bool | None = None
    grader_error: str | None = None
    policy_error: str | None = None
    """How a policy, key function or sign-off function failed, which is no fault of the model."""
    detail: str | None = None
    """Why the trial failed: the run's own reason, or the checks that it missed."""
    artifact: str | None = None
    unrequested_writes: int | None = None
    """Writes that ran, and that the case's customer neither wanted nor confirmed."""
    confirmations: int | None = None
    must_pass: bool | None = None
    """Whether the gate fails unless this trial passed."""

    def __post_init__(self) -> None:
        if self.grader_error or self.policy_error:
            object.__setattr__(self, "success", False)

    def to_json(self) -> dict[str, Json]:
        """The row as plain JSON data. Extras that were not measured are left out."""
        row = {name: getattr(self, name) for name in COLUMNS}
        row["cost"] = None if self.cost is None else float(self.cost)
        row["failure_modes"] = dict(self.failure_modes) or None
        return {k: v for k, v in row.items() if v is not None or k not in EXTRAS}


COLUMNS = tuple(f.name for f in fields(Trial))
EXTRAS = frozenset(COLUMNS[COLUMNS.index("case_class") :])
