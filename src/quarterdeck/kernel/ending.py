"""Ending a run: opening its pending items, closing its calls and giving up its lease."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from quarterdeck.core.results import Pending, Result, Status, encode_item
from quarterdeck.core.store import Closing
from quarterdeck.core.text import one_line
from quarterdeck.journal import kinds, payloads, views
from quarterdeck.journal.positions import turn_of
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot, QuestionSlot, result_of
from quarterdeck.journal.turns import Turn
from quarterdeck.kernel import waiting as set_aside
from quarterdeck.kernel.leftovers import Leftovers, Opening, new_item
from quarterdeck.kernel.writer import Journal
from quarterdeck.values.codec import decode
from quarterdeck.values.kept import Kept


@dataclass(slots=True)
class Ending:
    """`retry` has the positions that a resume tries again, and `limit` is the one that was met."""

    status: Status
    reason: str
    output: Kept
    seconds: float
    leftovers: Leftovers = field(default_factory=Leftovers)
    retry: Sequence[str] = ()
    limit: str | None = None
    fault: str | None = None


async def end(journal: Journal, ending: Ending, adapter: TypeAdapter[Any] | None) -> Result:
    record, status = journal.record, ending.status
    if status is Status.CANCELLED:
        for turn in (record.turn, *record.set_aside.values()):
            close_calls(journal, turn, "the run was cancelled")
    if is_answered := status is Status.COMPLETED:
        # The team has answered in the place of the messages whose calls it withdrew.
        for turn in list(record.set_aside.values()):
            if all(call.withdrawn for call in turn.unfinished()):
                close_calls(journal, turn, "it was withdrawn")
        status = Status.PAUSED if record.set_aside else status
    opened = _open_items(journal, ending, status) if record.unsettled or not status.final else []
    waiting, withdrawn = [], []
    for item in record.items.values():
        if _is_stale(record, item, status):
            withdrawn.append(item.id)
        else:
            waiting.append(item)

    reason = ending.reason
    if status is Status.PAUSED and not reason:
        reason = "; ".join(filter(None, (ending.leftovers.frozen, _waiting_for(waiting))))
    data: payloads.Ending = {
        "status": status.value,
        "reason": reason,
        "output": ending.output.data,
        "seconds": ending.seconds,
        "retry": list(ending.retry),
        "withdrawn": withdrawn,
    }
    if ending.output.form is not None:
        data["form"] = ending.output.form
    if is_answered and status is Status.PAUSED:
        data["answered"] = True
    if ending.limit is not None:
        data["limit"] = ending.limit
    if ending.fault is not None:
        data["fault"] = ending.fault
    journal.add(kinds.ENDING, "", journal.author((record.team,)), data)
    result = views.result(record, adapter)

    wake_at = time.time() if status is Status.QUEUED else None
    if status is Status.PAUSED:
        wake_at = set_aside.wake_at(record)
    if record.holds:
        withdrawn = [*withdrawn, *taken_back(record)]
    await journal.release(closing_of(record, opened, withdrawn, wake_at), result)
    return result


def closing_of(
    record: Record,
    opened: Sequence[Pending] = (),
    withdrawn: Sequence[str] = (),
    wake_at: float | None = None,
) -> Closing:
    """The row of a run that has reached an ending."""
    latest, reason = record.turn.spend.total, record.turn.reason
    whole = views.total_spend(record).total if record.turn.number else latest
    return Closing(
        record.status,
        reason and one_line(reason, 300),
        latest.input + latest.output,
        None if latest.unpriced else latest.cost,
        opened,
        withdrawn,
        wake_at,
        total_tokens=whole.input + whole.output,
        total_cost=whole.known_cost,
    )


def taken_back(record: Record) -> list[str]:
    """The items of withdrawn calls, which the store may still hold open."""
    items = [hold.item for hold in record.holds.values() if hold.withdrawn and not hold.decision]
    return [
        item.id
        for item in items
        if isinstance(call := record.slot(item.key), CallSlot) and call.withdrawn
    ]


def close_calls(journal: Journal, turn: Turn, why: str) -> None:
    """Give its one result to each call that no resume will come back to."""
    for slot in turn.unfinished():
        close_call(journal, slot, why)


def close_call(journal: Journal, slot: CallSlot, why: str) -> None:
    if slot.write is not None and slot.resolution is not None:
        closed = slot.finished("ok", result_of(slot.resolution))
    elif slot.key in journal.record.unsettled:
        closed = slot.finished("in_doubt", error=f"{why}, and it may have happened")
    else:
        closed = slot.finished("cancelled", error=f"{why} first")
    journal.add(kinds.TOOL_RESULT, slot.key, journal.author(slot.path), closed)


def _open_items(journal: Journal, ending: Ending, status: Status) -> list[Pending]:
    record, leftovers = journal.record, ending.leftovers
    openings = [
        _in_doubt(record, slot, leftovers.why_in_doubt(key))
        for key, slot in record.unsettled.items()
        if slot.doubt is None
    ]
    if not status.final:
        openings += [each for each in leftovers.openings() if _is_waiting(record, each.item.key)]
    for item, form in openings:
        data: payloads.Pending = encode_item(item)
        if form is not None:
            data["form"] = form
        journal.add(kinds.PENDING, item.key, journal.author(item.path), data)
    return [each.item for each in openings]


def _in_doubt(record: Record, slot: CallSlot, why: str) -> Opening:
    item = new_item(
        "in_doubt",
        record.run_id,
        slot.key,
        slot.path,
        f"'{slot.name}' may or may not have happened: {why}",
        tool=slot.name,
        args=decode(slot.args.data),
        sign_off=slot.sign_off and slot.sign_off["reason"],
        idempotency_key=slot.idempotency_key,
    )
    return Opening(item)


def _is_waiting(record: Record, key: str) -> bool:
    slot = record.slot(key)
    return not isinstance(slot, CallSlot) or (slot.result is None and key not in record.unsettled)


def _is_stale(record: Record, item: Pending, status: Status) -> bool:
    if item.kind == "in_doubt":
        return item.key not in record.unsettled
    if status.final or turn_of(item.key) not in (record.turn.number, *record.set_aside):
        return True
    slot = record.slot(item.key)
    return not (
        slot.waits_on(item) if isinstance(slot, CallSlot) else isinstance(slot, QuestionSlot)
    )


def _waiting_for(items: Sequence[Pending]) -> str:
    if not items:
        return ""
    first = items[0]
    what = {
        "approval": f"approval of '{first.tool}': {first.reason}",
        "confirmation": f"the user to confirm '{first.tool}': {first.reason}",
        "in_doubt": f"a person to check a write. {first.reason}",
        "question": f"an answer: {first.reason}",
    }[first.kind]
    return f"Waiting for {what}" + (f" (and {len(items) - 1} more)" if len(items) > 1 else "")
