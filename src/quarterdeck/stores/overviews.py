"""What the console reads of many runs at once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from quarterdeck.core.store import Activity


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
