"""What a store's freezes mean for its writes, runs and pending items."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import replace

from quarterdeck.core.controls import Freeze
from quarterdeck.core.results import Pending

SEVERAL_TOOLS = "*"


def in_force(freezes: Iterable[Freeze], tool: str) -> Freeze | None:
    return next((each for each in freezes if each.until is None and each.covers(tool)), None)


def extended(item: Pending, freezes: Iterable[Freeze]) -> Pending:
    """The item, with its expiry moved on by the time frozen. `freezes` are oldest first."""
    if item.expires_at is None or item.tool is None:
        return item
    counted_to, expires_at = item.created_at, item.expires_at
    for freeze in freezes:
        start, end = max(freeze.since, counted_to), freeze.until or time.time()
        if freeze.covers(item.tool) and start < min(end, expires_at):
            counted_to, expires_at = end, expires_at + end - start
    return item if expires_at == item.expires_at else replace(item, expires_at=expires_at)


def has_expired(item: Pending, freezes: Iterable[Freeze]) -> bool:
    now = time.time()
    expires_at = extended(item, freezes).expires_at
    return expires_at is not None and expires_at <= now
