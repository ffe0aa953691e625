"""A pending item with what led to it, read from its run's journal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from quarterdeck.core.codec import Json, plain
from quarterdeck.core.errors import UsageError, describe
from quarterdeck.core.events import Event
from quarterdeck.core.results import Pending
from quarterdeck.core.schema import explain
from quarterdeck.core.tools import Tool
from quarterdeck.kernel import roster
from quarterdeck.kernel.roster import Team
from quarterdeck.serve.shapes import pending_json

_MOST_FINDINGS = 50


def case_json(team: Team, item: Pending, events: Sequence[Event], is_open: bool) -> Json:
    turn = item.key.partition(".")[0]
    messages = [event.data for event in events if event.kind == "message"]
    decisions = (e for e in events if e.kind == "decision" and e.data["item"] == item.id)
    tool = tool_of(team, item)
    return {
        "item": pending_json(item),
        "open": is_open,
        "decision": next((event.to_json()["data"] for event in decisions), None),
        "input": plain(messages[int(turn)]["input"]),
        "caller": plain(messages[0]["caller"]),
        "description": tool.spec.description if tool else "",
        "parameters": tool.spec.parameters if tool else None,
        "evidence": _findings(item, events, turn)[-_MOST_FINDINGS:],
    }


def tool_of(team: Team, item: Pending) -> Tool | None:
    """None for a tool that the team's code calls without declaring it."""
    holder: Team | None = team
    for name in item.path[1:]:
        holder = holder and next((m for m in roster.members(holder) if m.name == name), None)
    held = roster.tools_of(holder) if holder else ()
    return next((tool for tool in held if tool.name == item.tool), None)


def check_edit(team: Team, item: Pending, edit: Mapping[str, Any]) -> None:
    """Refuse now what the gate would refuse later, while the person is still there to fix it."""
    tool = tool_of(team, item)
    try:
        if tool is not None:
            tool.validate({**item.args, **edit})
        elif unknown := [name for name in edit if name not in item.args]:
            raise ValueError(f"the call has no argument {unknown[0]!r:.80}")
    except Exception as error:
        why = explain(error) if isinstance(error, ValueError) else describe(error)
        raise UsageError(
            f"The edit does not fit '{item.tool}': {why}. Nothing was approved."
        ) from None


def _findings(item: Pending, events: Sequence[Event], turn: str) -> list[Json]:
    """What was learned for this message, and every write of the run."""
    found, requests, arguments = [], {}, {}
    for event in events:
        data, is_current = event.data, event.key.partition(".")[0] == turn
        if event.kind == "tool_request":
            requests[event.key] = data
        if event.kind in ("tool_request", "intent"):  # an intent has them as they were edited
            arguments[event.key] = data["args"]
        if event.kind not in ("tool_result", "late_result", "report"):
            continue
        writes = event.kind != "report" and requests[event.key]["writes"]
        is_own = event.key == item.key
        if is_own if event.kind == "late_result" else (is_current or writes) and not is_own:
            found.append(
                {
                    "kind": event.kind,
                    "agent": event.agent,
                    "tool": data.get("tool"),
                    "args": plain(arguments.get(event.key)),
                    "outcome": data.get("outcome", data.get("status", "ok")),
                    "writes": writes,
                    "result": plain(data.get("error", data.get("result", data.get("output")))),
                }
            )
    return found
