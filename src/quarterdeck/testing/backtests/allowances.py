"""Allowances, used up in the order in which the writes were made."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from quarterdeck.gate.allowances import Draw, Overdraft, overdrafts, together
from quarterdeck.testing.backtests.calls import BacktestCall
from quarterdeck.tools.allowances import EXACT, Allowance, check_terms
from quarterdeck.tools.verdicts import ask


class Tally:
    """A log need not be in order of time, so nothing is settled until all of it has been read."""

    def __init__(self) -> None:
        self.untimed = 0
        self._drawn: dict[tuple[str, int], list[Draw]] = {}
        self._known: dict[str, Allowance] = {}

    def add(self, call: BacktestCall, drawn: Sequence[Draw]) -> None:
        for each in drawn:
            check_terms(each.allowance, self._known)
        placed = [each for each in drawn if call.time is not None or each.claim.per is None]
        self.untimed += len(placed) < len(drawn)
        if placed:
            self._drawn[call.conversation, call.number] = placed

    def settled(self, calls: Sequence[BacktestCall]) -> list[BacktestCall]:
        """The calls, of which those that would pass an allowance now need an approval."""
        settled = list(calls)
        buckets: defaultdict[str, _Bucket] = defaultdict(_Bucket)
        for place, call in sorted(enumerate(calls), key=lambda pair: pair[1].time or 0):
            drawn, now = self._drawn.get((call.conversation, call.number), []), call.time or 0
            used = [buckets[claim.bucket].used(claim.per, now) for _, claim in drawn]
            if over := overdrafts(drawn, used):
                settled[place] = _asking(call, over)
            for _, claim in drawn if call.recorded != "failed" else ():
                buckets[claim.bucket].take(claim.amount, now)
        return settled


class _Bucket:
    def __init__(self) -> None:
        self._taken: deque[tuple[float, Decimal]] = deque()
        self._total = Decimal(0)

    def used(self, per: float | None, now: float) -> Decimal:
        while per is not None and self._taken and self._taken[0][0] <= now - per:
            self._total = EXACT.subtract(self._total, self._taken.popleft()[1])
        return self._total

    def take(self, amount: Decimal, now: float) -> None:
        self._taken.append((now, amount))
        self._total = EXACT.add(self._total, amount)


def _asking(call: BacktestCall, over: Sequence[Overdraft]) -> BacktestCall:
    """An item asks for one role, so a call may need several. `role` is that of the first."""
    need = ask(call.reason, role=call.role, approvals=call.approvals) if call.approvals else ask("")
    needs = []
    while over:
        merged, shown = together(need, over)
        needs.append(merged)
        need, over = ask(""), [each for each in over if each.shown not in shown]
    reason, approvals = "; ".join(n.reason for n in needs), sum(n.approvals for n in needs)
    return replace(call, action="ask", reason=reason, role=needs[0].role, approvals=approvals)
