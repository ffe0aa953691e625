"""The protocol by which anything can be a candidate, whatever it is built with."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from quarterdeck.compare.harness.endpoint import Endpoint
from quarterdeck.compare.records import TerminalReason
from quarterdeck.core.limits import Limits
from quarterdeck.core.model import Message, ToolSpec
from quarterdeck.guard import Guard
from quarterdeck.kernel.model_calls import Prompt


@dataclass(frozen=True, slots=True)
class Task:
    """One customer message, and the means to work on it. It holds none of the case's criteria.

    `history` is the conversation so far. `instructions` are the specialists', by name. The three
    functions go through the same budget, gate, approver and trace as a team's calls:

        await task.think(qd.Prompt(instructions, task.tools), messages)  # the model's reply
        await task.call("find_order", order_id="A1")  # the result, or raises qd.ToolFailed
        await task.ask("Which order?")  # the customer's answer

    So do the calls of another framework's agent that has `guard`'s tools, and `endpoint` as its
    model's address. The case's people answer within a call, so that agent never has to pause.

    The endpoint serves text and function tools, under the comparison's settings, and streams a
    reply as one chunk. Model calls overlap, but a tool call waits for those in flight. Call a
    client that is not async in `asyncio.to_thread`.
    """

    input: Any
    caller: Any
    seed: int
    history: Sequence[Message]
    instructions: Mapping[str, str]
    tools: Sequence[ToolSpec]
    think: Callable[[Prompt, Sequence[Message]], Awaitable[Message]]
    call: Callable[..., Awaitable[Any]]
    ask: Callable[[str], Awaitable[str]]
    guard: Guard
    endpoint: Endpoint


@dataclass(frozen=True, slots=True)
class Outcome:
    """What a runner returns.

    `artifact` is the answer. `trace_id` names the runner's own trace, and is kept in ours.
    """

    artifact: Any
    trace_id: str | None = None
    terminal_reason: TerminalReason = "completed"


@runtime_checkable
class Runner(Protocol):
    """A candidate that was built elsewhere.

    `run` is called for each customer message, with the limits that remain.

    When a limit is reached, `cancel` is set, the task's functions stop answering, and shortly
    afterwards `run` is cancelled.
    """

    @property
    def name(self) -> str: ...

    async def run(self, task: Task, limits: Limits, cancel: asyncio.Event) -> Outcome:
        """Answer one customer message."""
