"""The memory store's ledger and reservations."""

from __future__ import annotations

import time
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from operator import itemgetter

from quarterdeck.core.store import WriteQuery
from quarterdeck.stores.ledger import Reservation, Settlement, WriteRow, wanted_tags
from quarterdeck.tools.allowances import EXACT, Claim, exact_sum

_TIME = itemgetter(0)


@dataclass(slots=True)
class _Bucket:
    """The times and amounts that count, in order. `total` is of those later than `since`."""

    counted: list[tuple[float, Decimal]] = field(default_factory=list)
    total: Decimal = Decimal(0)
    since: float = 0.0

    def used_since(self, start: float) -> Decimal:
        old, new = (bisect_right(self.counted, at, key=_TIME) for at in (self.since, start))
        between = exact_sum(amount for _, amount in self.counted[min(old, new) : max(old, new)])
        self.total = (EXACT.subtract if old < new else EXACT.add)(self.total, between)
        self.since = start
        return self.total

    def count(self, reservation: Reservation, counts: bool) -> None:
        pair = (reservation.time, reservation.amount)
        if counts:
            insort(self.counted, pair)
        else:
            del self.counted[bisect_left(self.counted, pair)]
        if reservation.time > self.since:
            self.total = (EXACT.add if counts else EXACT.subtract)(self.total, reservation.amount)


class Ledger:
    def __init__(self) -> None:
        self.rows: dict[str, WriteRow] = {}
        self.by_run: dict[str | None, dict[str | None, str]] = {}  # each position's latest write
        self._order: list[tuple[float, str]] = []
        self._reserved: dict[str, dict[str, Reservation]] = {}
        self._buckets: defaultdict[str, _Bucket] = defaultdict(_Bucket)

    def used(self, claims: Sequence[Claim]) -> list[Decimal]:
        now = time.time()
        return [self._buckets[c.bucket].used_since(c.window_start(now)) for c in claims]

    def enter(self, row: WriteRow, claims: Sequence[Claim]) -> None:
        """A write that is tried again keeps its row, and its reservations are made afresh."""
        if not self.add(row):
            self.rows[row.key] = row._replace(time=self.rows[row.key].time)
            self._count(row.key, False)
            self._reserved.pop(row.key, None)
        for claim in claims:
            self.reserve(Reservation(row.key, claim.bucket, time.time(), claim.amount, True))

    def add(self, row: WriteRow) -> bool:
        if row.key in self.rows:
            return False
        self.rows[row.key] = row
        self.by_run.setdefault(row.run_id, {})[row.position] = row.key
        insort(self._order, (row.time, row.key))
        return True

    def reserve(self, reservation: Reservation) -> None:
        reserved = self._reserved.setdefault(reservation.key, {})
        if reservation.bucket not in reserved:
            reserved[reservation.bucket] = reservation
            if reservation.counted:
                self._buckets[reservation.bucket].count(reservation, True)

    def settle(self, run_id: str, settlements: Iterable[Settlement]) -> None:
        latest = self.by_run.get(run_id, {})
        for settlement in settlements:
            position = settlement.position
            for key in latest.values() if position is None else [latest.get(position)]:
                if key is not None:
                    row = self.rows[key] = self.rows[key].settled(settlement)
                    self._count(key, row.outcome != "not_done")

    def erase(self, row: WriteRow) -> None:
        self.rows[row.key] = row.erased()
        self.by_run.pop(row.run_id, None)

    def matching(self, query: WriteQuery) -> Iterator[WriteRow]:
        start = bisect_left(self._order, query.since or 0.0, key=_TIME)
        end = len(self._order)
        if query.until is not None:
            end = bisect_left(self._order, query.until, key=_TIME)
        if query.after is not None:
            if query.after not in self.rows:
                return
            at = bisect_left(self._order, (self.rows[query.after].time, query.after))
            start, end = (start, min(end, at)) if query.newest_first else (max(start, at + 1), end)
        tags = set(wanted_tags(query))
        for at in range(start, end)[:: -1 if query.newest_first else 1]:
            row = self.rows[self._order[at][1]]
            if (
                query.tool in (None, row.tool)
                and query.outcome in (None, row.outcome)
                and (not query.teams or row.team in query.teams)
                and query.run_id in (None, row.run_id)
                and (not tags or tags.issubset(row.tags()))
            ):
                yield row

    def reservations(self) -> Iterator[Reservation]:
        return (each for reserved in self._reserved.values() for each in reserved.values())

    def _count(self, key: str, counts: bool) -> None:
        reserved = self._reserved.get(key, {})
        for bucket, reservation in reserved.items():
            if reservation.counted != counts:
                reserved[bucket] = reservation._replace(counted=counts)
                self._buckets[bucket].count(reservation, counts)
