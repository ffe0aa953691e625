"""What one user message may spend."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from quarterdeck.core.errors import UsageError
from quarterdeck.values.schema import describe_problems


class Limits(BaseModel):
    """One budget for a whole run. None lifts a limit; fields left unset are inherited.

    The caps are `max_model_calls`, `max_tool_calls`, `max_input_tokens`, `max_output_tokens`,
    `max_total_tokens`, `max_cost` (dollars) and `max_depth`. `deadline` is seconds of working
    time. `cost_guard` stops a run above that multiple of the median spend of the team's recent
    completed runs.

    A run keeps its limits, and those of its first runtime, until `resume` or `follow_up` gives
    others. Invalid tool calls, and repeats that are answered from the record, do not count.

    The cost guard is for outliers. It goes by the tokens, or the cost, of the team's last 100
    completed runs, and starts once there are 10. It is checked before each call, so one call can
    pass it. It spares a run of up to 20,000 tokens that has made no more calls than its multiple.
    Once ten recent runs have been that far above the median, finished or stopped, their own median
    takes its place. In a conversation the dearest earlier message does, if it is higher.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    max_model_calls: int | None = Field(default=100, ge=0)
    max_tool_calls: int | None = Field(default=200, ge=0)
    max_input_tokens: int | None = Field(default=2_000_000, ge=0)
    max_output_tokens: int | None = Field(default=200_000, ge=0)
    max_total_tokens: int | None = Field(default=2_000_000, ge=0)
    max_cost: Decimal | None = Field(default=None, ge=0)
    max_depth: int | None = Field(default=8, ge=0)
    deadline: float | None = Field(default=900.0, gt=0)
    cost_guard: float | None = Field(default=10.0, ge=1)

    def __init__(self, **limits: Any) -> None:
        try:
            super().__init__(**limits)
        except ValidationError as error:
            names = ", ".join(Limits.model_fields)
            why = describe_problems(error.errors())
            raise UsageError(f"Bad limit: {why}. The limits are {names}.") from None


def chosen(limits: Limits) -> dict[str, Any]:
    """The fields that were set."""
    return {name: getattr(limits, name) for name in sorted(limits.model_fields_set)}


def limits_over(limits: Limits | None, base: Limits) -> Limits:
    """`limits`, with `base` filling in the fields that were not set."""
    return base if limits is None else Limits(**{**chosen(base), **chosen(limits)})
