"""What a store keeps beside a journal, worked out from the journal for imports and upgrades."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from quarterdeck.core.errors import StoreError
from quarterdeck.core.events import Entry, event_of
from quarterdeck.core.store import RunInfo, WriteRow
from quarterdeck.journal.ledger import writes_of
from quarterdeck.journal.record import Record
from quarterdeck.journal.views import total_spend
from quarterdeck.values.codec import dumps, loads


def with_caller(run: RunInfo, first: Entry) -> RunInfo:
    """The row, with the caller that its first message names."""
    caller = loads(first.data).get("caller") if run.caller else None
    return run if caller is None else replace(run, caller_json=dumps(caller))


def upgraded(run: RunInfo, entries: Sequence[Entry]) -> tuple[RunInfo, list[WriteRow]]:
    """A row from before the ledger, completed, and its writes.

    A corrupt journal gives what it can, so that one bad run does not keep the store shut.
    """
    readable = [entry for entry in entries if _is_readable(entry)]
    run = replace(run, total_tokens=run.tokens, total_cost=run.cost)
    try:
        run = with_caller(run, readable[0])
        run = _with_totals(run, entries)
    except (StoreError, IndexError):
        pass
    try:
        return run, writes_of(run, readable)
    except (StoreError, KeyError, TypeError):
        return run, []


def _with_totals(run: RunInfo, entries: Sequence[Entry]) -> RunInfo:
    starts = [at for at, entry in enumerate(entries) if entry.kind == "message"]
    if len(starts) < 2 and run.cost is not None:
        return run
    events = [event_of(run.run_id, seq, entry) for seq, entry in enumerate(entries, 1)]
    whole = total_spend(Record.load(run.run_id, events)).total
    return replace(run, total_tokens=whole.input + whole.output, total_cost=whole.known_cost)


def _is_readable(entry: Entry) -> bool:
    try:
        return type(loads(entry.data)) is dict
    except ValueError:
        return False
