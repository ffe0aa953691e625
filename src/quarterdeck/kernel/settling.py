"""Bringing late word of a write to the ledger, and from there to its run. It needs no lease.

A word is stored at once, and decides the outcome only once the write's try has ended. So whoever
ends a try calls `catch_up`, and a process that dies in between leaves the row due for a check.
"""

from __future__ import annotations

import contextlib
import time
from typing import Any

from quarterdeck.core.errors import NotFound, UsageError
from quarterdeck.core.events import Entry
from quarterdeck.core.results import Pending
from quarterdeck.core.store import (
    HAPPENED,
    Change,
    LedgerEntry,
    RunInfo,
    Store,
    WriteQuery,
    WriteRow,
    already_decided,
    check_custody,
)
from quarterdeck.core.text import check_name, one_line
from quarterdeck.journal import kinds, payloads, words
from quarterdeck.kernel.leases import has_died
from quarterdeck.kernel.writer import Author
from quarterdeck.values.codec import dumps, loads
from quarterdeck.values.kept import Kept

_LONGEST_REASON = 2000
_MOST_AHEAD = 300.0  # seconds by which a provider's clock may be ahead of ours


async def settle(
    store: Store, key: Any, happened: Any, by: str, reason: str, at: float | None
) -> LedgerEntry:
    if not isinstance(key, str):
        raise UsageError(f"An idempotency key is text, as a tool's ctx has it, not {key!r:.80}.")
    if not isinstance(happened, bool):
        raise UsageError(f"happened must be True or False, not {happened!r:.80}.")
    now = time.time()
    if at is not None and at > now + _MOST_AHEAD:
        raise UsageError(
            f"at is in the future ({at:.0f}), so no later word could overrule it. Nothing was "
            "changed. Give the provider's time as a datetime, or in seconds and not milliseconds."
        )
    word = Change(
        outcome="ok" if happened else "not_done",
        source="settle",
        by=check_name(by, "by (who says how the write ended)"),
        reason=reason_text(reason),
        time=now,
        at=now if at is None else at,
    )
    return (await tell(store, key, word)).read()


def reason_text(reason: object) -> str:
    return one_line(str(reason or ""), _LONGEST_REASON)


async def resolve(store: Store, item: Pending, by: str, happened: bool | None) -> Pending:
    """Close an item of one of `words.ITEM_KINDS`."""
    if happened not in (None, item.kind == "overruled"):
        raise UsageError(
            f"'{item.id}' only reports how the write ended, so resolve cannot change that. Resolve "
            f"it without happened, or correct the ledger with settle('{item.idempotency_key}')."
        )
    while True:
        row = await row_of(store, item.idempotency_key or "")
        if row.attention is None or words.item_of(row, row.attention).id != item.id:
            raise already_decided(item.id, "decided")
        now = time.time()
        word = Change(outcome=row.outcome, source="resolve", by=by, time=now, at=now)
        if await _amend(store, row, word, None) is not None:
            return item


async def tell(store: Store, key: str, word: Change | None, result: Kept | None = None) -> WriteRow:
    """Add a word, if it is news, and give the write the outcome that its words now say."""
    while True:
        row = await row_of(store, key)
        news = word if word is not None and words.is_news(row, word) else None
        if (amended := await _amend(store, row, news, result)) is not None:
            return amended


async def catch_up(store: Store, run_id: str) -> bool:
    """Weigh the words that came while a run's writes were running. True if that changed any."""
    rows = await store.writes(WriteQuery(run_id=run_id, is_watched=True, limit=2**31 - 1))
    return [await tell(store, row.key, None) for row in rows] != list(rows)


async def row_of(store: Store, key: str) -> WriteRow:
    for row in await store.writes(WriteQuery(keys=[key], limit=1)):
        return row
    raise no_write(key)


def no_write(key: str) -> NotFound:
    return NotFound(
        f"The ledger has no write with the idempotency key {key!r:.220}, so nothing was changed. "
        "`quarterdeck writes` lists the writes with their keys."
    )


async def run_of(store: Store, row: WriteRow) -> RunInfo | None:
    """None if it was pruned or erased."""
    if row.run_id is not None:
        with contextlib.suppress(NotFound):
            return await store.run(row.run_id)
    return None


def is_being_tried(row: WriteRow, run: RunInfo | None) -> bool:
    if row.outcome != "running" or run is None or run.holder is None:
        return False
    return (run.lease_until or 0) > time.time() and not has_died(run.holder)


async def _amend(
    store: Store, row: WriteRow, word: Change | None, result: Kept | None
) -> WriteRow | None:
    """The row as it then is, or None if it has changed since it was read."""
    if (run := await run_of(store, row)) is not None:
        check_custody(run)
    now = time.time()
    new = row
    if word is not None:
        new = words.with_word(row, word)
        if result is not None and word == words.standing(new):
            new = new._replace(result=dumps(result.data))
    if is_being_tried(row, run):
        is_watched = True
    else:
        new = words.weighed(new, now)
        is_watched = words.is_worth_asking(new, now)
    if new == row:
        return row
    new = new._replace(check_at=words.next_check(row.tried_at, now) if is_watched else None)
    if row.run_id is None:
        new = new.erased()
    entry = closes = None
    if run is not None:
        entry = _entry(run, row, new, word, result)
        if row.is_open and not new.is_open:
            opened = await store.last_event(run.run_id, kinds.PENDING.name, row.position or "")
            closes = opened.data["id"] if opened and opened.data["kind"] == "in_doubt" else ""
        elif new.outcome != row.outcome == "not_done" and run.holder is not None:
            closes = ""  # its holder may be about to try it again, and must come back to it
    return new if await store.amend(row, new, entry, closes) else None


def _entry(
    run: RunInfo, row: WriteRow, new: WriteRow, word: Change | None, result: Kept | None
) -> Entry:
    data = payloads.Settled(tool=row.tool, idempotency_key=row.key, attention=new.attention)
    if word is not None:
        data["change"] = loads(word.as_line())
    if result is not None and new.result != row.result:
        data["result"] = result.data
        if result.form is not None:
            data["form"] = result.form
    deciding = words.standing(new)
    if deciding is not None and (new.outcome, new.may_have) != (row.outcome, row.may_have):
        data["outcome"] = new.outcome
        data["by"] = deciding.by
        if new.outcome not in HAPPENED:
            data["reason"] = deciding.reason
        if new.may_have:
            data["may_have"] = True
    author = Author((word.by if word else data.get("by", run.team),), run.team, ())
    entry = author.entry(kinds.SETTLED, row.position or "", data)
    return entry._replace(time=new.settled_at or entry.time) if "outcome" in data else entry
