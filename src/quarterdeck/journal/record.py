"""A run's journal, folded into the state that replay, the gate and every reader need.

Every event passes through `apply`, whether it was just made or was read back, so a live run and a
resumed one cannot disagree. `Record.load(run_id, events[:seq])` is the run as of an event.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from quarterdeck.core.errors import CorruptJournal, StoreError
from quarterdeck.core.events import Event
from quarterdeck.core.results import Pending, Problem, Status, decode_item
from quarterdeck.journal import payloads
from quarterdeck.journal.kinds import JOURNAL_FORMAT
from quarterdeck.journal.positions import BEFORE_THE_RUN, turn_of
from quarterdeck.journal.rewinding import rewind
from quarterdeck.journal.slots import (
    CallSlot,
    DelegationSlot,
    EscalationSlot,
    HandoffSlot,
    Hold,
    NoteSlot,
    Path,
    QuestionSlot,
    ReplySlot,
    Slot,
    StepSlot,
    result_of,
)
from quarterdeck.journal.turns import Lengths, Turn
from quarterdeck.tools.context import Write
from quarterdeck.values.codec import Json, decode
from quarterdeck.values.kept import Kept

S = TypeVar("S", bound=Slot)

# What others add to a run, which is no sign that its holder was still alive.
_FROM_OUTSIDE = ("decision", "endorsement", "withdrawal", "cancel", "late_result")


class Utterance(NamedTuple):
    """A message of the user's, or an answer to the question at `key`."""

    key: str
    value: Json


class Declined(NamedTuple):
    """A call that the user took back: its message's number, and how many calls the run had then."""

    tool: str | None
    turn: int
    calls: int


class Record:
    """`turn` is the message that was last worked on. It is the latest, unless one that had been
    set aside was taken up again. The lists only ever grow, so a prefix of one is a past view.
    """

    turn: Turn

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.team = ""
        self.caller: Json = None
        self.writers: tuple[str, ...] = ()
        self.limits: Json = {}
        self.seq = 0  # how many events have been applied
        self.turns: list[Turn] = []
        self.set_aside: dict[int, Turn] = {}  # the other messages that have unfinished calls
        self.left: list[Turn] = []  # each message as it was when the run turned from it
        self.utterances: list[Utterance] = []
        self.imported: Sequence[payloads.Imported] = ()
        self.files: dict[str, payloads.Attachment] = {}  # by digest, each with its data
        self.room: dict[str, int] = {}  # for each agent whose messages had to be shortened
        self.calls: list[CallSlot] = []  # those that a resume went back over, too
        self.reads: list[CallSlot] = []
        self.writes: list[tuple[str, Write]] = []
        self.holds: dict[str, Hold] = {}  # every item, by its id
        self.items: dict[str, Pending] = {}  # the open ones
        self.unsettled: dict[str, CallSlot] = {}  # writes with an intent and no outcome
        self.asked: dict[str, bool] = {}  # the judge's answer to each phrase, and
        self.declined: list[Declined] = []  # what the user declined, since they last spoke
        self.model_calls: defaultdict[str, set[int]] = defaultdict(set)
        self.call_count = 0
        self.rewinds = 0
        self.has_old_write_keys = False  # whether release 1 stored one of its intents
        self.last_stretch = 0  # the `seq` that began the last stretch of work to reach an ending
        self._stretch = 0

    @classmethod
    def load(cls, run_id: str, events: Sequence[Event]) -> Record:
        if not events:
            raise CorruptJournal(f"Run '{run_id}' has no events. Restore the store from a backup.")
        return cls(run_id).extend(events)

    def extend(self, events: Sequence[Event]) -> Record:
        """Apply the stored events that follow an ending, or all of them."""
        since = last = 0.0
        for event in events:
            try:
                if event.seq != self.seq + 1 or (event.seq == 1 and event.kind != "message"):
                    raise ValueError(f"event {self.seq + 1} is missing")
                if event.kind == "resumed" and self.turn.ending is None:
                    self.turn.seconds += max(last - since, 0)  # the stretch before a crash
                if event.kind in ("message", "resumed"):
                    since = event.time
                if event.kind not in _FROM_OUTSIDE:
                    last = event.time
                self.apply(event.kind, event.key, event.path, event.data)
            except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
                raise CorruptJournal(
                    f"The journal of run '{self.run_id}' is corrupt at event {event.seq} "
                    f"({event.kind}: {error!r:.100}). Restore the store from a backup."
                ) from error
        if self.turn.ending is None:
            self.turn.seconds += max(last - since, 0)
        return self

    def apply(self, kind: str, key: str, path: Path, data: object) -> None:
        self.seq += 1
        if handler := _HANDLERS[kind]:
            handler(self, key, path, data)

    @property
    def status(self) -> Status:
        ending = self.turn.ending
        return Status(ending["status"]) if ending else Status.RUNNING

    @property
    def news(self) -> bool:
        """Whether a person has decided something since the ending."""
        return any(turn.news for turn in (self.turn, *self.set_aside.values()))

    @property
    def owner(self) -> str:
        return self.turn.owner

    def slot(self, key: str) -> Slot | None:
        """What stands at a position, in whichever message."""
        return self.turn.slots.get(key) or self.turns[turn_of(key)].slots.get(key)

    def at(self, key: str, kind: type[S]) -> S:
        """The effect of this kind that stands at a position. Raises KeyError."""
        if not isinstance(slot := self.turn.slots.get(key) or self.slot(key), kind):
            raise KeyError(key)
        return slot

    def _on_message(self, key: str, path: Path, data: payloads.Message) -> None:
        if data["format"] > JOURNAL_FORMAT:
            raise StoreError(
                f"Run '{self.run_id}' has journal format {data['format']}, and this Quarterdeck "
                f"reads up to {JOURNAL_FORMAT}. Upgrade Quarterdeck; the run was not changed."
            )
        if not self.turns:
            self.team, self.caller = data["team"], data["caller"]
        if "history" in data:
            self.imported = data["history"]
            said = (step["text"] for step in self.imported if step["role"] == "user")
            self.utterances += [Utterance(BEFORE_THE_RUN, text) for text in said]
        if "files" in data:
            self.files |= {each["digest"]: each for each in data["files"] if "data" in each}
        owner = self.owner if self.turns else self.team
        if self.turns:
            self._leave_turn()
        began = Lengths(len(self.writes), len(self.reads), len(self.utterances), len(self.left))
        waiting = (c for turn in self.set_aside.values() for c in turn.unfinished() if c.is_waiting)
        self.turn = Turn(len(self.turns), self.seq, data, owner, began, tuple(waiting))
        self.turns.append(self.turn)
        self._stretch = self.seq
        self.writers, self.limits = tuple(data["writers"]), data["limits"]
        self._heard(str(self.turn.number), data["input"])

    def _leave_turn(self) -> None:
        self.left.append(copy(self.turn))
        if self.turn.unfinished():
            self.set_aside[self.turn.number] = self.turn

    def has_call_without_item(self, turn: Turn) -> bool:
        """Whether one of its calls waits for something that no decision ends, such as a freeze."""
        held = {item.key for item in self.items.values()}
        return any(call.key not in held for call in turn.unfinished())

    def _heard(self, key: str, value: Json) -> None:
        self.utterances.append(Utterance(key, value))
        self.asked.clear()
        self.declined.clear()

    def _on_resumed(self, key: str, path: Path, data: payloads.Resumed) -> None:
        if "turn" in data:
            self._leave_turn()
            self.turn = self.turns[data["turn"]]
            self.set_aside.pop(self.turn.number, None)
            self.asked.clear()  # one message's write uses up the request for those after it
        if "alias" in data:
            self.at(key, CallSlot).aliases += (data["alias"],)
        turn = self.turn
        if turn.status is Status.BLOCKED:
            for slot in turn.slots.values():
                if isinstance(slot, EscalationSlot):
                    slot.lifted = True
        if turn.ending and (failed := turn.ending.get("retry")):
            self.rewinds += 1
            for position in rewind(turn.slots, failed):
                turn.problems.pop(position, None)
        turn.spend.abandon(self.seq)
        self._stretch = self.seq
        self.limits, turn.ending, turn.news = data["limits"], None, False

    def _on_ending(self, key: str, path: Path, data: payloads.Ending) -> None:
        self.turn.spend.abandon(self.seq)
        self.turn.ending, self.turn.seconds = data, data["seconds"]
        self.last_stretch = self._stretch
        for item_id in data.get("withdrawn", ()):
            if self.items.pop(item_id, None):
                self.holds[item_id].withdrawn = True

    def _on_model_request(self, key: str, path: Path, data: payloads.ModelRequest) -> None:
        self.turn.spend.reserve(key, path[-1], data)

    def _on_model_error(self, key: str, path: Path, data: payloads.ModelError) -> None:
        self.turn.spend.settle(key, data)
        if "file_refused" in data:
            self.turn.file_refused = True
        if "index" in data:
            self.model_calls[path[-1]].add(data["index"])

    def _on_model_reply(self, key: str, path: Path, data: payloads.ModelReply) -> None:
        self.turn.spend.settle(key, data)
        self.model_calls[path[-1]].add(data["index"])
        if "calls" in data:
            self.call_count += len(data["calls"])
        if "shortened" in data:
            self.room[path[-1]] = data["shortened"]
        self.turn.slots[key] = ReplySlot(key, path[-1], path, data)

    def _on_invalid(self, key: str, path: Path, data: payloads.Invalid) -> None:
        del self.turn.slots[key]

    def _on_tool_request(self, key: str, path: Path, data: payloads.ToolRequest) -> None:
        args = Kept(data["args"], data.get("form"))
        slot = self.turn.slots[key] = CallSlot(key, data["tool"], path, data, args)
        self.calls.append(slot)
        if data["charged"]:
            self.turn.spend.tool_call(path[-1])

    def _on_verdict(self, key: str, path: Path, data: payloads.Verdict) -> None:
        slot = self.at(key, CallSlot)
        slot.verdict = slot.verdict or data

    def _on_asked(self, key: str, path: Path, data: payloads.Asked) -> None:
        self.at(key, CallSlot).asked = data
        if "error" not in data:
            self.asked[data["phrase"]] = data["yes"]

    def _on_sign_off(self, key: str, path: Path, data: payloads.Verdict) -> None:
        self.at(key, CallSlot).sign_off = data

    def _on_pending(self, key: str, path: Path, data: payloads.Pending) -> None:
        item = self.items[data["id"]] = decode_item(data)
        hold = self.holds[item.id] = Hold(item, Kept(data["args"], data.get("form")))
        if item.kind == "question":
            self.turn.slots[key] = QuestionSlot(key, "", path, hold)
            return
        slot = self.at(key, CallSlot)
        if item.kind == "in_doubt":
            slot.doubt = hold
        elif item.kind == "confirmation":
            slot.confirmation = hold
        else:
            slot.approvals.append(hold)
            slot.args = hold.shown

    def _on_endorsement(self, key: str, path: Path, data: payloads.Endorsement) -> None:
        hold = self.holds[data["item"]]
        hold.item = replace(hold.item, approved_by=(*hold.item.approved_by, data["by"]))
        if hold.item.id in self.items:  # the team may have withdrawn it a moment before
            self.items[hold.item.id] = hold.item

    def _on_decision(self, key: str, path: Path, data: payloads.Decision) -> None:
        hold, slot = self.holds[data["item"]], self.slot(key)
        self.items.pop(hold.item.id, None)
        hold.decision, self.turns[turn_of(key)].news = data, True
        if hold.item.kind == "question":
            self._heard(key, data["text"])
        elif hold.item.kind == "confirmation" and data["action"] == "reject":
            self.declined.append(Declined(hold.item.tool, turn_of(key), len(self.calls)))
        elif isinstance(slot, CallSlot) and slot.doubt is hold:
            if self.unsettled.pop(key, None) is None:  # a retry had settled it first
                slot.doubt = None
                return
            self.turn.problems.pop(key, None)
            if data["action"] == "happened":
                self._wrote(slot, result_of(data))

    def _on_withdrawal(self, key: str, path: Path, data: payloads.Withdrawal) -> None:
        slot = self.at(key, CallSlot)
        slot.withdrawn = self.turns[turn_of(key)].news = True
        self.declined.append(Declined(slot.name, turn_of(key), len(self.calls)))
        for item in [item for item in self.items.values() if item.key == key]:
            self.holds[self.items.pop(item.id).id].withdrawn = True

    def _on_edit(self, key: str, path: Path, data: payloads.Edit) -> None:
        slot = self.at(key, CallSlot)
        slot.args = slot.approvals[-1].edited = Kept(data["args"], data.get("form"))

    def _on_intent(self, key: str, path: Path, data: payloads.Intent) -> None:
        slot = self.unsettled[key] = self.at(key, CallSlot)
        slot.intent, slot.idempotency_key, slot.doubt = data, data["idempotency_key"], None
        slot.args, slot.latest_turn = Kept(data["args"], data.get("form")), len(self.turns) - 1
        self.has_old_write_keys |= "idempotent" not in data

    def _on_intent_withdrawn(self, key: str, path: Path, data: payloads.IntentWithdrawn) -> None:
        self.unsettled.pop(key).intent = None

    def _on_late_result(self, key: str, path: Path, data: payloads.ToolResult) -> None:
        if isinstance(slot := self.slot(key), CallSlot):
            slot.late = data

    def _on_tool_result(self, key: str, path: Path, data: payloads.ToolResult) -> None:
        slot, outcome = self.at(key, CallSlot), data["outcome"]
        slot.result = data
        if slot.intent is None:
            slot.latest_turn = len(self.turns) - 1
        if outcome != "in_doubt":
            self.unsettled.pop(key, None)
        if slot.intent is not None and outcome in ("ok", "unreadable"):
            self._wrote(slot, result_of(data))
        if outcome == "ok" and slot.request["charged"] and not slot.request["writes"]:
            self.reads.append(slot)
        if key not in self.turn.slots:
            self._closed_aside(self.turns[turn_of(key)])
        elif outcome not in ("ok", "duplicate"):
            self.turn.problems[key] = Problem(path[-1], slot.name, outcome, data["error"])
        elif self.turn.problems:
            self._made_good(slot)

    def _closed_aside(self, turn: Turn) -> None:
        """A message that was set aside is over once none of its calls is left."""
        if turn.number in self.set_aside and not turn.unfinished():
            del self.set_aside[turn.number]
            if turn.ending is not None and turn.status is Status.PAUSED:
                turn.ending = {**turn.ending, "status": Status.CANCELLED.value}
            self.left.append(copy(turn))

    def _on_delegation(self, key: str, path: Path, data: payloads.Delegation) -> None:
        slot = DelegationSlot(key, data["worker"], path, data["task"], len(self.writes))
        self.turn.slots[key] = slot

    def _on_report(self, key: str, path: Path, data: payloads.Report) -> None:
        slot = self.at(key, DelegationSlot)
        slot.report = data
        if "error" in data:
            self.turn.problems[key] = Problem(slot.agent, slot.name, data["status"], data["error"])
        elif self.turn.problems:
            self._made_good(slot)

    def _on_step(self, key: str, path: Path, data: payloads.Step) -> None:
        self.turn.slots[key] = StepSlot(key, data["name"], path, data)
        if "error" in data:
            self.turn.problems[key] = Problem(path[-1], data["name"], data["status"], data["error"])

    def _on_handoff(self, key: str, path: Path, data: payloads.Handoff) -> None:
        self.turn.slots[key] = HandoffSlot(key, data["to"], path)
        if len(path) == 1:
            self.turn.owner = data["to"]

    def _on_not_done(self, key: str, path: Path, data: payloads.NotDone) -> None:
        self.turn.slots[key] = NoteSlot(key, "", path)
        self.turn.problems[key] = Problem(path[-1], data["subject"], "not_done", data["detail"])

    def _on_escalation(self, key: str, path: Path, data: payloads.Escalation) -> None:
        self.turn.slots[key] = EscalationSlot(key, "", path)

    def _wrote(self, slot: CallSlot, result: Kept) -> None:
        if (intent := slot.intent) is not None and slot.write is None:
            args, value = decode(intent["args"]), decode(result.data)
            approved = (intent["approved_by"], approvers_of(intent))
            slot.write = Write(slot.name, args, value, slot.agent, *approved)
            self.writes.append((slot.key, slot.write))
            if intent["write_key"]:
                for turn in (self.turn, self.turns[-1], *self.set_aside.values()):
                    turn.done[intent["write_key"]] = result  # a waiting copy must not pay again

    def _made_good(self, slot: CallSlot | DelegationSlot) -> None:
        """Forget the earlier failures of the very work that has now succeeded."""
        problems = self.turn.problems
        for key, problem in list(problems.items()):
            failed = self.turn.slots.get(key)
            is_alike = isinstance(failed, type(slot)) and failed.name == slot.name
            if is_alike and (problem.outcome == "invalid" or _work(failed) == _work(slot)):
                del problems[key]


def approvers_of(intent: payloads.Intent) -> tuple[str, ...]:
    return tuple(intent.get("approvers") or filter(None, [intent["approved_by"]]))


def _work(slot: Slot | None) -> Json:
    return slot.request["args"] if isinstance(slot, CallSlot) else getattr(slot, "task", None)


_HANDLERS: Mapping[str, Callable[[Record, str, Path, Any], None] | None] = {
    "timeout": None,
    "frozen": None,
    "cancel": None,
    **{name[4:]: handler for name, handler in vars(Record).items() if name.startswith("_on_")},
}
