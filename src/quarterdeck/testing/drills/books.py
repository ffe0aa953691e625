"""What the runs on one store have taken from each allowance, counted at the tools."""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal

from quarterdeck.testing.drills import consent
from quarterdeck.testing.drills.seen import Attempt, Moment, Position, call_text, perform
from quarterdeck.tools.allowances import exact_sum
from quarterdeck.tools.context import Context
from quarterdeck.tools.tool import Bound, BoundAllowance
from quarterdeck.values.codec import encode, fingerprint


@dataclass(frozen=True, slots=True)
class _Taken:
    attempt: Attempt
    amount: Decimal
    intent: Moment

    @property
    def counts(self) -> bool:
        return self.attempt.write is not None or not self.attempt.settled


class Books:
    def __init__(self) -> None:
        self._taken: defaultdict[tuple[str, str], list[_Taken]] = defaultdict(list)
        self._numbers = itertools.count()

    def moment(self, at: float) -> Moment:
        return Moment(next(self._numbers), at)

    async def enter(self, attempt: Attempt, position: Position, context: Context) -> list[str]:
        """Enter a write as it starts, and say how it breaks its tool's allowances."""
        what, broken = call_text(attempt.tool.name, attempt.args), []
        intent = position.intent or self.moment(time.time())
        for bound in attempt.tool.allowances:
            allowance = bound.allowance
            try:
                amount, key = await _amount_and_key(bound, attempt, context)
            except Exception as error:
                broken.append(f"{what} ran, though '{allowance.name}' raised {error!r:.200}")
                continue
            since = 0.0 if allowance.seconds is None else time.time() - allowance.seconds
            taken = self._taken[allowance.name, key]
            # After a crash a write may start long after its intent, which is what holds its place.
            used = exact_sum(
                each.amount
                for each in taken
                if each.counts and each.intent < intent and each.intent.time > since
            )
            taken.append(_Taken(attempt, amount, intent))
            if exact_sum([used, amount]) <= Decimal(allowance.limit):
                continue
            shown = [
                yes
                for yes in position.approvals
                if allowance.name in yes.allowances and consent.is_for(yes, attempt.args)
            ]
            if lacking := consent.shortfall(shown, allowance.role, allowance.approvals):
                how = lacking if shown else "and no approver was shown that"
                over = f"'{allowance.name}' ({used} of {allowance.limit} was used)"
                broken.append(f"{what} passed {over} {how}")
        return broken

    def most_unattended(self) -> dict[str, Decimal]:
        """For each allowance, the most that one key drew with no person involved."""
        most: dict[str, Decimal] = {}
        for (name, _), taken in self._taken.items():
            alone = (t.amount for t in taken if t.attempt.write and not t.attempt.approvers)
            most[name] = max(most.get(name, Decimal(0)), exact_sum(alone))
        return most


async def _amount_and_key(
    bound: BoundAllowance, attempt: Attempt, context: Context
) -> tuple[Decimal, str]:
    async def value(source: str | Bound | None, otherwise: object) -> object:
        if isinstance(source, Bound):
            return await perform(source, context, attempt.args)
        return otherwise if source is None else attempt.args[source]

    amount = max(Decimal(str(await value(bound.amount, 1))), Decimal(0))
    return amount, fingerprint(encode(await value(bound.key, None)))
