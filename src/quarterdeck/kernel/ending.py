"""Ending a run: opening its pending items, closing its calls and giving up its lease."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from quarterdeck.core.codec import Json, decode
from quarterdeck.core.results import Pending, Result, Status, encode_item
from quarterdeck.core.store import Closing
from quarterdeck.core.text import one_line
from quarterdeck.journal.record import Path, Record
from quarterdeck.kernel.execution import new_item_id
from quarterdeck.kernel.gate.bodies import Finished
from quarterdeck.kernel.writer import Author, Journal


@dataclass(frozen=True, slots=True)
class Ending:
    status: Status
    reason: str
    output: Json
    seconds: float
    retry: Sequence[str] = ()
    asked: Mapping[str, Pending] = field(default_factory=dict)
    doubts: Mapping[str, str] = field(default_factory=dict)


async def end(journal: Journal, ending: Ending, adapter: TypeAdapter[Any] | None) -> Result:
    record, status = journal.record, ending.status

    def author(path: Path) -> Author:
        return Author(path, record.owner, record.writers)

    if status is Status.CANCELLED:
        close_calls(journal, "the run was cancelled")
    opened = [
        _in_doubt(record, key, ending.doubts.get(key, "its process stopped while it ran"))
        for key, slot in record.unsettled.items()
        if slot.doubt is None
    ]
    if not status.final:
        opened += [item for key, item in sorted(ending.asked.items()) if _is_waiting(record, key)]
    for item in opened:
        journal.add("pending", item.key, author(item.path), encode_item(item))
    withdrawn = [item.id for item in record.items.values() if _is_stale(record, item, status)]
    waiting = [item for item in record.items.values() if item.id not in withdrawn]

    reason = ending.reason or (_waiting_for(waiting) if status is Status.PAUSED else "")
    data = {"status": status.value, "reason": reason, "output": ending.output}
    data |= {"seconds": ending.seconds, "retry": ending.retry, "withdrawn": withdrawn}
    journal.add("ending", "", author((record.team,)), data)
    result = record.result(adapter)

    wake_at = time.time() if status is Status.QUEUED else None
    if status is Status.PAUSED:
        wake_at = min((item.expires_at for item in waiting if item.expires_at), default=None)
    spent = (result.usage.total_tokens, result.usage.cost)
    closing = Closing(status, one_line(reason, 300), *spent, opened, withdrawn, wake_at)
    await journal.release(closing, result)
    return result


def close_calls(journal: Journal, why: str) -> None:
    """Give its one result to each call that no resume will come back to."""
    record = journal.record
    for key, slot in list(record.slots.items()):
        if slot.kind != "tool call" or slot.result is not None:
            continue
        if slot.write is not None:
            closed = Finished("ok", slot.resolution["result"])
        elif key in record.unsettled:
            closed = Finished("in_doubt", error=f"{why}, and it may have happened")
        else:
            closed = Finished("cancelled", error=f"{why} first")
        author = Author(slot.path, record.owner, record.writers)
        journal.add("tool_result", key, author, closed.data(slot))


def _in_doubt(record: Record, key: str, why: str) -> Pending:
    slot = record.unsettled[key]
    return Pending(
        new_item_id(),
        "in_doubt",
        record.run_id,
        f"'{slot.name}' may or may not have happened: {why}",
        tool=slot.name,
        args=decode(slot.intent["args"]),
        path=slot.path,
        sign_off=slot.sign_off and slot.sign_off["reason"],
        idempotency_key=slot.intent["idempotency_key"],
        key=key,
        created_at=time.time(),
    )


def _is_waiting(record: Record, key: str) -> bool:
    slot = record.slots.get(key)
    return slot is None or (slot.result is None and key not in record.unsettled)


def _is_stale(record: Record, item: Pending, status: Status) -> bool:
    if item.kind == "in_doubt":
        return item.key not in record.unsettled
    slot = record.slots.get(item.key)
    if status.final or slot is None or slot.result is not None or slot.item is not item:
        return True
    return not item.key.startswith(f"{record.turn}.")


def _waiting_for(items: Sequence[Pending]) -> str:
    if not items:
        return ""
    first = items[0]
    what = {
        "approval": f"approval of '{first.tool}': {first.reason}",
        "in_doubt": f"a person to check a write. {first.reason}",
        "question": f"an answer: {first.reason}",
    }[first.kind]
    return f"Waiting for {what}" + (f" (and {len(items) - 1} more)" if len(items) > 1 else "")
