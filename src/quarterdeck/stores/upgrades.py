"""Bringing what an earlier release stored beside a journal into line with that journal.

What events mean is the `journal` package's to say. This only applies its projections.
"""

from __future__ import annotations

import contextlib
import time
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from quarterdeck.core.errors import CorruptJournal, NotFound, StoreError
from quarterdeck.core.events import Entry, event_of
from quarterdeck.core.results import Status
from quarterdeck.core.store import Details, ItemRow, RunInfo, Store, WriteQuery, WriteRow
from quarterdeck.journal.items import items_of
from quarterdeck.journal.ledger import merged, writes_of
from quarterdeck.journal.record import Record
from quarterdeck.journal.row import closing_of, details_of, with_caller
from quarterdeck.stores.reads import Reads
from quarterdeck.stores.rows import read_run
from quarterdeck.tools.subjects import marks_of
from quarterdeck.values.codec import dumps, loads

# The columns that the migrations which add the ledger read and fill. They were released, so these
# lists never change, whatever fields `RunInfo` and `WriteRow` gain.
FIRST_RUN_COLUMNS = (
    "run_id", "team", "status", "identity", "caller", "origin", "preview", "created_at",
    "updated_at", "reason", "tokens", "cost", "holder", "lease_until", "wake_at",
    "cancel_requested",
)  # fmt: skip
FIRST_WRITE_COLUMNS = (
    "key", "time", "tool", "outcome", "settled_at", "approvers", "team", "run_id", "position",
    "caller_hash", "caller", "args", "result",
)  # fmt: skip

# The rows that can still bear on a call, and so get marks. `since` is 24 hours ago.
WRITES_TO_MARK = """
    SELECT id, tool, args, caller, run_id FROM {writes} WHERE args IS NOT NULL AND id IN (
        SELECT id FROM {writes} WHERE time >= {since} UNION
        SELECT id FROM {writes} WHERE outcome != 'ok' AND outcome IN ('running', 'in_doubt'))"""

OLD_PROCESS = "a newer Quarterdeck has upgraded it, so this process must be upgraded too"

_BATCH = 500


def before_the_ledger(
    values: Sequence[Any], entries: Sequence[Entry]
) -> tuple[RunInfo, list[WriteRow]]:
    """A row of `FIRST_RUN_COLUMNS` with its caller and totals, and its writes.

    A corrupt journal gives what it can, so that one bad run does not keep the store shut.
    """
    run = read_run(values, FIRST_RUN_COLUMNS)
    run = replace(run, total_tokens=run.tokens, total_cost=run.cost)
    events = []
    for seq, entry in enumerate(entries, 1):
        with contextlib.suppress(StoreError):
            events.append(event_of(run.run_id, seq, entry))
    if events and events[0].seq == 1:
        run = with_caller(run, entries[0])
    with contextlib.suppress(StoreError):
        run = with_totals(run, Record.load(run.run_id, events))
    try:
        return run, writes_of(run, events)
    except (StoreError, KeyError, TypeError):
        return run, []


def default_marks(tool: str, args: str, caller: str | None, run_id: str) -> tuple[str, str]:
    """The `subjects` and `turns` of a ledger's row from before there were any, as JSON text.

    A corrupt row gets none, so that it does not keep the store shut.
    """
    try:
        marks = marks_of(tool, (), loads(args), loads(caller or "null"), run_id)
    except (ValueError, TypeError, KeyError, ArithmeticError):
        return "[]", "[]"
    return dumps(marks.subjects), dumps(marks.turns)


def with_default_marks(row: WriteRow) -> WriteRow:
    if row.args is None or row.run_id is None:
        return row
    subjects, turns = default_marks(row.tool, row.args, row.caller, row.run_id)
    return row._replace(subjects=subjects, turns=turns)


def with_default_subjects(item: str, caller: str) -> str:
    """The text of an item from before there were subjects. Rejecting an approval needs them."""
    with contextlib.suppress(ValueError, TypeError, KeyError, ArithmeticError):
        data = loads(item)
        if data["kind"] == "approval" and not data.get("subjects"):
            marks = marks_of(
                data["tool"], (), data["args"], loads(caller or "null"), data["run_id"]
            )
            return dumps({**data, "subjects": list(marks.subjects)})
    return item


def with_totals(run: RunInfo, record: Record) -> RunInfo:
    closing = closing_of(record)
    return replace(
        run,
        total_tokens=closing.total_tokens or 0,
        total_cost=closing.total_cost,
        unpriced_calls=closing.unpriced_calls,
    )


def mended(run: RunInfo, record: Record) -> RunInfo:
    """The row of a run that no one holds, with what earlier releases got wrong put right."""
    if run.status is Status.QUEUED and not record.spending.since(0):  # it has no totals yet
        return run
    run = with_totals(run, record)
    if run.status is not Status.PAUSED:
        return run
    closing = closing_of(record)
    wake_at = closing.wake_at if run.wake_at is None else run.wake_at
    if set(closing.frozen) == set(run.frozen):
        return replace(run, wake_at=wake_at)
    if closing.frozen:  # it may have missed an unfreeze, and one resume will tell
        now = time.time()
        wake_at = min(wake_at or now, now)
    return replace(run, wake_at=wake_at, frozen=())


async def known_writes(store: Store | Reads, keys: Iterable[str]) -> dict[str, WriteRow]:
    """The store's own copies of these writes."""
    wanted = list(keys)
    found: dict[str, WriteRow] = {}
    for at in range(0, len(wanted), _BATCH):
        query = WriteQuery(keys=wanted[at : at + _BATCH], limit=_BATCH)
        found |= {row.key: row for row in await store.writes(query)}
    return found


async def new_or_changed(store: Store | Reads, rows: Sequence[WriteRow]) -> list[WriteRow]:
    """What the store must be given, so that it knows all that these rows say."""
    known = await known_writes(store, (row.key for row in rows))
    wanted = (merged(known[row.key], row) if row.key in known else row for row in rows)
    return [row for row in wanted if row != known.get(row.key)]


class Mending(NamedTuple):
    """What follows from a run's first `seq` events. It is dropped if the run has moved on."""

    run: RunInfo
    seq: int
    items: Sequence[ItemRow]
    writes: Sequence[WriteRow]
    details: Details


class MendingStore(Reads):
    """A migration lists in `runs_to_mend` the runs whose rows may be wrong, and those that an old
    process holds, since the first release stores a write's result without telling the ledger. Each
    is mended once no one holds it: as the store opens, and before its ledger is read or pruned.
    """

    _may_need_mending = True

    @abstractmethod
    async def _store_mending(self, mending: Mending) -> None:
        """In one transaction, unless the run is held or has more events. It leaves the list."""

    async def writes(self, query: WriteQuery) -> Sequence[WriteRow]:
        if not query.keys:  # mending looks writes up by their keys
            await self._mend()
        return await super().writes(query)

    async def _mend(self) -> None:
        if not self._may_need_mending:
            return
        listed = await self._select(
            "SELECT run_id, holder FROM quarterdeck.runs"
            " WHERE id IN (SELECT run FROM quarterdeck.runs_to_mend)",
            {},
        )
        self._may_need_mending = bool(listed)
        for run_id, holder in listed:
            if holder is None:
                with contextlib.suppress(NotFound):  # another process has mended and pruned it
                    await self._store_mending(await self._mending_of(run_id))

    async def _mending_of(self, run_id: str) -> Mending:
        run = await self.run(run_id)
        try:
            events = await self.events(run_id)
            record = Record.load(run_id, events)
        except CorruptJournal:  # it is left as it is, and does not keep the store shut
            count = f"SELECT count(*) FROM ({self._EVENTS}) AS its_events"
            [(seq,)] = await self._select(count, {"run_id": run_id, "after": 0})
            return Mending(run, seq, [], [], Details())
        writes = await new_or_changed(self, writes_of(run, events))
        untouched = {id for id, item in record.open_items.items() if not item.pending.approved_by}
        items = [row for row in items_of(record) if row.item_id not in untouched]
        return Mending(mended(run, record), len(events), items, writes, details_of(record))
