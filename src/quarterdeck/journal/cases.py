"""What led to a pending item, and what came of it. Values are plain JSON data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from quarterdeck.core.results import Pending, Status
from quarterdeck.journal import payloads
from quarterdeck.journal.positions import numbers, turn_of
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot, DelegationSlot, HandoffSlot, Item, QuestionSlot
from quarterdeck.journal.timeline import Transfer, reported
from quarterdeck.values.codec import Json, plain, shown


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Literal["tool_result", "report", "late_result"]
    agent: str
    tool: str | None
    args: Any
    outcome: str
    writes: bool
    result: Any


@dataclass(frozen=True, slots=True)
class Said:
    """A message of the user's, or their answer to `question`. It `is_since` if it came later."""

    text: Any
    question: str | None
    is_since: bool


@dataclass(frozen=True, slots=True)
class Outcome:
    """What a yes has led to so far.

    `state` is the call's outcome, `waiting`, `withdrawn`, or `stopped` if its run did. If a person
    is needed once more it is `asked_again`, `needs_approval` or `in_doubt`, with the new `item`.
    """

    state: str
    detail: Any = None
    item: str | None = None


def findings(record: Record, item: Pending) -> list[Finding]:
    """What was learned for the item's message, every write of the run, and its own late result."""
    turn = record.turns[turn_of(item.key)]
    in_charge = {
        (slot.path, slot.name)
        for each in record.turns
        for slot in each.slots.values()
        if isinstance(slot, HandoffSlot)
    }
    found = [
        (call.key, _result(call, "tool_result", result))
        for call in record.calls
        if call.key != item.key and (result := call.latest_result())
        if call.request["writes"] or turn.slots.get(call.key) is call
    ]
    for slot in turn.slots.values():
        if isinstance(slot, DelegationSlot) and (report := slot.report) is not None:
            is_in_charge = (slot.path, slot.name) in in_charge
            said = report.get("error") or reported(report, is_in_charge=is_in_charge)
            if not isinstance(said, Transfer):
                outcome = report.get("status", "ok")
                finding = Finding("report", slot.name, None, None, outcome, False, plain(said))
                found.append((slot.key, finding))
    # A worker's report follows the calls that it made.
    found.sort(key=lambda each: (*numbers(each[0]), float("inf")))
    own = record.slot(item.key)
    if isinstance(own, CallSlot) and own.late is not None:
        found.append((own.key, _result(own, "late_result", own.late)))
    return [finding for _, finding in found]


def said(record: Record, item: Pending) -> list[Said]:
    """All that the user has said in the run, oldest first."""
    turn = turn_of(item.key)
    return [
        Said(plain(value), _question(record, key), turn_of(key) > turn)
        for key, value in record.utterances
    ]


def told(record: Record, item: Pending) -> list[Json]:
    """The answers that the user got to the item's message and to those after it, oldest first."""
    turns = record.turns[turn_of(item.key) :]
    answers = (plain(turn.output.data) for turn in turns if turn.status is Status.COMPLETED)
    return [answer for answer in answers if answer not in (None, "")]


def earlier(record: Record, item: Pending) -> Item | None:
    """The approval that this one asks for again."""
    asked = _items_at(record, item)
    before = asked[: asked.index(record.items[item.id])]
    alike = [each for each in before if each.pending.kind == item.kind and each.decision]
    return alike[-1] if alike and item.kind == "approval" else None


def outcome(record: Record, item: Pending) -> Outcome | None:
    """None unless a decision let the call go on, it was taken back, or word ended its doubt."""
    own, call = record.items[item.id], record.slot(item.key)
    if isinstance(call, CallSlot) and call.withdrawn:
        return Outcome("withdrawn")
    goes_on = own.decision is not None and own.decision["action"] in ("approve", "not_happened")
    if not isinstance(call, CallSlot):
        return None
    is_answered_by_word = own is call.doubt and own.decision is None and call.settled is not None
    if not goes_on and not is_answered_by_word:
        return None
    asked = _items_at(record, item)
    for later in (each.pending for each in asked[asked.index(own) + 1 :]):
        if later.kind != "in_doubt":
            is_next_stage = (item.kind, later.kind) == ("confirmation", "approval")
            state = "needs_approval" if is_next_stage else "asked_again"
            return Outcome(state, later.reason, later.id)
        if later.id in record.open_items:
            return Outcome("in_doubt", later.reason, later.id)
    if call.write is not None and call.stands:
        return Outcome("ok" if call.write.is_final else "accepted", shown(call.write.result))
    if call.settled is not None:
        return Outcome("not_done", call.settled.get("reason"))
    if call.result is not None and call.result["outcome"] != "in_doubt":
        return Outcome(call.result["outcome"], _said_by(call.result))
    turn = record.turns[turn_of(item.key)]
    is_over = turn.status.stopped or turn.status.final
    return Outcome("stopped", turn.reason) if is_over else Outcome("waiting")


def _items_at(record: Record, item: Pending) -> list[Item]:
    return [each for each in record.items.values() if each.pending.key == item.key]


def _question(record: Record, key: str) -> str | None:
    slot = record.slot(key)
    return slot.item.pending.reason if isinstance(slot, QuestionSlot) else None


def _result(
    call: CallSlot, kind: Literal["tool_result", "late_result"], data: payloads.ToolResult
) -> Finding:
    args = plain(call.args.data)
    writes = call.request["writes"]
    outcome = "accepted" if "accepted" in data else data["outcome"]
    return Finding(kind, call.agent, call.name, args, outcome, writes, _said_by(data))


def _said_by(result: payloads.ToolResult) -> Json:
    return plain(result.get("error", result.get("result")))
