"""Time frozen does not count against a pending item's life."""

from __future__ import annotations

from dataclasses import replace

from quarterdeck.core.store import Store, extended
from quarterdeck.journal.record import Record


async def allow_for_freezes(record: Record, store: Store) -> None:
    """Move each item's expiry on by the time for which its tool has been frozen."""
    if not record.holds or record.status.final:
        return
    if freezes := await store.freezes():
        for hold in record.holds.values():
            hold.item = extended(replace(hold.item, expires_at=hold.first_expiry), freezes)
            if hold.item.id in record.items:
                record.items[hold.item.id] = hold.item
