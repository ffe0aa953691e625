"""Ending a stretch of work: all that it leaves is stored in the commit that gives up the run."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, NoReturn

from pydantic import TypeAdapter

from quarterdeck.core.results import Pending, Result, Status, encode_item
from quarterdeck.journal import kinds, payloads, views
from quarterdeck.journal.positions import turn_of
from quarterdeck.journal.record import Record
from quarterdeck.journal.row import closing_of
from quarterdeck.journal.slots import CallSlot, Item, Path, QuestionSlot
from quarterdeck.journal.turns import Turn
from quarterdeck.kernel.signals import Paused
from quarterdeck.kernel.writer import Journal
from quarterdeck.values.codec import Json, decode
from quarterdeck.values.kept import Kept


class Opening(NamedTuple):
    """An item to open. `form` is that of its arguments.

    It is made only at the ending, so that it can show all that the other branches came to do.
    """

    make: Callable[[], Pending]
    form: Json = None


@dataclass(slots=True)
class Leftovers:
    """What the team's code and the gate leave for the ending."""

    openings: dict[str, Opening] = field(default_factory=dict)  # by position
    # Why each write would be in doubt, should the run end with no result for it.
    doubts: dict[str, str] = field(default_factory=dict)
    held_back: bool = False  # whether a write waits for another that is in doubt
    frozen: str = ""  # why a write waits for a freeze to be lifted, if one does
    so_far: object = None
    conclusion: str = ""
    streamed: str = ""  # the last reply that went to the user as it was written
    has_spoken: bool = False  # whether any text has gone to the user
    appended: str = ""  # the receipt at the end of the output, with the break before it

    def wait_for_person(self, key: str, make: Callable[[], Pending], form: Json = None) -> NoReturn:
        self.openings[key] = Opening(make, form)
        raise Paused

    def wait_for_unfreeze(self, why: str) -> NoReturn:
        self.frozen = why
        raise Paused

    def hold_back(self) -> NoReturn:
        self.held_back = True
        raise Paused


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


def new_item(
    kind: Literal["approval", "confirmation", "in_doubt", "question"],
    run_id: str,
    key: str,
    path: Path,
    reason: str,
    ttl: float | None = None,
    **details: Any,
) -> Pending:
    now = time.time()
    return Pending(
        f"p{secrets.token_hex(7)}",
        kind,
        run_id,
        reason,
        path=path,
        key=key,
        created_at=now,
        expires_at=None if ttl is None else now + ttl,
        **details,
    )


async def end(
    journal: Journal,
    ending: Ending,
    adapter: TypeAdapter[Any] | None,
    last_word: Callable[[Result], None] | None = None,
) -> Result:
    """`last_word` is given the result before listeners hear of the ending."""
    record, status = journal.record, ending.status
    is_answered = status is Status.COMPLETED
    if status is Status.CANCELLED:
        for turn in record.open_turns():
            close_calls(journal, turn, "the run was cancelled")
    elif is_answered and record.set_aside:
        # The team has answered in the place of the messages whose calls it withdrew.
        for turn in list(record.set_aside.values()):
            if all(call.withdrawn for call in turn.unfinished()):
                close_calls(journal, turn, "it was withdrawn")
        status = Status.PAUSED if record.set_aside else status
    opened = _open_items(journal, ending.leftovers, status)
    stale = [id for id, item in record.open_items.items() if _is_stale(record, item, status)]

    reason = ending.reason
    if status is Status.PAUSED and not reason:
        waiting = [item.pending for id, item in record.open_items.items() if id not in stale]
        reason = "; ".join(filter(None, (ending.leftovers.frozen, _waiting_for(waiting))))
    data: payloads.Ending = {
        "status": status.value,
        "reason": reason,
        "output": ending.output.data,
        "seconds": ending.seconds,
        "retry": list(ending.retry),
        "withdrawn": stale,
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
    result, closing = views.result(record, adapter), closing_of(record)
    if last_word is not None:
        last_word(result)
    await journal.release(replace(closing, opened=opened) if opened else closing, result)
    return result


def close_calls(journal: Journal, turn: Turn, why: str) -> None:
    """Give its one result to each call that no resume will come back to."""
    for call in turn.unfinished():
        if call.key in journal.record.unsettled:
            result = call.finished("in_doubt", error=f"{why}, and it may have happened")
        else:
            result = call.found_out() or call.finished("cancelled", error=f"{why} first")
        journal.add(kinds.TOOL_RESULT, call.key, journal.author(call.path), result)


def _open_items(journal: Journal, leftovers: Leftovers, status: Status) -> list[Pending]:
    record = journal.record
    openings = [
        _in_doubt(record, call, leftovers.doubts.get(key, "its process stopped while it ran"))
        for key, call in record.unsettled.items()
        if call.doubt is None
    ]
    if not status.final:
        asking = (key for key in sorted(leftovers.openings) if _still_asks(record, key))
        openings += [leftovers.openings[key] for key in asking]
    opened = [(make(), form) for make, form in openings]
    for item, form in opened:
        data: payloads.Pending = encode_item(item)
        if form is not None:
            data["form"] = form
        journal.add(kinds.PENDING, item.key, journal.author(item.path), data)
    return [item for item, _ in opened]


def _in_doubt(record: Record, call: CallSlot, why: str) -> Opening:
    roles = [each.pending.role for each in call.approvals if each.granted and each.pending.role]
    item = new_item(
        "in_doubt",
        record.run_id,
        call.key,
        call.path,
        f"'{call.name}' may or may not have happened: {why}",
        tool=call.name,
        args=decode(call.args.data),
        sign_off=call.sign_off and call.sign_off["reason"],
        idempotency_key=call.idempotency_key,
        role=roles[-1] if roles else None,
    )
    return Opening(lambda: item)


def _still_asks(record: Record, key: str) -> bool:
    slot = record.slot(key)
    return not isinstance(slot, CallSlot) or slot.is_waiting


def _is_stale(record: Record, item: Item, status: Status) -> bool:
    """Whether nothing waits any more for this open item."""
    key = item.pending.key
    if item.pending.kind == "in_doubt":
        return key not in record.unsettled
    if status.final or turn_of(key) not in (record.turn.number, *record.set_aside):
        return True
    slot = record.slot(key)
    if isinstance(slot, CallSlot):
        return not slot.is_waiting or item not in slot.latest_items
    return not isinstance(slot, QuestionSlot)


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
