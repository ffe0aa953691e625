"""A guard's tools for the OpenAI Agents SDK. A pending call is among the `interruptions`."""

from __future__ import annotations

import contextlib
import json
from typing import Any

from agents import FunctionTool, RunContextWrapper, RunState, Tool, TResponseInputItem
from agents.tool_context import ToolContext

from quarterdeck.core.model import ToolSpec
from quarterdeck.guard.guard import Guard

__all__ = ["resume", "tools", "user_said"]


def tools(guard: Guard, *, pause: bool = True) -> list[Tool]:
    """Tools for an `Agent`. After a pause, run it with `await resume(guard, state)`.

    Without `pause`, the model is told that a call waits, and the run goes on.
    """
    return [
        _guarded(guard, tool.spec, pause and (tool.writes or tool.policy is not None))
        for tool in guard.tools
    ]


async def user_said(guard: Guard, text: str, id: str | None = None) -> list[TResponseInputItem]:
    """Record the user's message, and return it as the run's input."""
    await guard.user_said(text, id)
    return [{"role": "user", "content": text}]


async def resume(guard: Guard, state: RunState[Any]) -> RunState[Any]:
    """Make each interrupted call again, and release those that no longer wait."""
    names = {tool.name for tool in guard.tools}
    for item in state.get_interruptions():
        if item.name in names:
            made = await guard.call(item.name, _as_parsed(item.arguments), call_id=item.call_id)
            if made.status != "pending":
                state.approve(item)
    return state


def _as_parsed(text: str | None) -> str:
    """Arguments as `needs_approval` has them, to the last digit, so that it is the same call."""
    with contextlib.suppress(ValueError):  # which the gate reports
        text = json.dumps(json.loads(text or "{}"))
    return text or ""


def _guarded(guard: Guard, spec: ToolSpec, may_pause: bool) -> FunctionTool:
    # The SDK can pause only before a tool starts, and only the gate knows whether a call waits.
    # So `waits` makes the call, and `invoke` meets its recorded outcome.
    async def waits(_: RunContextWrapper[Any], args: dict[str, Any], call_id: str) -> bool:
        outcome = await guard.call(spec.name, json.dumps(args), call_id=call_id)
        return outcome.status == "pending"

    async def invoke(context: ToolContext[Any], text: str) -> str:
        return (await guard.call(spec.name, _as_parsed(text), call_id=context.tool_call_id)).text

    return FunctionTool(
        spec.name,
        spec.description,
        spec.parameters,
        invoke,
        strict_json_schema=False,
        needs_approval=waits if may_pause else False,
    )
