"""The kinds of event, each tied to the type of its data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

from quarterdeck.core.events import Event
from quarterdeck.journal import payloads

P = TypeVar("P")

JOURNAL_FORMAT = 2

GUARD_MARK = "guard"
"""The entry of a team's shape that tells a guard's runs from those of any other."""


@dataclass(frozen=True, slots=True)
class Kind(Generic[P]):
    name: str
    payload: type[P]

    def of(self, event: Event) -> P | None:
        """The event's data, if the event is of this kind."""
        return cast(P, event.data) if event.kind == self.name else None

    def among(self, events: Iterable[Event]) -> Iterator[tuple[Event, P]]:
        """The events of this kind, each with its data."""
        return ((event, cast(P, event.data)) for event in events if event.kind == self.name)


MESSAGE = Kind("message", payloads.Message)
RESUMED = Kind("resumed", payloads.Resumed)
MODEL_REQUEST = Kind("model_request", payloads.ModelRequest)
MODEL_REPLY = Kind("model_reply", payloads.ModelReply)
MODEL_ERROR = Kind("model_error", payloads.ModelError)
INVALID = Kind("invalid", payloads.Invalid)
TOOL_REQUEST = Kind("tool_request", payloads.ToolRequest)
VERDICT = Kind("verdict", payloads.Verdict)
ASKED = Kind("asked", payloads.Asked)
SIGN_OFF = Kind("sign_off", payloads.Verdict)
PENDING = Kind("pending", payloads.Pending)
ENDORSEMENT = Kind("endorsement", payloads.Endorsement)
DECISION = Kind("decision", payloads.Decision)
WITHDRAWAL = Kind("withdrawal", payloads.Withdrawal)
EDIT = Kind("edit", payloads.Edit)
FROZEN = Kind("frozen", payloads.Frozen)
INTENT = Kind("intent", payloads.Intent)
INTENT_WITHDRAWN = Kind("intent_withdrawn", payloads.IntentWithdrawn)
TOOL_RESULT = Kind("tool_result", payloads.ToolResult)
LATE_RESULT = Kind("late_result", payloads.ToolResult)
SETTLED = Kind("settled", payloads.Settled)
DELEGATION = Kind("delegation", payloads.Delegation)
TIMEOUT = Kind("timeout", payloads.Timeout)
REPORT = Kind("report", payloads.Report)
HANDOFF = Kind("handoff", payloads.Handoff)
STEP = Kind("step", payloads.Step)
NOT_DONE = Kind("not_done", payloads.NotDone)
CLAIMED = Kind("claimed", payloads.Claimed)
ESCALATION = Kind("escalation", payloads.Escalation)
CANCEL = Kind("cancel", payloads.Cancel)
ENDING = Kind("ending", payloads.Ending)
TEXT = Kind("text", payloads.Text)  # in live streams only


def is_guards(message: payloads.Message) -> bool:
    return f"'{message['team']}' {GUARD_MARK}" in message["shape"]
