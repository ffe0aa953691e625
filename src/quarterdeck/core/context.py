"""What a tool or policy may know about its run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Arguments = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Write:
    """A write that happened, as `ctx.writes` and `result.writes` list it."""

    tool: str
    args: Arguments
    result: Any
    agent: str
    approved_by: str | None = None


@dataclass(frozen=True, slots=True)
class Context:
    """What a tool or policy knows about its run. None of it comes from a model.

    `idempotency_key` is set while a write executes, and is the same for each try of that write.
    So is `approved_by`, if a person approved the write.
    """

    run_id: str = ""
    caller: Any = None
    deps: Any = None
    idempotency_key: str = ""
    writes: tuple[Write, ...] = ()
    agent: str = ""
    approved_by: str | None = None
