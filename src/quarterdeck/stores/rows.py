"""Runs and pending items as table rows."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import fields
from decimal import Decimal
from typing import Any, NamedTuple

from quarterdeck.core.codec import dumps, loads
from quarterdeck.core.errors import Conflict, CorruptJournal
from quarterdeck.core.results import Pending, Status, decode_item, encode_item
from quarterdeck.core.store import RunInfo

NAMES = [f.name for f in fields(RunInfo)]
COLUMNS = ", ".join(NAMES)


class ItemRow(NamedTuple):
    """A pending item as a store keeps it. `state` is open, decided or withdrawn."""

    item_id: str
    state: str
    expires_at: float | None
    data: str

    @classmethod
    def of(cls, item: Pending, state: str = "open") -> ItemRow:
        return cls(item.id, state, item.expires_at, dumps(encode_item(item)))


def cost_text(cost: Decimal | None) -> str | None:
    return None if cost is None else str(cost)


def run_values(run: RunInfo) -> dict[str, Any]:
    values = {name: getattr(run, name) for name in NAMES}
    return values | {"status": run.status.value, "cost": cost_text(run.cost)}


def read_run(row: Sequence[Any]) -> RunInfo:
    values = dict(zip(NAMES, row, strict=True))
    values["status"] = Status(values["status"])
    values["cost"] = values["cost"] and Decimal(values["cost"])
    values["cancel_requested"] = bool(values["cancel_requested"])
    return RunInfo(**values)


def read_item(item_id: str, text: str) -> Pending:
    try:
        return decode_item(loads(text))
    except (ValueError, TypeError, KeyError) as error:
        raise CorruptJournal(
            f"The pending item '{item_id}' is corrupt. Restore the store from a backup."
        ) from error


def tombstone(run_id: str) -> str:
    """All that stays of a removed run. It is a hash, since an id may name a customer."""
    return hashlib.sha256(run_id.encode()).hexdigest()[:32]


def removed(run_id: str) -> Conflict:
    return Conflict(
        f"The run id '{run_id}' belonged to a run that was pruned or erased. Running it afresh "
        "could repeat its writes. If that is what you want, choose a new id."
    )
