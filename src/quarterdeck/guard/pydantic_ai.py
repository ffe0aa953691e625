"""A guard's tools for Pydantic AI. A pending call is one of a `DeferredToolRequests`' approvals."""

from __future__ import annotations

import json
from typing import Any

from pydantic_ai import ApprovalRequired, RunContext, Tool
from pydantic_core import SchemaValidator, core_schema

from quarterdeck.core.model import ToolSpec
from quarterdeck.guard.guard import Guard
from quarterdeck.guard.outcome import pause_details

__all__ = ["tools", "user_said"]


def tools(guard: Guard, *, pause: bool = True) -> list[Tool[Any]]:
    """Tools for an `Agent` whose `output_type` has `DeferredToolRequests`.

    After a pause, run it with `requests.build_results(approve_all=True)`, which only makes each
    call again. Without `pause`, the model is told that a call waits, and the run goes on.
    """
    return [_guarded(guard, tool.spec, pause) for tool in guard.tools]


async def user_said(guard: Guard, text: str, id: str | None = None) -> str:
    """Record the user's message, and return it as the run's prompt."""
    await guard.user_said(text, id)
    return text


def _guarded(guard: Guard, spec: ToolSpec, pause: bool) -> Tool[Any]:
    async def call(context: RunContext[Any], /, **args: Any) -> str:
        text = json.dumps(args, default=str)
        outcome = await guard.call(spec.name, text, call_id=context.tool_call_id)
        if pause and outcome.status == "pending":
            raise ApprovalRequired(pause_details(outcome))
        return outcome.text

    tool = Tool.from_schema(call, spec.name, spec.description, spec.parameters, takes_ctx=True)
    # Arguments that are no object then go back to the model, and do not end the run.
    tool.function_schema.validator = SchemaValidator(core_schema.dict_schema())
    return tool
