"""What the console reads of many runs at once."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, Protocol

from quarterdeck.core.store import Freeze
from quarterdeck.stores.freezes import has_expired
from quarterdeck.stores.rows import read_item


class OpenItem(NamedTuple):
    """An open item, with its run's caller and preview. `data` and `caller` are JSON text.

    `expires_at` is the stored one, before any time frozen is added.
    """

    item_id: str
    data: str
    caller: str
    preview: str
    expires_at: float | None

    def is_live(self, freezes: Sequence[Freeze]) -> bool:
        if self.expires_at is None or self.expires_at > time.time():
            return True
        return bool(freezes) and not has_expired(read_item(self.item_id, self.data), freezes)


class Activity(NamedTuple):
    """The runs that started, and the writes that were made, in one step of time.

    `cost` is that of the priced runs, and `unpriced` counts the others that used tokens.
    `approved` counts the writes that had an approver.
    """

    start: float
    runs: int = 0
    tokens: int = 0
    cost: Decimal = Decimal(0)
    unpriced: int = 0
    writes: int = 0
    approved: int = 0


class Overviews(Protocol):
    async def open_items(self, team: str) -> Sequence[OpenItem]:
        """The team's open, unexpired items, oldest first."""

    async def activity(self, team: str, since: float, step: float) -> Sequence[Activity]:
        """Each step of `step` seconds from `since` that has anything, in order."""


def activity_of(
    since: float, step: float, runs: Iterable[Sequence[Any]], writes: Iterable[Sequence[Any]]
) -> list[Activity]:
    """Add up partial sums. Each starts with its step's number; costs are text, with spaces."""
    steps: dict[int, Activity] = {}
    for n, count, tokens, costs, unpriced in runs:
        had = steps.get(n) or Activity(since + n * step)
        cost = sum(map(Decimal, (costs or "").split()), had.cost)
        steps[n] = Activity(
            had.start, had.runs + count, had.tokens + int(tokens), cost, had.unpriced + unpriced
        )
    for n, count, approved in writes:
        had = steps.get(n) or Activity(since + n * step)
        steps[n] = had._replace(writes=had.writes + count, approved=had.approved + approved)
    return sorted(steps.values())
