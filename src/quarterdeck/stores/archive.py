"""Pruning and erasing runs, and walking through all that a store holds."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import timedelta

from quarterdeck.core.callers import encoded_filter, field_hashes, fields_of, loosely
from quarterdeck.core.errors import Conflict, NotFound, UsageError
from quarterdeck.core.results import Status
from quarterdeck.core.store import (
    Removal,
    RunInfo,
    RunQuery,
    Store,
    WriteQuery,
    WriteRow,
)
from quarterdeck.core.text import count, one_line
from quarterdeck.stores.controls import duration
from quarterdeck.values.codec import Json, encode, fingerprint, loads

FINAL = tuple(status for status in Status if status.final)
_STOPPED = tuple(status for status in Status if status.stopped)
_BATCH = 500
_MOST_NAMED = 3  # near matches, in an error


@dataclass(frozen=True, slots=True)
class Erased:
    """What `erase` removed. The runs `kept` are still stopping, or have a write that is open:
    in doubt, accepted, or reported by an item.

    `writes` counts the ledger's entries that were cleared. `near` counts the runs, pruned or not,
    that were left although their caller is nearly the one given.
    """

    removed: int
    kept: tuple[str, ...]
    writes: int = 0
    near: int = 0


async def prune(
    store: Store, older_than: timedelta | float, team: str | None, stopped: bool, dry_run: bool
) -> int:
    age = duration(older_than, "older_than")
    which = Removal(FINAL + _STOPPED if stopped else FINAL, age, team)
    return await (store.count_removable(which) if dry_run else _remove_all(store, which))


async def erase(
    store: Store,
    caller: object,
    partial: bool,
    leave_near: bool,
    cancel: Callable[[str], Awaitable[None]],
) -> Erased:
    if caller is None:
        raise UsageError("Give the caller whose runs to erase, as it was given to them.")
    encoded = encoded_filter(caller) if partial else encode(caller, "caller")
    alike = RunQuery(fields=field_hashes(encoded))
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
    written = every_write(store, WriteQuery(fields=alike.fields, caller=query.caller))
    keys = [row.key async for row in written]
    batches = (keys[at : at + _BATCH] for at in range(0, len(keys), _BATCH))
    cleared = sum([await store.erase_writes(batch) for batch in batches])
    near = await _near_matches(store, encoded, query)
    erased = Erased(removed, kept, cleared, near=sum(near.values()))
    if near and not leave_near:
        raise _unfinished(erased, list(near))
    return erased


async def _near_matches(store: Store, caller: Json, erased: RunQuery) -> dict[str, int]:
    """The callers that may be this one and that the query missed, each with its number of runs."""
    wanted = _loose_fields(caller)
    near = {}
    for text, runs in await store.callers():
        other = loads(text)
        if not _may_be_the_same(wanted, _loose_fields(other)):
            continue
        has_fields = set(erased.fields) <= set(field_hashes(other))
        was_matched = has_fields and erased.caller in (None, fingerprint(other))
        if not was_matched:
            near[text] = runs
    return near


def _loose_fields(caller: Json) -> dict[str | None, str]:
    """Without case or outer spaces. A caller that has no fields is one field with no name."""
    return {name: loosely(part) for name, part in fields_of(caller)}


def _may_be_the_same(one: dict[str | None, str], other: dict[str | None, str]) -> bool:
    if None in one or None in other:
        return not set(one.values()).isdisjoint(other.values())
    return one.items() <= other.items() or other.items() <= one.items()


def _unfinished(erased: Erased, callers: list[str]) -> Conflict:
    named = ", ".join(one_line(each, 200) for each in callers[:_MOST_NAMED])
    kept = f" Kept {count(len(erased.kept), 'run')} open or still stopping." if erased.kept else ""
    return Conflict(
        f"Erased {count(erased.removed, 'run')}, but left {count(erased.near, 'run')} whose caller "
        f"is nearly the same, such as {named}.{kept} Erase those callers too: partial=True, or "
        "--partial, takes all that have further fields. If they are other people, say so with "
        "leave_near=True, or --leave-near."
    )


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
