"""A call beside the writes that came before it: the very same one, and others to the same thing."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Literal

from quarterdeck.core.errors import BadValue, describe_failure
from quarterdeck.core.results import EarlierWrite
from quarterdeck.core.store import RECENT, Precedents, Store, WriteRow
from quarterdeck.gate.rules import Precedent, Refusal
from quarterdeck.journal import payloads
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot, same
from quarterdeck.tools import arguments
from quarterdeck.tools.context import Arguments, Context
from quarterdeck.tools.subjects import Marks, marks_of
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import decode, dumps, fingerprint, loads
from quarterdeck.values.kept import Kept

NO_MARKS = Marks((), ())
NO_PRECEDENTS = Precedents((), ())

_NO_CONTEXT = Context()
_LARGEST_SHOWN = 2000  # characters of an earlier write's arguments
_AGAIN_HERE = "This was already {} for this request, so it was not run again. The result:"
_AGAIN_LATER = (
    "This very call was already {} for an earlier message, so it was not run again. Make it once "
    "more only if the user wants a second one. The earlier result:"
)


def marks_for(record: Record, tool: Tool, args: Kept) -> Marks:
    if not tool.writes:
        return NO_MARKS
    made = arguments.places_made(args)
    return marks_of(tool.name, tool.subject, args.data, record.caller, record.run_id, made)


def write_key(tool: Tool, context: Callable[[], Context], args: Arguments) -> str | Refusal | None:
    """What a repeat of this call is known by. None if it may be repeated."""
    if not tool.writes or tool.repeatable:
        return None
    try:
        identity = arguments.identity(tool, args, _NO_CONTEXT if tool.key is None else context())
    except Exception as error:
        return Refusal("error", f"its key function failed: {describe_failure(error)}", failed=True)
    return fingerprint([tool.name, identity])


def earlier_write(
    record: Record, tool: Tool, key: str | None, context: Callable[[], Context]
) -> CallSlot | None:
    """The run's latest write with this key."""
    if key is None:
        return None
    return record.write_by_key.get(key) or next(_keyed_now(record, tool, key, context), None)


def _keyed_now(
    record: Record, tool: Tool, key: str, context: Callable[[], Context]
) -> Iterator[CallSlot]:
    """Writes that were stored with no key, as when their tool was still repeatable."""
    for call in reversed(record.unkeyed_writes):
        if call.name == tool.name:
            with contextlib.suppress(BadValue):
                if write_key(tool, context, arguments.restore(tool, call.args)) == key:
                    yield call


def answering_write(
    record: Record,
    tool: Tool,
    request: payloads.ToolRequest,
    earlier: CallSlot | None,
    is_new: bool,
) -> CallSlot | None:
    """`earlier`, an equal write, if the call is to get its recorded result and go no further."""
    if earlier is None:
        return None
    is_recent = _is_recent(record, earlier)
    if "by_code" in request:  # code that pays two equal lines means both, unless a key says not
        return earlier if is_recent and tool.key is not None else None
    if is_recent:
        return earlier if record.last_write_of[tool.name] is earlier else None
    # Some models give every call of a tool the same id, so a guard cannot tell when they insist.
    insists = any(
        told.proposed_in == record.latest or told.request["call_id"] == request["call_id"]
        for told in earlier.repeats
        if not _is_unheard(record, told)
    )
    return earlier if is_new and not insists else None


def _is_recent(record: Record, write: CallSlot) -> bool:
    """Whether it was made since this message came, by this message or by any other."""
    return write.write_number >= record.turn.before.writes


def _is_unheard(record: Record, told: CallSlot) -> bool:
    """Whether its model has not replied since, as when both calls stand in one reply.

    A guard sees no replies, so its calls count as heard.
    """
    return record.last_reply.get(told.agent, told.seq) < told.seq


def duplicate_of(record: Record, call: CallSlot, earlier: CallSlot) -> payloads.ToolResult:
    is_recent = _is_recent(record, earlier)
    is_final = earlier.write is None or earlier.write.is_final
    note = (_AGAIN_HERE if is_recent else _AGAIN_LATER).format(
        "done" if is_final else "accepted (it is not final yet)"
    )
    result = call.finished("duplicate", earlier.returned, note=note)
    return result if is_recent else {**result, "repeats": earlier.key}


def unreported_no(record: Record, call: CallSlot) -> CallSlot | None:
    """An equal call of an earlier message, which was rejected while that message waited."""
    for other in record.turn.before.waiting:
        is_rejected = other.result is None and any(item.is_rejected for item in other.approvals)
        if is_rejected and other.name == call.name and same(other.proposed.data, call.args.data):
            return other
    return None


async def in_other_runs(
    store: Store, record: Record, call: CallSlot, tool: Tool, marks: Marks
) -> Precedents:
    if not tool.writes:
        return NO_PRECEDENTS
    since = min(time.time() - RECENT, call.time)
    subjects = marks.subjects if asks_about_repeats(tool) else ()
    return await store.precedents(record.run_id, subjects, marks.turns, marks.subjects, since)


def asks_about_repeats(tool: Tool) -> bool:
    return tool.writes and tool.repeats_need_approval and not tool.repeatable


def in_this_run(
    record: Record, call: CallSlot, tool: Tool, marks: Marks, equal: CallSlot | None
) -> Iterator[Precedent]:
    """The run's other writes to the call's subject, newest first. `equal` is the very same one."""
    if not asks_about_repeats(tool):
        return
    writes = {
        other
        for subject in marks.subjects
        for task, others in record.writes_about.get(subject, {}).items()
        if not task or task != call.task  # code means each of the calls of one task
        for other in others
    }
    for other in sorted(writes | {equal} if equal else writes, key=lambda each: -each.write_number):
        yield of_call(record, other, "ok" if other.write and other.write.is_final else "accepted")
    for other in record.unlisted.values():
        if other is not call and not set(marks.subjects).isdisjoint(other.subjects):
            yield of_call(record, other, "in_doubt")


def waiting_beside(record: Record, call: CallSlot, tool: Tool, marks: Marks) -> Iterator[Precedent]:
    """An approval that shows them covers their writes too, in whichever order they are made."""
    if asks_about_repeats(tool):
        for other in (each for turn in record.open_turns() for each in turn.calls()):
            is_alike = other.is_waiting and not set(marks.subjects).isdisjoint(other.subjects)
            if is_alike and other.key != call.key:
                yield of_call(record, other, "waiting")


def of_row(record: Record, row: WriteRow) -> Precedent:
    """Another caller's arguments must not be copied to this run, where erasure would miss them."""
    is_theirs = row.args is not None and same(loads(row.caller or "null"), record.caller)
    args = decode(loads(row.args)) if is_theirs and row.args and _fits(row.args) else None
    outcome = "in_doubt" if row.outcome == "not_done" else row.outcome  # it may have happened
    return Precedent(
        f"write {row.key}", EarlierWrite(row.tool, outcome, row.time, row.run_id, args)
    )


def of_call(
    record: Record, other: CallSlot, outcome: Literal["ok", "accepted", "in_doubt", "waiting"]
) -> Precedent:
    stored = other.args.data
    args: Arguments | None = decode(stored) if _fits(dumps(stored)) else None
    shown = EarlierWrite(other.name, outcome, other.time, record.run_id, args)
    return Precedent(f"call {other.key} {fingerprint(stored)[:12]}", shown)


def _fits(text: str) -> bool:
    return len(text) <= _LARGEST_SHOWN
