"""Going on with a conversation while a write of an earlier message waits.

That message is set aside. It is taken up again, by replay, once someone has decided and the
user's latest message has been answered.
"""

from __future__ import annotations

import time
from dataclasses import dataclass

from quarterdeck.core.errors import Conflict, UsageError
from quarterdeck.core.results import Pending, Status
from quarterdeck.core.text import labelled
from quarterdeck.journal import kinds, payloads
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot
from quarterdeck.journal.turns import Turn
from quarterdeck.kernel.writer import Author, Journal
from quarterdeck.tools.decorators import read_tool
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import to_text


@dataclass(frozen=True, slots=True)
class Waiting:
    """What waited when this message came: in words for a model, and a tool to withdraw it."""

    note: str
    withdraw: Tool


def waiting_for(journal: Journal, author: Author) -> Waiting:
    calls = {call.request["call_id"]: call for call in journal.record.turn.found_waiting}

    async def withdraw_request(id: str) -> str:
        """Withdraw a waiting call that the user no longer wants."""
        if id not in calls:
            raise UsageError(f"id must be one of: {', '.join(calls)}")
        withdraw(journal, calls[id], author)
        return "Withdrawn. It will not be done."

    listed = "\n".join(
        f"{id}: {call.name}({to_text(call.args.data)})" for id, call in calls.items()
    )
    note = (
        "These calls from earlier messages are waiting, and have not been done. Do not make them "
        f"again. If the user no longer wants one, withdraw it.\n{labelled('waiting', listed)}"
    )
    return Waiting(note, read_tool(withdraw_request))


def withdraw(journal: Journal, call: CallSlot, author: Author) -> None:
    """The caller holds the run's lease, so no intent can be stored meanwhile."""
    if call.withdrawn:
        return
    if not call.is_waiting:
        how = "has already ended" if call.result else "has begun, and may have happened"
        raise Conflict(f"The call of '{call.name}' {how}, so it cannot be withdrawn.")
    data = payloads.Withdrawal(tool=call.name, by=author.path[-1])
    journal.add(kinds.WITHDRAWAL, call.key, author, data)


def check_may_follow(record: Record, status: Status, while_waiting: bool) -> None:
    """Refuse a next message, unless the last one is finished or may be set aside."""
    is_paused = record.turn.status is Status.PAUSED
    if record.status in (Status.QUEUED, Status.RUNNING) or (
        (is_paused or record.set_aside) and not while_waiting
    ):
        hint = ", or pass while_waiting=True" if record.status is Status.PAUSED else ""
        raise Conflict(
            f"Run '{record.run_id}' has not finished its last message (it is {status}). "
            f"Resume or cancel it first{hint}."
        )
    other = (item for item in record.items.values() if item.kind in ("question", "in_doubt"))
    if is_paused and (item := next(other, None)):
        what = "an answer to its question" if item.kind == "question" else "a write to be checked"
        raise Conflict(f"Run '{record.run_id}' waits for {what}. Settle '{item.id}' first.")
    if is_paused and not record.turn.unfinished():
        raise Conflict(f"Run '{record.run_id}' has an answer to act on. Resume it first.")


def note_thaw(record: Record) -> None:
    """A new message takes the place of the wake-up that an unfreeze gave, so keep that as news."""
    for turn in record.set_aside.values():
        turn.news |= record.has_call_without_item(turn)


def resumable(record: Record) -> list[Turn]:
    """The messages that a resume may go on with, in the order in which it should."""
    turn, latest = record.turn, record.turns[-1]
    if turn.status not in (Status.COMPLETED, Status.PAUSED):
        return [turn]
    paused = [each for each in (turn, *record.set_aside.values()) if each.status is Status.PAUSED]
    # What the user wrote last may take back an earlier request, so it is answered first.
    if latest in paused:
        return [latest]
    return sorted(paused, key=lambda each: each.number)


def can_advance(record: Record, turn: Turn) -> bool:
    """Whether a message would do more than replay up to the same pause."""
    if turn.status is not Status.PAUSED or turn.news or not (items := items_of(record, turn)):
        return True
    return record.has_call_without_item(turn) or not all(map(_still_stands, items))


def may_go_on(record: Record, call: CallSlot) -> bool:
    """Whether an unfinished call would do more than wait on the same item."""
    items = [item for item in record.items.values() if item.key == call.key]
    return not items or not all(map(_still_stands, items))


def _still_stands(item: Pending) -> bool:
    return item.kind != "in_doubt" and (item.expires_at is None or item.expires_at > time.time())


def wake_at(record: Record) -> float | None:
    """When a paused run can next go on with nobody's help."""
    turns = resumable(record)
    if any(turn.news for turn in turns):
        return time.time()
    items = (item for turn in turns for item in items_of(record, turn))
    return min((item.expires_at for item in items if item.expires_at), default=None)


def items_of(record: Record, turn: Turn) -> list[Pending]:
    return [item for item in record.items.values() if item.key in turn.slots]
