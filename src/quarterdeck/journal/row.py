"""A run's row, as it follows from its record: how it stands, what it spent, and when it is due."""

from __future__ import annotations

import time
from bisect import bisect_right
from dataclasses import replace
from operator import attrgetter

from quarterdeck.core.events import Entry
from quarterdeck.core.results import Status
from quarterdeck.core.store import Closing, Details, RunInfo
from quarterdeck.core.text import one_line, printable
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot, Item
from quarterdeck.journal.spend import Tally
from quarterdeck.journal.turns import Turn
from quarterdeck.values.codec import Json, dumps, loads, to_text

# In characters: how much of its first message a row shows, and how much of each is searched.
_PREVIEW = 200
_SEARCHED = 4000

_SHORTEST_SETBACK = 1.0  # seconds, after which a gateway tries again a call that failed
_LONGEST_SETBACK = 600.0


def closing_of(record: Record) -> Closing:
    """The row of a run that no one holds. One that has not reached an ending is queued."""
    status = Status.QUEUED if record.status is Status.RUNNING else record.status
    reason, latest = record.turn.reason, record.turn.spend.total
    whole = Tally()
    whole.add(record.spent_elsewhere)
    whole.add(latest)
    next_up = resumable(record) if status is Status.PAUSED else []
    wake_at = _wake_at(record, next_up)
    if record.is_served and not status.final:
        next_up = list(record.open_turns())
        wake_at = _served_wake_at(record)
    frozen = {call.name for turn in next_up for call in turn.unfinished() if call.frozen}
    return Closing(
        status=status,
        reason=reason and one_line(reason, 300),
        tokens=latest.input + latest.output,
        cost=None if latest.unpriced else latest.cost,
        withdrawn=tuple(record.withdrawn_items),
        wake_at=time.time() if status is Status.QUEUED else wake_at,
        total_tokens=whole.input + whole.output,
        total_cost=whole.known_cost,
        frozen=sorted(frozen),
        must_be_durable=not _is_a_lone_read(record),
        unpriced_calls=record.spending.unpriced_calls,
        details=details_of(record, after=record.closed_at),
    )


def preview_of(input: Json) -> str:
    return one_line(to_text(input), _PREVIEW)


def details_of(record: Record, after: int = 0) -> Details:
    """The run's details, or those that may have changed after an event."""
    messages = []
    for turn in record.turns[bisect_right(record.turns, after, key=attrgetter("seq")) :]:
        text = to_text(turn.message["input"])[:_SEARCHED]
        if turn.number or len(text) > _PREVIEW:
            messages.append((turn.seq, printable(" ".join(text.split())).casefold()))
    return Details(record.spending.since(after), messages)


def with_caller(run: RunInfo, first: Entry) -> RunInfo:
    """The row, with the caller that its first message names."""
    caller = loads(first.data).get("caller") if run.caller else None
    return run if caller is None else replace(run, caller_json=dumps(caller))


def resumable(record: Record) -> list[Turn]:
    """The messages that a resume may go on with, in the order in which it should."""
    if record.turn.status not in (Status.COMPLETED, Status.PAUSED):
        return [record.turn]
    paused = [turn for turn in record.open_turns() if turn.status is Status.PAUSED]
    paused.sort(key=attrgetter("number"))
    if record.turns[-1] not in paused:
        return paused
    # What the user wrote last may take back an earlier request, so it is answered first. An earlier
    # message may overtake it only if that runs no call on words older than those.
    *earlier, latest = paused
    return [latest, *(turn for turn in earlier if not _rests_on_older_words(record, turn))]


def behind_latest(record: Record) -> list[CallSlot]:
    """The calls that wait only for the user's latest message to be answered."""
    if record.is_guarded:  # its calls are taken up one by one, whichever message made them
        return []
    may_go_on = resumable(record)
    held = (turn for turn in record.open_turns() if turn not in may_go_on)
    return [call for turn in held for call in turn.calls() if call.is_waiting and _may_run(call)]


def _rests_on_older_words(record: Record, turn: Turn) -> bool:
    return any(_may_run(call) and call.key not in record.confirmed for call in turn.unfinished())


def _may_run(call: CallSlot) -> bool:
    """False if people have said no to it, or have yet to decide."""
    is_stopped = any(item.is_open or item.is_rejected for item in call.latest_items)
    return not (call.withdrawn or is_stopped)


def can_advance(record: Record, turn: Turn) -> bool:
    """Whether a message could do more than replay up to the same pause."""
    items = open_items_of(record, turn)
    if turn.status is not Status.PAUSED or turn.news or not items:
        return True
    # A write in doubt may be idempotent, and a call with no item waits for a freeze or a doubt.
    now = time.time()
    standing = {
        item.pending.key
        for item in items
        if item.pending.kind != "in_doubt" and not item.has_expired(now)
    }
    waiting = {item.pending.key for item in items} | {call.key for call in turn.unfinished()}
    return waiting != standing or any(item.has_expired(now) for item in items)


def open_items_of(record: Record, turn: Turn) -> list[Item]:
    return [item for item in record.open_items.values() if item.pending.key in turn.slots]


def _is_a_lone_read(record: Record) -> bool:
    """Whether the run is one read through a gateway, and neither a user nor people had a part."""
    if not record.is_served or record.latest or record.items or record.has_words:
        return False
    return len(record.calls) == 1 and not record.calls[0].request["writes"]


def _served_wake_at(record: Record) -> float | None:
    """A gateway takes up each call by itself, whichever message made it."""
    now = time.time()
    calls = [call for turn in record.open_turns() for call in turn.unfinished()]
    free = [call for call in calls if not _is_held_up(record, call)]
    if free and record.status.stopped:  # the longer it has failed, the less often it is tried
        age = now - max(call.proposed_at for call in free)
        return now + min(max(age / 10, _SHORTEST_SETBACK), _LONGEST_SETBACK)
    # A stopped run must be paused again, or a decision would not make it due.
    if free or (calls and record.status.stopped):
        return now
    expiries = (item.pending.expires_at for item in record.open_items.values())
    return min(filter(None, expiries), default=None)


def _is_held_up(record: Record, call: CallSlot) -> bool:
    """Whether it waits for people, a freeze, or a write in doubt, which may be its own."""
    if call.withdrawn or any(item.is_rejected for item in call.latest_items):
        return False
    is_behind_doubt = bool(record.unsettled) and call.request["writes"] and call.write is None
    return call.frozen or is_behind_doubt or any(item.is_open for item in call.latest_items)


def _wake_at(record: Record, turns: list[Turn]) -> float | None:
    """When one of these paused messages can next go on with nobody's help."""
    if any(turn.news for turn in turns):
        return time.time()
    expiries = (item.pending.expires_at for turn in turns for item in open_items_of(record, turn))
    return min(filter(None, expiries), default=None)
