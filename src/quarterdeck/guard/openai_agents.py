"""A guard's tools for the OpenAI Agents SDK. A pending call is among the `interruptions`."""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass
from typing import Any

from agents import (
    Agent,
    AgentBase,
    AgentHooks,
    FunctionTool,
    ModelResponse,
    RunContextWrapper,
    RunState,
    Tool,
    ToolApprovalItem,
    TResponseInputItem,
)
from agents.tool_context import ToolContext

from quarterdeck.core.model import ToolSpec
from quarterdeck.guard.guard import Guard
from quarterdeck.values.codec import loads

__all__ = ["resume", "tools", "user_said"]


def tools(guard: Guard, *, pause: bool = True) -> list[Tool]:
    """Tools for an `Agent`. After a pause, run it with `await resume(guard, state)`.

    Without `pause`, the model is told that a call waits, and the run goes on. With it, an agent
    that holds these tools has its `hooks` wrapped when it runs.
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
    async def invoke(context: ToolContext[Any], text: str) -> str:
        return (await guard.call(spec.name, _as_parsed(text), call_id=context.tool_call_id)).text

    return FunctionTool(
        spec.name,
        spec.description,
        spec.parameters,
        invoke,
        strict_json_schema=False,
        is_enabled=_add_hooks if may_pause else True,
        needs_approval=_Waits(guard, spec.name) if may_pause else False,
    )


@dataclass(frozen=True)
class _Waits:
    """The SDK can pause only before a tool starts, and only the gate knows whether a call waits.

    So this makes the call, and the tool itself meets the recorded outcome.
    """

    guard: Guard
    name: str

    async def __call__(self, _: RunContextWrapper[Any], args: dict[str, Any], call_id: str) -> bool:
        return await self.with_text(json.dumps(args), call_id)

    async def with_text(self, text: str, call_id: str) -> bool:
        return (await self.guard.call(self.name, text, call_id=call_id)).status == "pending"


class _Hooks(AgentHooks[Any]):
    """An agent's own hooks, and then the gate for each call whose arguments are no JSON object.

    The SDK interrupts such a call without asking `needs_approval`, so it would wait for nobody.
    """

    def __init__(self, own: Any) -> None:
        self._own = own
        for name in dir(AgentHooks):
            if name.startswith("on_") and name != "on_llm_end":
                setattr(self, name, getattr(own, name))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_own"), name)

    async def on_llm_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse
    ) -> None:
        await self._own.on_llm_end(context, agent, response)
        checks = {tool.name: getattr(tool, "needs_approval", None) for tool in agent.tools}
        for call in response.output:
            if call.type != "function_call" or _is_object(call.arguments):
                continue
            waits = checks.get(call.name)
            text = _as_parsed(call.arguments)
            if isinstance(waits, _Waits) and not await waits.with_text(text, call.call_id):
                context.approve_tool(ToolApprovalItem(agent, call, tool_name=call.name))


def _add_hooks(_: RunContextWrapper[Any], agent: AgentBase[Any]) -> bool:
    """`is_enabled` is the one moment at which a tool meets its agent before the model replies."""
    if isinstance(agent, Agent) and not isinstance(agent.hooks, _Hooks):
        agent.hooks = _Hooks(agent.hooks or AgentHooks())
    return True


def _is_object(text: str) -> bool:
    try:
        return isinstance(loads(text), dict)
    except ValueError:
        return False
