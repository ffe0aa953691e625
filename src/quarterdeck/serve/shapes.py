"""The bodies of requests and responses, as OpenAPI shows them. Times are Unix seconds."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, field_validator

from quarterdeck.core.codec import Json, plain
from quarterdeck.core.context import Write
from quarterdeck.core.limits import Limits
from quarterdeck.core.results import Pending, Problem, Status, Usage, encode_item
from quarterdeck.core.store import RunInfo
from quarterdeck.serve.service import status_of


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class NewMessage(_Body):
    input: Any = Field(description="Text, or any JSON that the team takes.")

    @field_validator("input")
    @classmethod
    def _is_not_empty(cls, input: Any) -> Any:
        if input is None or (isinstance(input, str) and not input.strip()):
            raise ValueError("it is empty")
        return input


class NewRun(NewMessage):
    caller: Any = Field(None, description="Whom the run acts for, as your application knows.")


class Resumption(_Body):
    limits: dict[str, Any] = Field({}, description="Limits to raise, such as max_model_calls.")

    @field_validator("limits")
    @classmethod
    def _are_limits(cls, limits: dict[str, Any]) -> dict[str, Any]:
        if not limits.keys() <= Limits.model_fields.keys():
            raise ValueError(f"the limits are {', '.join(Limits.model_fields)}")
        return limits


class Approval(_Body):
    args: dict[str, Any] = Field({}, description="An edit: new values for these arguments.")


class Rejection(_Body):
    reason: str = Field("", max_length=2000, description="The model is told this.")


class Resolution(_Body):
    happened: StrictBool
    result: Any = Field(None, description="What the write would have returned.")
    retry: StrictBool = Field(True, description="If it did not happen: try it again.")


class Answer(_Body):
    text: str = Field(min_length=1)


class SignIn(_Body):
    token: str = ""
    code: str = ""


class Refusal(BaseModel):
    error: str
    detail: str


class RunSummary(BaseModel):
    run_id: str
    team: str
    status: Status
    reason: str
    origin: str = Field(description="The name of the token that submitted it.")
    preview: str
    created_at: float
    updated_at: float
    tokens: int
    cost: str | None = Field(description="Dollars, or null if a model's price is unknown.")


class Run(RunSummary):
    output: Any
    pending: list[Pending]
    usage: Usage
    writes: list[Write]
    problems: list[Problem]
    owner: str
    writers: list[str]
    setback: str | None = Field(description="Why this server cannot advance a queued run.")


class RunPage(BaseModel):
    runs: list[RunSummary]
    next: str | None = Field(description="Pass it as `after` for the next page.")


class PendingPage(BaseModel):
    pending: list[Pending]
    next: str | None = Field(description="Pass it as `after` for the next page.")


class Finding(BaseModel):
    kind: Literal["tool_result", "report", "late_result"]
    agent: str
    tool: str | None
    args: Any
    outcome: str
    writes: bool
    result: Any


class Case(BaseModel):
    """Everything that a person needs to decide on one item."""

    item: Pending
    open: bool
    decision: dict[str, Any] | None
    input: Any
    caller: Any
    origin: str
    description: str
    parameters: dict[str, Any] | None = Field(description="The JSON Schema of the arguments.")
    evidence: list[Finding]


def summary_json(info: RunInfo) -> Json:
    data = {name: getattr(info, name) for name in RunSummary.model_fields}
    cost = None if info.cost is None else str(info.cost)
    return data | {"status": status_of(info).value, "cost": cost}


def pending_json(item: Pending) -> Json:
    # The arguments alone may be as deep and as large as a value can be.
    return plain(encode_item(item))
