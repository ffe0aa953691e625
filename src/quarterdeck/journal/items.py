"""A run's items as a store keeps them, as they follow from its record."""

from __future__ import annotations

from dataclasses import replace

from quarterdeck.core.store import ItemRow
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import Item


def items_of(record: Record) -> list[ItemRow]:
    """Every item that the run has opened, oldest first."""
    return [_row_of(item) for item in record.items.values()]


def _row_of(item: Item) -> ItemRow:
    pending = replace(item.pending, expires_at=item.first_expiry)
    if item.decision is None:
        return ItemRow.of(pending, "withdrawn" if item.withdrawn else "open")
    if item.decision["action"] == "approve" and pending.approvals > 1:
        pending = replace(pending, approved_by=(*pending.approved_by, item.decision["by"]))
    return ItemRow.of(pending, "decided")
