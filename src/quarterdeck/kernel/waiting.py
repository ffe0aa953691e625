"""Going on with a conversation while a write of an earlier message waits.

That message is set aside. It is taken up again, by replay, once someone has decided and the
user's latest message has been answered. `resumable` says when it need not wait for that answer.
"""

from __future__ import annotations

import time
from dataclasses import dataclass

from quarterdeck.core.errors import Conflict, UsageError
from quarterdeck.core.results import Status
from quarterdeck.core.text import labelled
from quarterdeck.journal import kinds, payloads
from quarterdeck.journal.briefing import call_text
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot
from quarterdeck.kernel.writer import Author, Journal
from quarterdeck.tools.decorators import read_tool
from quarterdeck.tools.tool import Tool

WITHDRAW = "withdraw_request"


@dataclass(frozen=True, slots=True)
class Waiting:
    """What waited when this message came: in words for a model, and a tool to withdraw it."""

    note: str
    withdraw: Tool


def waiting_for(journal: Journal, author: Author) -> Waiting:
    calls = {call.request["call_id"]: call for call in journal.record.turn.before.waiting}

    async def withdraw_request(id: str) -> str:
        """Withdraw a waiting call that the user no longer wants."""
        if id not in calls:
            raise UsageError(f"id must be one of: {', '.join(calls)}")
        withdraw(journal, calls[id], author)
        return "Withdrawn. It will not be done."

    listed = "\n".join(f"{id}: {call_text(call)}" for id, call in calls.items())
    note = (
        "These calls from earlier messages are waiting, and have not been done. Do not make them "
        f"again. If the user no longer wants one, withdraw it.\n{labelled('waiting', listed)}"
    )
    return Waiting(note, read_tool(withdraw_request, name=WITHDRAW))


def is_withdrawal(tool: Tool) -> bool:
    """Whether it is the kernel's own tool, which touches nothing but the journal."""
    return tool.name == WITHDRAW and tool.fn.__module__ == __name__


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
    is_going = record.status in (Status.QUEUED, Status.RUNNING)
    if is_going or ((is_paused or record.set_aside) and not while_waiting):
        hint = ", or pass while_waiting=True" if record.status is Status.PAUSED else ""
        raise Conflict(
            f"Run '{record.run_id}' has not finished its last message (it is {status}). "
            f"Resume or cancel it first{hint}."
        )
    if record.status is not Status.PAUSED:
        return
    for item in record.pending(time.time()):
        if item.kind == "question":
            what = "an answer to its question"
        elif item.kind == "in_doubt" and record.at(item.key, CallSlot).result is None:
            what = "a write to be checked"
        else:
            continue
        raise Conflict(f"Run '{record.run_id}' waits for {what}. Settle '{item.id}' first.")
    if is_paused and not record.turn.unfinished():
        raise Conflict(f"Run '{record.run_id}' has an answer to act on. Resume it first.")
