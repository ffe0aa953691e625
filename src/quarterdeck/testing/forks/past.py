"""A store as it was just before one event of a run, and a scratch store that is made from that.

The gate's windows and expiries go by the clock. So every time in the scratch store is moved on by
the same amount, which makes the event's moment now.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from quarterdeck.core.errors import CorruptJournal, NotFound, UsageError
from quarterdeck.core.events import Event, entry_of
from quarterdeck.core.store import (
    RECENT,
    Freeze,
    Rejection,
    Reservation,
    RunInfo,
    Store,
    WriteQuery,
    WriteRow,
)
from quarterdeck.journal import kinds, words
from quarterdeck.journal.items import items_of
from quarterdeck.journal.ledger import rejections_in, writes_of
from quarterdeck.journal.record import Record
from quarterdeck.journal.row import closing_of, details_of
from quarterdeck.stores.archive import every_write
from quarterdeck.stores.rows import tombstone
from quarterdeck.stores.upgrades import with_default_marks

_PAGE = 1000
# What begins an effect outside the process, and what ends it.
_ENDED_BY = {
    kinds.MODEL_REQUEST.name: (kinds.MODEL_REPLY.name, kinds.MODEL_ERROR.name),
    kinds.INTENT.name: (kinds.TOOL_RESULT.name, kinds.INTENT_WITHDRAWN.name),
}


@dataclass(frozen=True, slots=True)
class Past:
    """The whole run, and all else as it was at the event `at`. `writes` are other runs'."""

    run: RunInfo
    events: Sequence[Event]
    at: int
    writes: Sequence[WriteRow]
    reservations: Sequence[Reservation]
    rejections: Sequence[Rejection]
    freezes: Sequence[Freeze]

    async def fill(self, scratch: Store, journal: Sequence[Event]) -> None:
        """Give an empty store all of this, and the run with this journal."""
        by = time.time() - self.events[self.at - 1].time
        await scratch.add_freezes([_moved_freeze(each, by) for each in self.freezes])
        await scratch.add_rejections([r._replace(time=r.time + by) for r in self.rejections])
        await scratch.add_reservations([r._replace(time=r.time + by) for r in self.reservations])
        await scratch.put_writes([_moved_write(row, by) for row in self.writes])

        events = [_moved_event(event, by) for event in journal]
        record = Record.load(self.run.run_id, events)
        closing = closing_of(record)
        run = replace(
            self.run,
            status=closing.status,
            reason=closing.reason,
            wake_at=closing.wake_at,
            frozen=tuple(closing.frozen),
            holder=None,
            lease_until=None,
            cancel_requested=False,
            custody="here",
        )
        entries = list(map(entry_of, events))
        writes = writes_of(run, events)
        await scratch.restore(run, entries, items_of(record), writes, details_of(record))


@contextlib.asynccontextmanager
async def reading(store: Store) -> AsyncIterator[Store]:
    """The store's reader. A private store is its own, and stays open."""
    reader = store.reader()
    try:
        await reader.open()
        yield reader
    finally:
        if reader is not store:
            await reader.close()


async def read_run(store: Store, run_id: str) -> tuple[RunInfo, Sequence[Event]]:
    """Raises `NotFound`, which says whether the store ever had the run."""
    try:
        return await store.run(run_id), await store.events(run_id)
    except NotFound:
        mark = tombstone(run_id)
        just_below = f"{int(mark, 16) - 1:032x}"
        if mark in await store.tombstones(after=just_below, limit=1):
            raise NotFound(
                f"Run '{run_id}' was erased or pruned, so its journal is gone. Nothing was run."
            ) from None
        raise


async def read_past(store: Store, run: RunInfo, events: Sequence[Event], at: int) -> Past:
    if not 1 <= at <= len(events):
        raise UsageError(
            f"Run '{run.run_id}' has no event {at}: its events are 1 to {len(events)}. Nothing was "
            "run. `quarterdeck show --full` gives their numbers."
        )
    at = _outside_any_effect(events, at)
    moment = events[at - 1].time
    own = writes_of(run, events[: at - 1])
    own_keys = {row.key for row in writes_of(run, events)}
    # A call that waited is shown the writes that were made since it was proposed.
    since = min(moment - RECENT, run.created_at)

    others = []
    counted = {row.key: row.outcome != "not_done" for row in own}
    async for stored in every_write(store, WriteQuery(until=moment)):
        if stored.key in own_keys:
            continue
        row = await _as_it_was(store, stored, moment)
        counted[row.key] = row.outcome != "not_done"
        if row.tried_at >= since or row.outcome not in ("ok", "not_done") or row.may_have:
            is_unmarked = row.subjects == row.turns == "[]"  # an upgrade marks only recent writes
            others.append(with_default_marks(row) if is_unmarked else row)

    return Past(
        run=run,
        events=events,
        at=at,
        writes=others,
        reservations=await _reservations(store, counted, moment),
        rejections=await _rejections(store, moment),
        freezes=list(_freezes(await store.freezes(), moment)),
    )


def _outside_any_effect(events: Sequence[Event], at: int) -> int:
    """A cut inside a model call or a write would read as a crash, so it goes back to its start."""
    spans = []
    begun: dict[str, Event] = {}
    for event in events:
        if event.kind in (kinds.MESSAGE.name, kinds.RESUMED.name):
            begun.clear()  # these were cut short by a real crash
        elif event.kind in _ENDED_BY:
            begun[event.key] = event
        elif (start := begun.get(event.key)) and event.kind in _ENDED_BY[start.kind]:
            spans.append((begun.pop(event.key).seq, event.seq))
    for first, last in sorted(spans, reverse=True):
        if first < at <= last:
            at = first
    return at


async def _as_it_was(store: Store, row: WriteRow, moment: float) -> WriteRow:
    changed_at = [row.settled_at, row.retried_at, *(each.time for each in row.read_changes())]
    if all(each is None or each < moment for each in changed_at):
        return row
    with contextlib.suppress(NotFound, CorruptJournal):
        run = await store.run(row.run_id or "")
        events = await store.events(run.run_id)
        for then in writes_of(run, list(takewhile(lambda event: event.time < moment, events))):
            if then.key == row.key:
                return then._replace(subjects=row.subjects, turns=row.turns)
    return _by_its_changes(row, moment)


def _by_its_changes(row: WriteRow, moment: float) -> WriteRow:
    """For a write whose journal is gone. Where its changes cannot tell, it counts as done."""
    changes = row.read_changes()
    earlier = [each for each in changes if each.time < moment]
    then = row._replace(
        changes="".join(each.as_line() for each in earlier),
        retried_at=row.retried_at if (row.retried_at or moment) < moment else None,
        settled_at=None,
        may_have=False,
        attention=None,
    )
    if earlier:
        last = earlier[-1]
        return words.weighed(then._replace(outcome=last.outcome, may_have=last.may_have), moment)
    # A tool that simply returns leaves no change, and people and providers are asked about doubts.
    if not changes or changes[0].source == "tool":
        return then._replace(outcome="running")
    return then._replace(outcome="ok" if changes[0].source == "settle" else "in_doubt")


async def _reservations(store: Store, counted: dict[str, bool], moment: float) -> list[Reservation]:
    """Those of the writes in `counted`. A later try has given its own a later time."""
    found = []
    last = None
    while page := await store.reservations(last, _PAGE):
        found += [
            each._replace(time=min(each.time, moment), counted=counted[each.key])
            for each in page
            if each.key in counted
        ]
        last = page[-1]
    return found


async def _rejections(store: Store, moment: float) -> list[Rejection]:
    """A store keeps only the last day's, so older ones are found in the journals."""
    found = set(await store.rejections())
    for run_id in await store.decided_runs(moment - RECENT, moment):
        with contextlib.suppress(NotFound, CorruptJournal):
            events = await store.events(run_id)
            found.update(rejections_in(Record.load(run_id, events), events))
    return [each for each in found if moment - RECENT < each.time < moment]


def _freezes(freezes: Sequence[Freeze], moment: float) -> Iterator[Freeze]:
    for freeze in (each for each in freezes if each.since < moment):
        if freeze.until is not None and freeze.until < moment:
            yield freeze
        else:
            yield replace(freeze, until=None, lifted_by=None, lifted_reason=None)


def _moved(at: float | None, by: float) -> float | None:
    return None if at is None else at + by


def _moved_freeze(freeze: Freeze, by: float) -> Freeze:
    return replace(freeze, since=freeze.since + by, until=_moved(freeze.until, by))


def _moved_write(row: WriteRow, by: float) -> WriteRow:
    changes = (replace(c, time=c.time + by, at=c.at + by) for c in row.read_changes())
    return row._replace(
        time=row.time + by,
        settled_at=_moved(row.settled_at, by),
        retried_at=_moved(row.retried_at, by),
        changes="".join(each.as_line() for each in changes),
    )


def _moved_event(event: Event, by: float) -> Event:
    data = dict(event.data)
    if event.kind == kinds.PENDING.name:
        data["created_at"] += by
        data["expires_at"] = _moved(data.get("expires_at"), by)
    elif event.kind == kinds.SETTLED.name and (change := data.get("change")):
        data["change"] = {**change, "time": change["time"] + by, "at": change["at"] + by}
    return replace(event, time=event.time + by, data=data)
