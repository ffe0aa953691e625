"""What a store offers beyond running: removing runs, and taking them in from another store."""

from __future__ import annotations

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Protocol, cast, runtime_checkable

from quarterdeck.core.callers import field_hashes, wanted_fields
from quarterdeck.core.errors import NotFound, UsageError
from quarterdeck.core.events import Entry
from quarterdeck.core.results import Status
from quarterdeck.core.store import (
    Controls,
    Freeze,
    RunInfo,
    RunQuery,
    Store,
    WriteQuery,
    controls_of,
    has_controls,
)
from quarterdeck.stores.ledger import Reservation, WriteRow
from quarterdeck.stores.rows import ItemRow
from quarterdeck.values.codec import encode, fingerprint

FINAL = tuple(status for status in Status if status.final)
_STOPPED = tuple(status for status in Status if status.stopped)
_BATCH = 500


@dataclass(frozen=True, slots=True)
class Removal:
    """Runs that ended with one of `statuses` at least `age` seconds ago, on the store's clock.

    A run that has a holder, is due, or has an open item is never among them.
    """

    statuses: Sequence[Status] = FINAL
    age: float = 0.0
    team: str | None = None
    caller: str | None = None
    fields: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Erased:
    """What `erase` removed. The runs `kept` are still stopping, or have a write in doubt.

    `writes` counts the ledger's entries that were cleared. `near` counts the runs, pruned or not,
    that were left because their caller has these fields but is not equal to the one given.
    """

    removed: int
    kept: tuple[str, ...]
    writes: int = 0
    near: int = 0


@runtime_checkable
class Archive(Store, Protocol):
    async def count(self, which: Removal) -> int: ...

    async def remove(self, which: Removal, limit: int) -> int:
        """Replace up to `limit` runs with tombstones, durably, and say how many."""

    async def restore(
        self, run: RunInfo, entries: Sequence[Entry], items: Sequence[ItemRow]
    ) -> bool:
        """Add a whole run, durably. False if its id is taken; `Conflict` if that was removed."""

    async def tombstones(self, after: str, limit: int) -> Sequence[str]:
        """The tombstones above `after`, in order."""

    async def add_tombstones(self, tombstones: Sequence[str]) -> None: ...


class LedgerArchive(Archive, Controls, Protocol):
    """The archive of a store that has controls. Its `restore` enters the run's writes too."""

    async def write_rows(self, query: WriteQuery) -> Sequence[WriteRow]: ...

    async def reservations(self, after: Reservation | None, limit: int) -> Sequence[Reservation]:
        """In order of key and bucket."""

    async def add_writes(self, rows: Sequence[WriteRow]) -> None:
        """Add those that the store lacks, durably. The next two do the same."""

    async def add_reservations(self, reservations: Sequence[Reservation]) -> None: ...

    async def add_freezes(self, freezes: Sequence[Freeze]) -> None:
        """Also makes each run due that waits for a freeze which is not in force."""

    async def erase_writes(self, keys: Sequence[str]) -> int:
        """Clear the customer's data from those whose runs are gone, and say how many."""


def archive_of(store: Store) -> Archive:
    if not isinstance(store, Archive):
        raise UsageError(
            f"{type(store).__name__} cannot prune, erase, export or import. "
            "Give it the methods of quarterdeck.stores.archive.Archive."
        )
    return store


def ledger_archive_of(store: Store) -> LedgerArchive | None:
    return cast(LedgerArchive, store) if has_controls(store) else None


async def prune(
    store: Store, older_than: timedelta | float, team: str | None, stopped: bool, dry_run: bool
) -> int:
    age = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
    if type(age) not in (int, float) or not 0 <= age < math.inf:
        raise UsageError(f"older_than must be a timedelta or seconds, 0 or more, not {age!r:.80}.")
    which = Removal(FINAL + _STOPPED if stopped else FINAL, age, team)
    archive = archive_of(store)
    return await (archive.count(which) if dry_run else _remove_all(archive, which))


async def erase(
    store: Store, caller: object, partial: bool, cancel: Callable[[str], Awaitable[None]]
) -> Erased:
    if caller is None:
        raise UsageError("Give the caller whose runs to erase, as it was given to them.")
    archive, encoded = archive_of(store), encode(caller, "caller")
    if partial:
        controls_of(store, "erase by some of a caller's fields")
    alike = RunQuery(fields=wanted_fields(caller) if partial else field_hashes(encoded))
    query = alike if partial else RunQuery(caller=fingerprint(encoded))
    async for run in every_run(store, query):
        if not run.status.final:
            await cancel(run.run_id)
    for _ in range(20):  # a holder hears of a cancel in a quarter of a second
        if not await store.runs(replace(query, status=Status.RUNNING)):
            break
        await asyncio.sleep(0.1)
    removed = await _remove_all(archive, Removal(caller=query.caller, fields=query.fields))
    kept = tuple([run.run_id async for run in every_run(store, query)])
    if (ledger := ledger_archive_of(store)) is None:
        return Erased(removed, kept)
    keys, near = [], set[str | None]()
    async for row in every_write(ledger, WriteQuery(fields=alike.fields)):
        if query.caller in (None, row.caller_hash):
            keys.append(row.key)
        else:
            near.add(row.run_id)
    if not partial:
        near |= {run.run_id async for run in every_run(store, alike) if run.caller != query.caller}
    batches = (keys[at : at + _BATCH] for at in range(0, len(keys), _BATCH))
    return Erased(removed, kept, sum([await ledger.erase_writes(b) for b in batches]), len(near))


async def every_write(ledger: LedgerArchive, query: WriteQuery) -> AsyncIterator[WriteRow]:
    """From `query.after` on, whatever its limit."""
    while page := await ledger.write_rows(replace(query, limit=_BATCH)):
        for row in page:
            yield row
        query = replace(query, after=page[-1].key)
        await asyncio.sleep(0)


async def every_run(store: Store, query: RunQuery) -> AsyncIterator[RunInfo]:
    """Newest first. Nothing follows a run that was removed, so the walk then steps back."""
    places: list[str | None] = [None]
    while True:
        if page := await store.runs(replace(query, after=places[-1], limit=_BATCH)):
            for run in page:
                yield run
            places += [run.run_id for run in page]
            await asyncio.sleep(0)  # a SQLite store answers without yielding
        elif (place := places.pop()) is None or await _exists(store, place):
            return


async def _exists(store: Store, run_id: str) -> bool:
    try:
        await store.run(run_id)
    except NotFound:
        return False
    return True


async def _remove_all(archive: Archive, which: Removal) -> int:
    total = 0
    while removed := await archive.remove(which, _BATCH):
        total += removed
        await asyncio.sleep(0.005)  # lets other processes at a SQLite file
    return total
