"""What became of a guarded call."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from quarterdeck.core.errors import BadValue, without_private
from quarterdeck.core.results import Pending, Status
from quarterdeck.journal.conversation import result_message
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot, result_of
from quarterdeck.tools import arguments
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import decode
from quarterdeck.values.kept import noted, restore

_WAITS_FOR = {
    "approval": "approval",
    "confirmation": "the user to confirm it",
    "in_doubt": "a person to check whether it happened",
}


@dataclass(frozen=True, slots=True)
class Outcome:
    """What came of a guarded call.

    `status` is `ok`, `accepted`, `pending`, `budget_exhausted`, or another outcome of a call.

    `text` is for the model, and has at most 50,000 characters. `result` is all that the tool
    returned. `pending` is the item that a pending call waits on. It is None if the call waits for
    a freeze to be lifted.

    `note` is what `text` says before the result, such as that a person edited the call. `source`
    is the rest of an MCP server's answer, which `call_tool_result` reads.
    """

    status: str
    text: str
    result: Any = None
    pending: Pending | None = None
    note: str = ""
    source: Any = field(default=None, repr=False)

    @property
    def ok(self) -> bool:
        """Whether there is a `result`, of this call or of the earlier one that it repeats."""
        return self.status in ("ok", "accepted", "duplicate")


def pause_details(outcome: Outcome) -> dict[str, str | None]:
    """What a pending call waits for, as plain data that a framework can store with its pause."""
    if (item := outcome.pending) is None:
        return {"id": None, "kind": "frozen", "tool": None, "reason": "Such writes are on hold."}
    return {"id": item.id, "kind": item.kind, "tool": item.tool, "reason": item.reason}


def can_run_alone(call: CallSlot, tool: Tool | None) -> bool:
    """Whether the journal holds all of its arguments, as it does not a secret."""
    if tool is None:
        return False
    try:
        arguments.restore(tool, call.args)
    except BadValue:
        return False
    return True


def outcome_of(record: Record, call: CallSlot | None, tool: Tool | None) -> Outcome:
    """`call` is None if the run stopped before it was let in."""
    if call is not None and (result := call.latest_result()) is not None:
        data, form = result_of(result)
        try:
            value = restore(data, tool.returns if tool and data is not None else None, form)
        except BadValue:
            value = decode(data)
        return Outcome(
            status="accepted" if "accepted" in result else result["outcome"],
            text=result_message(result).text,
            result=value,
            note=result.get("note", ""),
            source=noted(form, "source"),
        )
    items = [item.pending for item in record.open_items.values()]
    own = next((item for item in items if call and item.key == call.key), None)
    # A gateway tries again a call that failed, so it must not tell anyone that it is over.
    is_retried = record.is_served and record.status is Status.FAILED
    has_stopped = record.status.stopped and not is_retried
    if call is None or (own is None and has_stopped and call.key in record.turn.slots):
        is_named = record.status in (Status.BUDGET_EXHAUSTED, Status.CANCELLED)
        text = f"Not done: {without_private(record.turn.reason)}"
        return Outcome(record.status.value if is_named else "error", text)
    if own is not None:
        why = f"it waits for {_WAITS_FOR[own.kind]}"
    else:  # it is held back by another write that is in doubt, or else frozen
        own = next((item for item in items if item.kind == "in_doubt"), None)
        why = "such writes are on hold"
        if record.is_served and own is None and not call.frozen:
            why = "it is being worked on"
    text = f"No result yet: {why}. Tell the user. To go on later, make the very same call again."
    if record.is_served and can_run_alone(call, tool):
        state = "No result yet" if call.key in record.unsettled else "Not done yet"
        text = (
            f"{state}: {why}. Tell the user. It goes on by itself, with no further call. To learn "
            "its outcome later, make the very same call again."
        )
    return Outcome("pending", text, pending=own)
