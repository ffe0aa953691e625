"""When an item has waited too long, and when it is about to expire."""

from __future__ import annotations

import time
from typing import Literal, NamedTuple

from quarterdeck.core.results import Pending

_WARN_AT = 0.75  # of the time that an item has, which leaves a share that suits minutes and weeks


class Reminder(NamedTuple):
    type: Literal["item.overdue", "item.expiring"]
    item: Pending
    due_at: float


def is_overdue(item: Pending, remind_after: float | None) -> bool:
    return remind_after is not None and item.created_at + remind_after <= time.time()


def reminders(items: list[Pending], remind_after: float | None) -> dict[str, Reminder]:
    """Those that are due, each under an id that stays the same for as long as its item waits."""
    due = []
    for item in items:
        if remind_after is not None and is_overdue(item, remind_after):
            due.append(Reminder("item.overdue", item, item.created_at + remind_after))
        if item.expires_at is not None:
            warn_at = item.created_at + _WARN_AT * (item.expires_at - item.created_at)
            if warn_at <= time.time():
                due.append(Reminder("item.expiring", item, warn_at))
    return {f"{each.item.id}-{each.type.removeprefix('item.')}": each for each in due}
