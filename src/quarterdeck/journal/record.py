"""A run's journal, folded into the state that replay, the gate and the result need.

Every event passes through `apply`, whether it was just made or was read back, so a live run and a
resumed one cannot disagree.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from quarterdeck.core.codec import Json, decode
from quarterdeck.core.context import Write
from quarterdeck.core.errors import CorruptJournal, StoreError
from quarterdeck.core.events import JOURNAL_FORMAT, Event
from quarterdeck.core.results import Exchange, Pending, Problem, Result, Status, decode_item
from quarterdeck.core.values import restore
from quarterdeck.journal.rewinding import rewind
from quarterdeck.journal.spend import Spend
from quarterdeck.journal.transcript import work_by_agent

Path = tuple[str, ...]


@dataclass(slots=True)
class Slot:
    """What the journal holds for one position. Each `Json` field is the data of an event."""

    kind: str
    name: str
    path: Path
    request: Json = None
    result: Json = None
    verdict: Json = None
    sign_off: Json = None
    item: Pending | None = None  # the latest approval or question
    decision: Json = None
    intent: Json = None
    doubt: Pending | None = None
    resolution: Json = None
    late: Json = None
    write: Write | None = None


class Record:
    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.team = ""
        self.caller: Json = None
        self.writers: tuple[str, ...] = ()
        self.owner = ""
        self.turn = -1
        self.history: list[Exchange] = []
        self.message_keys: set[str] = set()
        self.slots: dict[str, Slot] = {}
        self.items: dict[str, Pending] = {}  # the open ones
        self.unsettled: dict[str, Slot] = {}  # writes with an intent and no outcome
        self.writes: list[tuple[str, Write]] = []
        self.model_calls: defaultdict[str, set[int]] = defaultdict(set)
        self.call_count = 0
        self.rewinds = 0
        self.last_stretch = 0  # the `seq` that began the last stretch of work to reach an ending
        self._begin({})

    def _begin(self, message: Json) -> None:
        """Reset what belongs to one user message."""
        self.message = message
        self.limits: Json = message.get("limits", {})
        self.spend = Spend()
        self.done: dict[str, Json] = {}  # a write's key: its result
        self.problems: dict[str, Problem] = {}
        self.first_write = len(self.writes)
        self.ending: Json = None  # until the run is resumed
        self.news = False  # a person has decided something since the ending
        self.seconds = 0.0

    @classmethod
    def load(cls, run_id: str, events: Sequence[Event]) -> Record:
        record = cls(run_id)
        since = last = 0.0
        began = 0
        for number, event in enumerate(events, 1):
            try:
                if event.seq != number or (number == 1 and event.kind != "message"):
                    raise ValueError(f"event {number} is missing")
                if event.kind == "resumed" and record.ending is None:
                    record.seconds += max(last - since, 0)  # the stretch before a crash
                if event.kind in ("message", "resumed"):
                    since, began = event.time, event.seq
                elif event.kind == "ending":
                    record.last_stretch = began
                if event.kind not in ("decision", "cancel", "late_result"):
                    last = event.time
                record.apply(event.kind, event.key, event.path, event.data)
            except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
                raise CorruptJournal(
                    f"The journal of run '{run_id}' is corrupt at event {event.seq} "
                    f"({event.kind}: {error!r:.100}). Restore the store from a backup."
                ) from error
        if not events:
            raise CorruptJournal(f"Run '{run_id}' has no events. Restore the store from a backup.")
        if record.ending is None:
            record.seconds += max(last - since, 0)
        return record

    def apply(self, kind: str, key: str, path: Path, data: Json) -> None:
        if handler := _HANDLERS[kind]:
            handler(self, key, path, data)

    @property
    def status(self) -> Status:
        return Status(self.ending["status"]) if self.ending else Status.RUNNING

    def result(self, adapter: TypeAdapter[Any] | None, status: Status | None = None) -> Result:
        ending = self.ending or {}
        status = status or self.status
        return Result(
            run_id=self.run_id,
            status=status,
            reason=ending.get("reason", ""),
            output=restore(ending.get("output"), adapter if status is Status.COMPLETED else None),
            pending=tuple(self.items.values()),
            usage=self.spend.usage(self.seconds),
            writes=tuple(write for _, write in self.writes[self.first_write :]),
            problems=tuple(self.problems.values()),
            owner=self.owner,
            writers=self.writers,
        )

    def _on_message(self, key: str, path: Path, data: Json) -> None:
        if data["format"] > JOURNAL_FORMAT:
            raise StoreError(
                f"Run '{self.run_id}' has journal format {data['format']}, and this Quarterdeck "
                f"reads up to {JOURNAL_FORMAT}. Upgrade Quarterdeck; the run was not changed."
            )
        if self.turn >= 0:
            slots = [s for at, s in self.slots.items() if at.startswith(f"{self.turn}.")]
            asked, answered = decode(self.message["input"]), decode(self.ending["output"])
            work = work_by_agent(slots)
            self.history.append(Exchange(asked, answered, self.status, self.owner, work))
        else:
            self.team, self.caller, self.owner = data["team"], data["caller"], data["team"]
        self.turn += 1
        if "key" in data:
            self.message_keys.add(data["key"])
        self.writers = tuple(data["writers"])
        self._begin(data)

    def _on_resumed(self, key: str, path: Path, data: Json) -> None:
        if failed := (self.ending or {}).get("retry"):
            self._rewind(failed)
        self.spend.abandon()
        self.limits = data["limits"]
        self.ending, self.news = None, False

    def _rewind(self, failed: Sequence[str]) -> None:
        self.rewinds += 1
        again, after = rewind(self.slots, failed)
        for position in after:
            del self.slots[position]
        for position in (*again, *after):
            self.problems.pop(position, None)
            slot = self.slots.get(position)
            if slot is not None and slot.kind == "tool call":
                del self.slots[position]
                self.slots.pop(f"{position}.0", None)  # its sign-off
            elif slot is not None:
                slot.result = None

    def _on_ending(self, key: str, path: Path, data: Json) -> None:
        self.spend.abandon()
        self.ending, self.seconds = data, data["seconds"]
        for item_id in data.get("withdrawn", ()):
            self.items.pop(item_id, None)

    def _on_model_request(self, key: str, path: Path, data: Json) -> None:
        self.spend.reserve(key, path[-1], data)

    def _on_model_error(self, key: str, path: Path, data: Json) -> None:
        self.spend.settle(key, data)
        if "index" in data:
            self.model_calls[path[-1]].add(data["index"])

    def _on_model_reply(self, key: str, path: Path, data: Json) -> None:
        self._on_model_error(key, path, data)
        if "calls" in data:
            self.call_count += len(data["calls"])
        self.slots[key] = Slot("model call", path[-1], path, None, data)

    def _on_invalid(self, key: str, path: Path, data: Json) -> None:
        del self.slots[key]

    def _on_tool_request(self, key: str, path: Path, data: Json) -> None:
        self.slots[key] = Slot("tool call", data["tool"], path, data)
        if data["charged"]:
            self.spend.tool_call(path[-1])

    def _on_verdict(self, key: str, path: Path, data: Json) -> None:
        slot = self.slots[key]
        slot.verdict = slot.verdict or data

    def _on_sign_off(self, key: str, path: Path, data: Json) -> None:
        self.slots[key].sign_off = data

    def _on_pending(self, key: str, path: Path, data: Json) -> None:
        item = self.items[data["id"]] = decode_item(data)
        slot = self.slots.setdefault(key, Slot("question", "", path))
        if item.kind == "in_doubt":
            slot.doubt, slot.resolution = item, None
        else:
            slot.item, slot.decision = item, None

    def _on_decision(self, key: str, path: Path, data: Json) -> None:
        self.items.pop(data["item"], None)
        self.news = True
        slot = self.slots.get(key)
        if slot is None:
            return
        if slot.item is not None and slot.item.id == data["item"]:
            slot.decision = data
        elif slot.doubt and slot.doubt.id == data["item"] and self.unsettled.pop(key, None):
            slot.resolution = data
            self.problems.pop(key, None)
            if data["action"] == "happened":
                self._wrote(key, slot, data["result"])

    def _on_intent(self, key: str, path: Path, data: Json) -> None:
        slot = self.unsettled[key] = self.slots[key]
        slot.intent, slot.doubt, slot.resolution = data, None, None

    def _on_intent_withdrawn(self, key: str, path: Path, data: Json) -> None:
        self.unsettled.pop(key).intent = None

    def _on_late_result(self, key: str, path: Path, data: Json) -> None:
        if key in self.slots:
            self.slots[key].late = data

    def _on_tool_result(self, key: str, path: Path, data: Json) -> None:
        slot = self.slots[key]
        slot.result = data
        outcome = data["outcome"]
        if outcome != "in_doubt":
            self.unsettled.pop(key, None)
        if slot.intent and outcome in ("ok", "unreadable"):
            self._wrote(key, slot, data.get("result"))
        if outcome in ("ok", "duplicate"):
            self._made_good(slot, "args")
        else:
            self.problems[key] = Problem(path[-1], slot.name, outcome, data["error"])

    def _on_delegation(self, key: str, path: Path, data: Json) -> None:
        request = {"task": data["task"], "first_write": len(self.writes)}
        self.slots[key] = Slot("delegation", data["worker"], path, request)

    def _on_report(self, key: str, path: Path, data: Json) -> None:
        slot = self.slots[key]
        slot.result = data
        if "error" in data:
            self.problems[key] = Problem(slot.path[-1], slot.name, data["status"], data["error"])
        else:
            self._made_good(slot, "task")

    def _on_step(self, key: str, path: Path, data: Json) -> None:
        self.slots[key] = Slot("step", data["name"], path, result=data)
        if "error" in data:
            self.problems[key] = Problem(path[-1], data["name"], data["status"], data["error"])

    def _on_handoff(self, key: str, path: Path, data: Json) -> None:
        self.slots[key] = Slot("handoff", data["to"], path, result=data)
        if len(path) == 1:
            self.owner = data["to"]

    def _on_not_done(self, key: str, path: Path, data: Json) -> None:
        self.slots[key] = Slot("note", "", path, result=data)
        self.problems[key] = Problem(path[-1], data["subject"], "not_done", data["detail"])

    def _on_escalation(self, key: str, path: Path, data: Json) -> None:
        self.slots[key] = Slot("escalation", "", path, result=data)

    def _wrote(self, key: str, slot: Slot, result: Json) -> None:
        if slot.write is None:
            args, approver = decode(slot.intent["args"]), slot.intent["approved_by"]
            slot.write = Write(slot.name, args, decode(result), slot.path[-1], approver)
            self.writes.append((key, slot.write))
            if slot.intent["write_key"]:
                self.done[slot.intent["write_key"]] = result

    def _made_good(self, slot: Slot, field: str) -> None:
        """Forget the earlier failures of the very work that has now succeeded."""
        for key, problem in list(self.problems.items()) if self.problems else ():
            failed = self.slots.get(key)
            if failed is None or (failed.kind, failed.name) != (slot.kind, slot.name):
                continue
            if problem.outcome == "invalid" or failed.request[field] == slot.request[field]:
                del self.problems[key]


_HANDLERS: Mapping[str, Callable[[Record, str, Path, Json], None] | None] = {
    "timeout": None,
    "cancel": None,
    **{name[4:]: handler for name, handler in vars(Record).items() if name.startswith("_on_")},
}
