"""A run as a person follows it: a row for each thing that happened, and its path in the team."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from quarterdeck.core.events import Event
from quarterdeck.journal import attachments, kinds, payloads, views
from quarterdeck.journal.positions import ancestors, judge_of
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import Path
from quarterdeck.journal.transfers import Transfer, Transfers
from quarterdeck.values.codec import Json, plain

_BY_PEOPLE = (kinds.DECISION.name, kinds.ENDORSEMENT.name, kinds.CANCEL.name)
# What replay and providers need, and no reader.
_INTERNAL = {"form", "given", "opaque", "shape", "schemas", "write_key", "calls", "sources"}


@dataclass(slots=True)
class Row:
    """It began with the event `seq`, `elapsed` seconds into its message, and last `changed` with
    that one. `kind` and `data` are the event's, as plain JSON data, with these differences.

    A model call is one row, which is `thinking`, then `thought`, or `lost` if its process died. A
    call that succeeded holds its result as `returned`. A `recheck` is a verdict that an approval
    may already cover. A `resumed` says `after` which status, and has only the limits that changed.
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
    name: str
    is_person: bool


class Timeline:
    """`record` is the fold of `events`."""

    def __init__(self, record: Record, events: Sequence[Event]) -> None:
        self.rows: list[Row] = []
        self.route: list[Stop] = []
        self._transfers = Transfers(record)
        self._judges = {judge_of(call.key) for call in record.calls}
        self._open: dict[str, Row] = {}  # calls to models and tools that have no outcome yet
        self._verdicts: dict[str, payloads.Verdict] = {}
        self._asked: set[str] = set()
        self._handing: dict[Path, Transfer | None] = {}  # teams that hand over, and who means to
        self._status, self._began = "queued", 0.0
        self._input: Json = None
        self._limits: Json = {}
        lost: dict[int, list[tuple[str, payloads.Charge]]] = {}
        for call in views.total_spend(record).lost:
            lost.setdefault(call.seq, []).append((call.key, call.charge))
        for event in events:
            for key, charge in lost.get(event.seq, ()):
                row = self._open.pop(key)
                row.kind, row.changed, row.data = "lost", event.seq, row.data | _readable(charge)
            self._take(event)
            self._visit(event)

    def _take(self, event: Event) -> None:
        if (message := kinds.MESSAGE.of(event)) is not None:
            self._status, self._began = "queued", event.time
            self._input, self._limits = message["input"], message["limits"]
            shown = attachments.without_data(message)
            self._add(event, {name: shown.get(name) for name in ("input", "caller", "files")})
        elif (resumed := kinds.RESUMED.of(event)) is not None:
            self._resume(event, resumed["limits"])
        elif (ending := kinds.ENDING.of(event)) is not None:
            self._status = ending["status"]
            if self._status != "paused" or "answered" in ending:
                self._add(event)
        elif event.kind in (*_BY_PEOPLE, kinds.LATE_RESULT.name, kinds.WITHDRAWAL.name):
            self._add(event)
        else:
            self._status = "running"
            self._work(event)

    def _resume(self, event: Event, limits: Json) -> None:
        if self._status != "queued":  # taking a run from the queue is no news
            raised = {name: to for name, to in limits.items() if self._limits.get(name) != to}
            self._add(event, {"after": self._status, "limits": raised or None})
        self._status, self._limits = "queued", limits

    def _work(self, event: Event) -> None:
        key, data = event.key, event.data
        if event.kind == kinds.MODEL_REQUEST.name:
            self._open[key] = self._add(event, {"model": data["model"]}, "thinking")
        elif event.kind in (kinds.MODEL_REPLY.name, kinds.MODEL_ERROR.name):
            row = self._open.pop(key)
            # A reply without calls is shown by the report or the ending that follows it.
            text = {"text": data.get("text") if "calls" in data else None}
            row.data |= _readable(data) | text | {"seconds": event.time - row.time}
            row.kind, row.changed = "thought", event.seq
        elif event.kind in (kinds.TOOL_REQUEST.name, kinds.INTENT.name):
            self._open[key] = self._add(event)
        elif event.kind == kinds.TOOL_RESULT.name and data["outcome"] == "ok" and key in self._open:
            row = self._open.pop(key)
            row.data["returned"], row.changed = _readable(data), event.seq
        elif (verdict := kinds.VERDICT.of(event)) is not None:
            is_recheck = verdict["action"] in ("ask", "confirm") and key in self._asked
            if self._verdicts.get(key) != verdict:
                self._add(event, kind="recheck" if is_recheck else None)
            self._verdicts[key] = verdict
        elif event.kind == kinds.PENDING.name:
            self._asked.add(key)
            self._add(event)
        elif not self._hands_over(event) and event.kind != kinds.EDIT.name:
            self._add(event)

    def _hands_over(self, event: Event) -> bool:
        """Show the events of a team that hands over as its agents' own doing."""
        if (report := kinds.REPORT.of(event)) is not None and "error" not in report:
            output = self._transfers.output(event.path[:-1], report)
            if isinstance(output, Transfer):
                self._handing[event.path[:-1]] = output
            else:
                self._add(event, {"output": output})
            return True
        if (handoff := kinds.HANDOFF.of(event)) is not None:
            transfer = self._handing.get(event.path) or Transfer(event.agent, "")
            self._add(event, {**handoff, "said": transfer.said}).agent = transfer.agent
            self._handing[event.path] = None
            return True
        task = kinds.DELEGATION.of(event)
        is_in_charge = task and self._transfers.was_in_charge(event.path, task["worker"])
        return bool(task and is_in_charge and task["task"] == self._input)

    def _add(
        self, event: Event, data: Mapping[str, Json] | None = None, kind: str | None = None
    ) -> Row:
        depth = 0 if event.kind in _BY_PEOPLE else len(event.path) - 1
        row = Row(
            event.seq, event.seq, kind or event.kind, event.key, event.agent, depth, event.time,
            event.time - self._began, _readable(event.data if data is None else data),
        )  # fmt: skip
        self.rows.append(row)
        return row

    def _visit(self, event: Event) -> None:
        if event.kind in (kinds.RESUMED.name, kinds.ENDING.name, kinds.CANCEL.name):
            return
        if not self._judges.isdisjoint((event.key, *ancestors(event.key))):
            return
        names = [] if event.path in self._handing else [event.agent]
        names += [task["worker"]] if (task := kinds.DELEGATION.of(event)) else []
        for stop in (Stop(name, event.kind in _BY_PEOPLE) for name in names):
            if self.route[-1:] != [stop]:
                self.route.append(stop)


def _readable(data: Mapping[str, Json]) -> dict[str, Json]:
    return {name: plain(value) for name, value in data.items() if name not in _INTERNAL}
