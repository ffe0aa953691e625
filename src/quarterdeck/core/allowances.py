"""Limits on writes that hold across runs and processes."""

from __future__ import annotations

import decimal
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce
from typing import NamedTuple

_DIGITS = 30  # on each side of the point
EXACT = decimal.Context(prec=4 * _DIGITS)
"""Adds amounts without rounding, whatever context the application has set."""


@dataclass(frozen=True, slots=True)
class Exceeded:
    """An allowance that a write would pass. `per` is its window in seconds, or None for ever."""

    name: str
    limit: Decimal
    used: Decimal
    adds: Decimal
    per: float | None = None

    def __str__(self) -> str:
        return (
            f"over the allowance '{self.name}': its limit is {self.limit:f}, "
            f"{self.used:f} is used, and this adds {self.adds:f}"
        )


class Claim(NamedTuple):
    """What one write takes from one allowance. `bucket` is a hash of its name and key.

    A claim that is `approved` may pass the limit.
    """

    bucket: str
    amount: Decimal
    limit: Decimal
    per: float | None = None
    approved: bool = False

    def passes_limit(self, used: Decimal) -> bool:
        return EXACT.add(used, self.amount) > self.limit

    def window_start(self, now: float) -> float:
        return 0.0 if self.per is None else now - self.per


def exact_sum(amounts: Iterable[Decimal]) -> Decimal:
    return reduce(EXACT.add, amounts, Decimal(0))


def checked_amount(value: object) -> Decimal:
    """The exact value of a number, or of text that is one. Raises ValueError."""
    try:
        amount = Decimal(str(value) if isinstance(value, int | float | str | Decimal) else "")
    except (ArithmeticError, ValueError):
        amount = Decimal("NaN")
    if not amount.is_finite():
        raise ValueError(f"{value!r:.80} is not a number")
    if amount.adjusted() >= _DIGITS or -int(amount.as_tuple().exponent) > _DIGITS:
        raise ValueError(f"{value!r:.80} has over {_DIGITS} digits on one side of its point")
    return amount
