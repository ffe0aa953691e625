"""A run's log as lines to read."""

from __future__ import annotations

from collections.abc import Sequence

from quarterdeck.core.events import Entry
from quarterdeck.core.text import one_line
from quarterdeck.values.codec import loads, to_text

_SHOWN = {
    "message": ("follow-up", "input"),
    "resumed": ("resumes",),
    "delegation": ("delegates to", "worker"),
    "handoff": ("hands off to", "to"),
    "invalid": ("gave a bad reply:", "error"),
    "model_error": ("got no reply:", "error"),
    "tool_request": ("calls", "tool", "args"),
    "verdict": ("policy:", "action", "reason"),
    "asked": ("judge:", "phrase", "yes", "error"),
    "sign_off": ("sign-off:", "action", "reason"),
    "pending": ("waits:", "kind", "reason"),
    "intent": ("stores its intent:", "tool"),
    "tool_result": ("gets", "outcome", "result", "error"),
    "timeout": ("timed out",),
    "ending": ("ends:", "status", "reason"),
}
_SHORT = 14


def lines(log: Sequence[Entry | str]) -> list[str]:
    return [one_line(line, 220) for item in log if (line := _line(item))]


def short(log: Sequence[Entry | str]) -> list[str]:
    """The start, and then the last lines, with earlier writes, faults and decisions between."""
    every = lines(log)
    if len(every) <= _SHORT + 2:
        return every
    notes = lines([item for item in log if isinstance(item, str)])
    middle = [line for line in every[1:-_SHORT] if line in notes][-6:]
    left_out = len(every) - 1 - len(middle) - _SHORT
    return [every[0], *middle, f"… ({left_out} lines left out)", *every[-_SHORT:]]


def _line(item: Entry | str) -> str:
    if isinstance(item, str):
        return item
    if item.kind not in _SHOWN:
        return ""
    (verb, *fields), data = _SHOWN[item.kind], loads(item.data)
    shown = (field for field in fields if data.get(field) or data.get(field) is False)
    details = (to_text(data[field]) for field in shown)
    return " ".join([f"{loads(item.who)[0][-1]} {verb}", *details])
