"""A run as a person follows it: a row for each thing that happened, and its path in the team.

The CLI and the console both show these rows, and only put them into words.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from quarterdeck.core.events import Event
from quarterdeck.journal import attachments, kinds, payloads
from quarterdeck.journal.positions import ancestors, is_claims_judge, judge_of
from quarterdeck.journal.slots import Path
from quarterdeck.journal.spend import Spend
from quarterdeck.values.codec import Json, plain

_BY_PEOPLE = {k.name for k in (kinds.DECISION, kinds.ENDORSEMENT, kinds.WITHDRAWAL, kinds.CANCEL)}
_LATE = {kinds.LATE_RESULT.name, kinds.SETTLED.name}
# What replay and providers need, and no reader.
_INTERNAL = {
    "form",
    "given",
    "opaque",
    "shape",
    "schemas",
    "write_key",
    "calls",
    "sources",
    "texts",
}


@dataclass(slots=True)
class Row:
    """It began with the event `seq`, `elapsed` seconds into its message, and last `changed` with
    that one. `kind` and `data` are the event's, as plain JSON data, with these differences.

    A model call is one row, which is `thinking`, then `thought`, or `lost` if its process died. A
    call that succeeded holds its result as `returned`. A `recheck` is a verdict that an approval
    may already cover. A `resumed` says `after` which status, has only the limits that changed, and
    names the `message`, counted from 1, if it turns to another. A `message` has the number of steps
    that were `imported` with it.
    """

    seq: int
    changed: int
    kind: str
    key: str
    agent: str
    depth: int
    time: float
    elapsed: float
    data: dict[str, Json]


class Stop(NamedTuple):
    """Someone through whose hands the run went."""

    name: str
    is_person: bool


class Transfer(NamedTuple):
    """An agent's wish to hand the conversation over."""

    agent: str


class Timeline:
    """The rows of the events so far. It never looks ahead, so it can follow a live run."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.rows: list[Row] = []
        self.route: list[Stop] = []
        self._changed: list[Row] = []  # by the event that is being added
        self._open: dict[str, Row] = {}  # calls to models and tools that have no outcome yet
        self._spend = Spend()
        self._judges: set[str] = set()  # the positions at which calls are judged
        self._verdicts: dict[str, payloads.Verdict] = {}  # each call's latest
        self._held: set[str] = set()  # the calls that a person has been asked about
        self._in_charge: set[tuple[Path, str]] = set()  # each team, and whom it has put in charge
        self._handing: dict[Path, Transfer | None] = {}  # teams that hand over, and who means to
        self._is_guarded = False
        self._status = "queued"
        self._began = 0.0
        self._input: Json = None
        self._limits: Json = {}
        for event in events:
            self.add(event)

    def add(self, event: Event) -> list[Row]:
        """Take the run's next event, and return the rows that it began or changed."""
        self._changed = []
        if event.kind != kinds.TEXT.name:
            self._take(event)
            self._visit(event)
        return self._changed

    def _take(self, event: Event) -> None:
        if (message := kinds.MESSAGE.of(event)) is not None:
            self._on_message(event, message)
        elif (resumed := kinds.RESUMED.of(event)) is not None:
            self._on_resumed(event, resumed)
        elif (ending := kinds.ENDING.of(event)) is not None:
            self._on_ending(event, ending)
        elif event.kind in _BY_PEOPLE or event.kind in _LATE:
            self._begin(event)
        else:
            self._status = "running"
            self._on_work(event)

    def _on_message(self, event: Event, message: payloads.Message) -> None:
        self._is_guarded |= is_guarded(event)
        self._status = "queued"
        self._began = event.time
        self._input = message["input"]
        self._limits = message["limits"]
        data = {
            "input": message["input"],
            "caller": message.get("caller"),
            "files": attachments.without_data(message).get("files"),
            "imported": len(message.get("history", ())),
        }
        self._begin(event, data)

    def _on_resumed(self, event: Event, resumed: payloads.Resumed) -> None:
        self._mark_lost_calls(event)
        limits = resumed["limits"]
        # Taking a run from the queue is no news. Nor is a guard's taking it up for each call.
        if self._status != "queued" and not self._is_guarded:
            raised = {name: to for name, to in limits.items() if self._limits.get(name) != to}
            message = resumed["turn"] + 1 if "turn" in resumed else None
            data = {"after": self._status, "limits": raised or None, "message": message}
            self._begin(event, data)
        self._status = "queued"
        self._limits = limits

    def _on_ending(self, event: Event, ending: payloads.Ending) -> None:
        self._mark_lost_calls(event)
        self._status = ending["status"]
        only_waits = self._status == "paused" and "answered" not in ending
        # A guard completes its run after each call, and never sees its agent's answers.
        is_between_calls = self._is_guarded and self._status in ("completed", "paused")
        if not only_waits and not is_between_calls:
            self._begin(event)

    def _mark_lost_calls(self, event: Event) -> None:
        self._spend.abandon(event.seq)
        for call in self._spend.lost:
            row = self._close(call.key, event)
            row.kind = "lost"
            row.data |= _readable(call.charge)
        self._spend = Spend()

    def _on_work(self, event: Event) -> None:
        key = event.key
        has_succeeded = event.kind == kinds.TOOL_RESULT.name and event.data["outcome"] == "ok"
        if (request := kinds.MODEL_REQUEST.of(event)) is not None:
            self._spend.reserve(key, event.agent, request)
            self._open[key] = self._begin(event, {"model": request["model"]}, kind="thinking")
        elif (charge := kinds.MODEL_REPLY.of(event) or kinds.MODEL_ERROR.of(event)) is not None:
            self._on_thought(event, charge)
        elif event.kind in (kinds.TOOL_REQUEST.name, kinds.INTENT.name):
            self._judges.add(judge_of(key))
            self._open[key] = self._begin(event)
        elif has_succeeded and key in self._open:
            self._close(key, event).data["returned"] = _readable(event.data)
        elif (verdict := kinds.VERDICT.of(event)) is not None:
            self._on_verdict(event, verdict)
        elif event.kind == kinds.PENDING.name:
            self._held.add(key)
            self._begin(event)
        elif (report := kinds.REPORT.of(event)) is not None and "error" not in report:
            self._on_report(event, report)
        elif (handoff := kinds.HANDOFF.of(event)) is not None:
            self._on_handoff(event, handoff)
        elif (task := kinds.DELEGATION.of(event)) is not None:
            is_in_charge = (event.path, task["worker"]) in self._in_charge
            if not is_in_charge or task["task"] != self._input:  # else its handoff has said it all
                self._begin(event)
        elif event.kind != kinds.EDIT.name:  # the decision shows an edit, and the intent its effect
            self._begin(event)

    def _on_thought(self, event: Event, charge: payloads.Charge) -> None:
        self._spend.settle(event.key, charge)
        row = self._close(event.key, event)
        row.kind = "thought"
        row.data |= _readable(event.data)
        row.data["seconds"] = event.time - row.time
        if "calls" not in event.data:  # the report or the ending that follows shows its text
            row.data["text"] = None

    def _on_verdict(self, event: Event, verdict: payloads.Verdict) -> None:
        is_recheck = verdict["action"] in ("ask", "confirm") and event.key in self._held
        if self._verdicts.get(event.key) != verdict:
            self._begin(event, kind="recheck" if is_recheck else None)
        self._verdicts[event.key] = verdict

    def _on_report(self, event: Event, report: payloads.Report) -> None:
        team = event.path[:-1]
        output = reported(report, is_in_charge=(team, report["worker"]) in self._in_charge)
        if isinstance(output, Transfer):
            self._handing[team] = output
        else:
            self._begin(event, {"output": output})

    def _on_handoff(self, event: Event, handoff: payloads.Handoff) -> None:
        """The team records a handoff, which is shown as the doing of the agent that asked."""
        transfer = self._handing.get(event.path) or Transfer(event.agent)
        self._begin(event).agent = transfer.agent
        self._handing[event.path] = None
        self._in_charge.add((event.path, handoff["to"]))

    def _begin(
        self, event: Event, data: Mapping[str, Json] | None = None, kind: str | None = None
    ) -> Row:
        row = Row(
            seq=event.seq,
            changed=event.seq,
            kind=kind or event.kind,
            key=event.key,
            agent=event.agent,
            depth=0 if event.kind in _BY_PEOPLE else len(event.path) - 1,
            time=event.time,
            elapsed=event.time - self._began,
            data=_readable(event.data if data is None else data),
        )
        self.rows.append(row)
        self._changed.append(row)
        return row

    def _close(self, key: str, event: Event) -> Row:
        row = self._open.pop(key)
        row.changed = event.seq
        self._changed.append(row)
        return row

    def _visit(self, event: Event) -> None:
        if event.kind in (kinds.RESUMED.name, kinds.ENDING.name, kinds.CANCEL.name, *_LATE):
            return
        if is_claims_judge(event.key) or not self._judges.isdisjoint(
            (event.key, *ancestors(event.key))
        ):
            return
        names = [] if event.path in self._handing else [event.agent]
        if task := kinds.DELEGATION.of(event):
            names.append(task["worker"])
        for name in names:
            stop = Stop(name, is_person=event.kind in _BY_PEOPLE)
            if self.route[-1:] != [stop]:
                self.route.append(stop)


def is_guarded(first: Event) -> bool:
    """Whether a guard keeps the run that begins with this event."""
    message = kinds.MESSAGE.of(first)
    return message is not None and kinds.is_guards(message)


def reported(report: payloads.Report, *, is_in_charge: bool) -> Json | Transfer:
    """What a member of a team reported, without the wrapping that handoffs add.

    An agent's time in charge of a conversation is recorded as a delegation. Its report wraps
    either its answer, or its wish to hand over together with the notes that go along.
    """
    output = report.get("output")
    if is_in_charge and isinstance(output, dict):
        if output.keys() == {"answer"}:
            return output["answer"]
        if output.keys() >= {"to", "reason", "notes"}:
            return Transfer(report["worker"])
    return output


def _readable(data: Mapping[str, Json]) -> dict[str, Json]:
    return {name: plain(value) for name, value in data.items() if name not in _INTERNAL}
