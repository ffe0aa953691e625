"""Pruning and erasing runs, and walking through all that a store holds."""

from __future__ import annotations

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import timedelta

from quarterdeck.core.callers import field_hashes, wanted_fields
from quarterdeck.core.errors import NotFound, UsageError
from quarterdeck.core.results import Status
from quarterdeck.core.store import (
    Removal,
    RunInfo,
    RunQuery,
    Store,
    WriteQuery,
    WriteRow,
)
from quarterdeck.values.codec import encode, fingerprint

FINAL = tuple(status for status in Status if status.final)
_STOPPED = tuple(status for status in Status if status.stopped)
_BATCH = 500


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


async def prune(
    store: Store, older_than: timedelta | float, team: str | None, stopped: bool, dry_run: bool
) -> int:
    age = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
    if type(age) not in (int, float) or not 0 <= age < math.inf:
        raise UsageError(f"older_than must be a timedelta or seconds, 0 or more, not {age!r:.80}.")
    which = Removal(FINAL + _STOPPED if stopped else FINAL, age, team)
    return await (store.count_removable(which) if dry_run else _remove_all(store, which))


async def erase(
    store: Store, caller: object, partial: bool, cancel: Callable[[str], Awaitable[None]]
) -> Erased:
    if caller is None:
        raise UsageError("Give the caller whose runs to erase, as it was given to them.")
    encoded = encode(caller, "caller")
    alike = RunQuery(fields=wanted_fields(caller) if partial else field_hashes(encoded))
    query = alike if partial else RunQuery(caller=fingerprint(encoded))
    async for run in every_run(store, query):
        if run.custody == "here" and not run.status.final:
            await cancel(run.run_id)
    for _ in range(20):  # a holder hears of a cancel in a quarter of a second
        if not await store.runs(replace(query, status=Status.RUNNING)):
            break
        await asyncio.sleep(0.1)
    which = Removal(caller=query.caller, fields=query.fields, with_copies=True)
    removed = await _remove_all(store, which)
    kept = tuple([run.run_id async for run in every_run(store, query)])
    keys = []
    near = set[str | None]()
    async for row in every_write(store, WriteQuery(fields=alike.fields)):
        if query.caller in (None, row.caller_hash):
            keys.append(row.key)
        else:
            near.add(row.run_id)
    if not partial:
        near |= {run.run_id async for run in every_run(store, alike) if run.caller != query.caller}
    batches = (keys[at : at + _BATCH] for at in range(0, len(keys), _BATCH))
    return Erased(removed, kept, sum([await store.erase_writes(b) for b in batches]), len(near))


async def every_write(store: Store, query: WriteQuery) -> AsyncIterator[WriteRow]:
    """From `query.after` on, whatever its limit."""
    while page := await store.writes(replace(query, limit=_BATCH)):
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
        elif (place := places.pop()) is None or await has_run(store, place):
            return


async def has_run(store: Store, run_id: str) -> bool:
    try:
        await store.run(run_id)
    except NotFound:
        return False
    return True


async def _remove_all(store: Store, which: Removal) -> int:
    total = 0
    while removed := await store.remove(which, _BATCH):
        total += removed
        await asyncio.sleep(0.005)  # lets other processes at a SQLite file
    return total
