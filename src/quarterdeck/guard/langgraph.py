"""A guard's tools for LangGraph. A pending call is an `interrupt`."""

from __future__ import annotations

import json
from typing import Any
from weakref import WeakSet

from langchain_core.messages import HumanMessage
from langchain_core.tools import BaseTool, ToolException
from langgraph.types import interrupt
from pydantic import Field

from quarterdeck.guard.guard import Guard
from quarterdeck.guard.outcome import Outcome, pause_details

__all__ = ["tools", "user_said"]

_never_pausing: WeakSet[Guard] = WeakSet()


def tools(guard: Guard, *, pause: bool = True) -> list[BaseTool]:
    """Tools for `create_agent` or a `ToolNode`. After a pause, invoke the graph with `None`.

    Without `pause`, the model is told that a call waits, and the graph goes on.
    """
    if not pause:
        _never_pausing.add(guard)
    return [
        _Guarded(
            name=tool.name,
            description=tool.spec.description,
            args_schema=tool.spec.parameters,
            handle_tool_error=True,
            guard=guard,
            pause=pause,
        )
        for tool in guard.tools
    ]


async def user_said(guard: Guard, text: str, id: str | None = None) -> dict[str, Any]:
    """Record the user's message, and return it as the graph's input.

    Raises `Conflict` while the graph is paused. New input would drop the interrupt and leave its
    call with no result, and providers refuse such a thread from then on.
    """
    await guard.user_said(text, id, while_waiting=guard in _never_pausing)
    return {"messages": [HumanMessage(text, id=id)]}


class _Guarded(BaseTool):
    guard: Guard = Field(exclude=True)
    pause: bool

    def _to_args_and_kwargs(
        self, tool_input: str | dict[str, Any], tool_call_id: str | None
    ) -> tuple[tuple[str, ...], dict[str, Any]]:
        """The gate validates, and no argument's name can clash with one that LangGraph injects."""
        text = tool_input if isinstance(tool_input, str) else json.dumps(tool_input, default=str)
        return (), {"text": text, "call_id": tool_call_id}

    def _run(self, text: str, call_id: str | None) -> str:
        while self._waits(outcome := self.guard.call_sync(self.name, text, call_id=call_id)):
            interrupt(pause_details(outcome))
        return _told(outcome)

    async def _arun(self, text: str, call_id: str | None) -> str:
        # Whatever value the graph is resumed with, it is the gate that decides.
        while self._waits(outcome := await self.guard.call(self.name, text, call_id=call_id)):
            interrupt(pause_details(outcome))
        return _told(outcome)

    def _waits(self, outcome: Outcome) -> bool:
        return self.pause and outcome.status == "pending"


def _told(outcome: Outcome) -> str:
    if outcome.ok or outcome.status == "pending":
        return outcome.text
    raise ToolException(outcome.text)
