"""What a token is shown of a run that it may reach. Every route and protocol answers through this.

A token that only submits stands for a customer or a partner. It is shown what is listed here and
nothing else, so a field or an event that is added elsewhere stays hidden from it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict

from pydantic import BaseModel

from quarterdeck.core.events import Event
from quarterdeck.core.results import Pending, Result, Status, decode_item
from quarterdeck.core.store import Freeze, RunInfo
from quarterdeck.journal import attachments, kinds, payloads
from quarterdeck.journal.record import Record
from quarterdeck.journal.timeline import Timeline
from quarterdeck.journal.views import notice_of
from quarterdeck.serve import shapes
from quarterdeck.serve.tokens import Token
from quarterdeck.values.codec import Json, plain


def view_for(token: Token) -> StaffView | SubmitterView:
    return StaffView() if token.is_staff else SubmitterView(token.person)


def freezes_json(token: Token, freezes: Iterable[Freeze]) -> list[Json]:
    """Why writes are frozen may be about any customer, so it is for those who oversee them all."""
    oversees_all = token.caller is None and (token.is_staff or "freeze" in token.roles)
    found = map(asdict, freezes)
    return [each if oversees_all else _only(shapes.BareFreeze, each) for each in found]


class StaffView:
    """All that the journal holds."""

    def summary(self, info: RunInfo) -> Json:
        return shapes.summary_json(info)

    def run(self, info: RunInfo, result: Result, setback: str | None) -> Json:
        data = shapes.summary_json(info) | result.to_json()
        spent = {"tokens": result.usage.total_tokens, "cost": data["usage"]["cost"]}
        return data | spent | {"setback": setback}

    def item(self, item: Pending) -> Json:
        return shapes.pending_json(item)

    def event(self, event: Event) -> Json:
        return event.to_json()

    def timeline(self, record: Record, events: Sequence[Event], after: int) -> Json:
        timeline = Timeline(events)
        return {
            "conversation": shapes.conversation_json(record),
            "limit": shapes.limit_json(record),
            "rows": [shapes.fields_json(row) for row in timeline.rows if row.changed > after],
            "route": [stop._asdict() for stop in timeline.route],
        }

    def reason(self, reason: str, instead: str) -> str:
        return reason

    def shows_output(self, status: Status) -> bool:
        return True

    def shows_answer(self, decision: payloads.Decision) -> bool:
        return True


class SubmitterView:
    """A run's status, what its submitter said, and what was said to them."""

    def __init__(self, person: str) -> None:
        self._person = person

    def summary(self, info: RunInfo) -> Json:
        return _only(shapes.OwnRunSummary, shapes.summary_json(info))

    def run(self, info: RunInfo, result: Result, setback: str | None) -> Json:
        data = _only(shapes.OwnRun, shapes.summary_json(info) | result.to_json())
        data["pending"] = [self.item(each) for each in result.pending]
        if not result.answers:
            data["output"] = None
        return data

    def item(self, item: Pending) -> Json:
        return _only(shapes.OwnItem, shapes.pending_json(item) | {"reason": notice_of(item)})

    def event(self, event: Event) -> Json:
        """None for an event that is not shown."""
        if (data := self._data_of(event)) is None:
            return None
        names = ("run_id", "seq", "kind", "key", "time")
        return {name: getattr(event, name) for name in names} | {"data": data}

    def timeline(self, record: Record, events: Sequence[Event], after: int) -> Json:
        rows = [
            shapes.fields_json(row) | {"agent": record.team, "depth": 0, "data": data}
            for row in Timeline(events).rows
            if row.changed > after and (data := self._data_of(events[row.seq - 1]))
        ]
        return {"rows": rows}

    def reason(self, reason: str, instead: str) -> str:
        """A reason may quote a policy, a model or an exception."""
        return instead

    def shows_output(self, status: Status) -> bool:
        """What a team had so far is not yet meant for the customer."""
        return status is Status.COMPLETED

    def shows_answer(self, decision: payloads.Decision) -> bool:
        """What someone else replied to a run's question was said to the team."""
        return decision["by"] == self._person

    def _data_of(self, event: Event) -> Json:
        if message := kinds.MESSAGE.of(event):
            files = attachments.without_data(message).get("files", [])
            return {"input": plain(message["input"]), "files": files}
        if (text := kinds.TEXT.of(event)) and text.get("answer"):
            return {"text": text["text"], "answer": True}
        if opened := kinds.PENDING.of(event):
            return self.item(decode_item(opened))
        if ending := kinds.ENDING.of(event):
            answered = ending["status"] == Status.COMPLETED or ending.get("answered", False)
            output = plain(ending["output"]) if answered else None
            return {"status": ending["status"], "answered": answered, "output": output}
        return None


def _only(shape: type[BaseModel], data: Json) -> Json:
    return {name: data[name] for name in shape.model_fields}
