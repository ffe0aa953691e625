"""Reading the journals of earlier formats. No other code knows that there were any.

Stored events never change. Each stretch of work begins with a `message` or a `resumed` that names
its format, so one journal can hold several. What people add between stretches is alike in all.
"""

from __future__ import annotations

from collections.abc import Mapping

from quarterdeck.core.errors import StoreError
from quarterdeck.core.events import Event
from quarterdeck.core.limits import Limits
from quarterdeck.journal.kinds import JOURNAL_FORMAT
from quarterdeck.journal.slots import digest_of
from quarterdeck.tools.subjects import Marks, marks_of
from quarterdeck.values.codec import Json


class Upgrade:
    """Is given one run's events in order, and gives each one's data in the current format."""

    def __init__(self) -> None:
        self._format = JOURNAL_FORMAT
        self._written: dict[str, str] = {}  # by call id, the arguments as a model wrote them
        self._reports: list[Json] = []
        self._caller: Json = None

    def data_of(self, event: Event) -> Mapping[str, Json]:
        if event.kind in ("message", "resumed"):
            self._format = event.data.get("format", 1)
        if self._format > JOURNAL_FORMAT:
            raise StoreError(
                f"Run '{event.run_id}' has journal format {self._format}, and this Quarterdeck "
                f"reads up to {JOURNAL_FORMAT}. Upgrade Quarterdeck; the run was not changed."
            )
        return self._from_format_1(event) if self._format == 1 else event.data

    def _from_format_1(self, event: Event) -> Mapping[str, Json]:
        """Format 1 gained fields as it went, so each of those may be missing."""
        data = event.data
        match event.kind:
            case "message" if event.seq == 1:
                self._caller = data.get("caller")
            case "resumed":
                return {"format": 1, "continues": 0, "seen": event.seq - 1, **data}
            case "model_reply":
                self._written |= {call["id"]: call["arguments"] for call in data.get("calls", ())}
            case "tool_request":
                text = self._written.get(data["call_id"])
                data = {"given": "" if text is None else digest_of(text), **data, "unjudged": True}
                if data["call_id"].startswith("at_"):
                    data["by_code"] = True
            case "pending" if data["kind"] == "approval":
                subjects = list(self._marks_of(event).subjects)
                return {"covers": data["reason"], "subjects": subjects, **data}
            case "intent":
                approvers = [data["approved_by"]] if data["approved_by"] else []
                if "idempotent" not in data:  # then its key counted the arguments' defaults too
                    data = {**data, "idempotent": False, "write_key": None}
                marks = self._marks_of(event)
                defaults = {"subjects": list(marks.subjects), "turns": list(marks.turns)}
                return {"approvers": approvers, **defaults, **data}
            case "report" if "output" in data:
                self._reports.append(data["output"])
            case "ending":
                is_answer = data["status"] == "completed" or "answered" in data
                if not is_answer and data["output"] in self._reports:
                    data = {**data, "output": None}  # a worker's report is not for the user
                for limit in Limits.model_fields:  # at first only the reason named it
                    if data["reason"].startswith(f"Stopped at {limit}="):
                        data = {"limit": limit, **data}
                return {"retry": [], "withdrawn": [], **data}
        return data

    def _marks_of(self, event: Event) -> Marks:
        """No tool had a `subject=` yet, so the marks are the default ones."""
        return marks_of(event.data["tool"], (), event.data["args"], self._caller, event.run_id)
