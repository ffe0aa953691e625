"""One recorded write, and what the gate would have made of it."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Literal

from quarterdeck.tools.context import Arguments
from quarterdeck.values.codec import Json, encode, plain

Action = Literal["allow", "confirm", "ask", "deny", "invalid"]
ACTIONS: tuple[Action, ...] = ("allow", "confirm", "ask", "deny", "invalid")
"""From the loosest to the strictest."""


@dataclass(frozen=True, slots=True)
class BacktestCall:
    """A write in a past conversation, of which it is write `number`, counting from 1.

    `action` is the most that it would have met. With `confirm`, the user would be asked, and with
    `approvals`, so many people with the `role`. `failed` marks a verdict that stands in for one
    that a policy, key function or judge did not give. `recorded` is what the log says came of the
    call, `time` is in Unix seconds, and `wanted` is its label.
    """

    conversation: str
    number: int
    tool: str
    args: Arguments
    action: Action
    reason: str = ""
    confirm: bool = False
    role: str | None = None
    approvals: int = 0
    failed: bool = False
    recorded: Literal["ok", "failed", "unknown"] = "unknown"
    time: float | None = None
    where: str = ""
    wanted: bool | None = None


def call_json(call: BacktestCall) -> dict[str, Json]:
    data = {each.name: getattr(call, each.name) for each in fields(call)}
    return data | {"args": plain(encode(dict(call.args)))}
