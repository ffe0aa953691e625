"""What a team's runs usually spend, so that one far above it can be stopped."""

from __future__ import annotations

import time
from collections.abc import Sequence
from decimal import Decimal
from statistics import median_high
from typing import NamedTuple

from quarterdeck.core.results import Status
from quarterdeck.core.store import RunQuery, Store
from quarterdeck.journal.record import Record

_RUNS, _ENOUGH, _KEPT_SECONDS = 100, 10, 5.0


class Usual(NamedTuple):
    """Zero where there is too little history."""

    tokens: int = 0
    cost: Decimal = Decimal(0)


_UNKNOWN = Usual()


class UsualSpend:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[tuple[str, float], tuple[float, Usual]] = {}

    async def of(self, record: Record, multiple: float) -> Usual:
        """The team's usual spend, or this conversation's: each message carries all before it."""
        until, usual = self._known.get((record.team, multiple), (0.0, _UNKNOWN))
        if time.monotonic() >= until:
            usual = await self._of_team(record.team, multiple)
        tokens = usual.tokens and max(usual.tokens, record.most_tokens)
        return Usual(tokens, usual.cost and max(usual.cost, record.most_cost))

    def forget(self) -> None:
        self._known.clear()

    async def _of_team(self, team: str, multiple: float) -> Usual:
        completed = await self._store.recent_spend(team, _RUNS)
        if len(completed) < _ENOUGH:
            return _UNKNOWN
        latest = await self._store.runs(RunQuery(team, limit=_RUNS))
        stopped = [(r.tokens, r.cost) for r in latest if r.status is Status.BUDGET_EXHAUSTED]
        samples = (completed, stopped)
        tokens = _median(multiple, *([Decimal(n) for n, _ in runs] for runs in samples))
        cost = _median(multiple, *([c for _, c in runs if c] for runs in samples))
        usual = Usual(int(tokens), cost)
        self._known[team, multiple] = (time.monotonic() + _KEPT_SECONDS, usual)
        return usual


def _median(multiple: float, completed: Sequence[Decimal], stopped: Sequence[Decimal]) -> Decimal:
    """Of the completed runs. But many runs far above it are the team's real work, not outliers."""
    if len(completed) < _ENOUGH:
        return Decimal(0)
    median = median_high(completed)
    large = [spent for spent in (*completed, *stopped) if spent > median * Decimal(multiple)]
    return median_high(large) if len(large) >= _ENOUGH else median
