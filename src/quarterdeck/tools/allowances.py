"""Limits on writes that hold across runs and processes."""

from __future__ import annotations

import decimal
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import timedelta
from decimal import Decimal
from functools import reduce
from typing import Annotated, Any, NamedTuple

from quarterdeck.core.errors import BadTeam
from quarterdeck.core.options import Count, Duration, checks_options, in_seconds
from quarterdeck.core.text import check_name, figure

_DIGITS = 30  # on each side of the point
EXACT = decimal.Context(prec=4 * _DIGITS)
"""Adds amounts without rounding, whatever context the application has set."""

_Source = Annotated[str | Callable[..., Any], "an argument's name or a function"]


@checks_options(BadTeam)
@dataclass(frozen=True, slots=True)
class Allowance:
    """A limit on writes, across all runs of a store. A write that would pass it needs approval.

    If the policy asks too, one item shows both, unless they name different roles. An approval
    covers the allowances that it showed, for that key and at most that amount, even if other
    approved writes have raised their use since.

    Amounts are exact decimals, with up to 30 digits on each side of the point, and a negative one
    counts as 0. One that is missing or no number, or a function that raises, denies the call. If a
    person has already said yes, the run fails instead, and keeps that yes for a resume.

    Two allowances with one name and different terms are an error, within a team or a runtime. A
    deploy may change the terms: what was used still counts, under the new limit and window. A new
    name or key starts from nothing, and writes from before a tool had the allowance do not count.

    For each write the store keeps the amount, the time, and a hash of the name and key. Neither
    pruning nor erasure removes them, and the hash confirms a guessed key.

    Args:
        name: Tools share an allowance by its name, and the store knows it by that alone.
        limit: The most that writes may add up to, or that for each currency, by its code. Each
            currency is then an allowance of its own, named "NAME in CODE", and any other is denied.
        per: A sliding window. Without it, a write counts for ever.
        amount: An argument's name, or a function of the context and the arguments. Without it,
            calls are counted.
        key: The same, for whose allowance a call draws on. Without it, all share one.
        currency: The same, for which of the limits a call comes under. Case does not count.
        role: What an approver of a write past the limit must have.
        approvals: How many different people must approve such a write.
    """

    name: str
    limit: Decimal | float | str | Mapping[str, Decimal | float | str] = field(hash=False)
    _: KW_ONLY
    per: Duration | None = None
    amount: _Source | None = None
    key: _Source | None = None
    currency: _Source | None = None
    role: str | None = None
    approvals: Count = 1

    def __post_init__(self) -> None:
        check_name(self.name, "An allowance's name", BadTeam)
        if self.role is not None:
            check_name(self.role, "A role", BadTeam)
        try:
            limit = _checked_limits(self.limit, has_currency=self.currency is not None)
        except ValueError as error:
            raise BadTeam(f"Bad allowance '{self.name}': {error}.") from None
        object.__setattr__(self, "limit", limit)

    @property
    def seconds(self) -> float | None:
        """The window's length."""
        return None if self.per is None else in_seconds(self.per)

    def _parts(self) -> list[Allowance]:
        """An allowance with one limit for each currency, or else this one."""
        if not isinstance(self.limit, Mapping):
            return [self]
        return [self._part(code) for code in self.limit]

    def _part(self, currency: object) -> Allowance:
        """The one of `_parts` that a call in this currency draws on. Raises ValueError."""
        if not isinstance(self.limit, Mapping):
            return self
        code = _code(currency)
        if code not in self.limit:
            known = ", ".join(self.limit)
            raise ValueError(f"it has no limit for the currency {currency!r:.80}, only for {known}")
        return replace(self, name=f"{self.name} in {code}", limit=self.limit[code], currency=None)

    @property
    def _most(self) -> Decimal:
        """The limit of one of `_parts`."""
        assert isinstance(self.limit, Decimal)
        return self.limit


def _checked_limits(given: object, has_currency: bool) -> Decimal | dict[str, Decimal]:
    if not isinstance(given, Mapping):
        if has_currency:
            raise ValueError("with currency=, give a limit for each, as in {'USD': 100}")
        return _checked_limit(given, "its limit")
    if not has_currency:
        raise ValueError("with a limit for each currency, name the argument that has it: currency=")
    limits = {
        _code(code): _checked_limit(most, f"its {code} limit") for code, most in given.items()
    }
    if not limits or len(limits) < len(given) or "" in limits:
        raise ValueError("its limits must name each currency once, as in {'USD': 100}")
    return limits


def _checked_limit(given: object, what: str) -> Decimal:
    limit = checked_amount(given, what)
    if limit < 0:
        raise ValueError(f"{what} must be 0 or more")
    return limit


def _code(currency: object) -> str:
    """A currency's code, from text or an enum of it. It is empty for anything else."""
    text = getattr(currency, "value", currency)
    return text.strip().upper() if isinstance(text, str) else ""


def check_terms(allowance: Allowance, known: dict[str, Allowance]) -> None:
    """Add it to those known by name, unless one of that name has other terms."""
    first, second = (
        _terms(each) for each in (known.setdefault(allowance.name, allowance), allowance)
    )
    if changes := [f"{n}: {first[n]} and {second[n]}" for n in first if first[n] != second[n]]:
        raise BadTeam(
            f"Two allowances are named '{allowance.name}' and have different terms "
            f"({'; '.join(changes)}). Give them the same terms, or different names."
        )


def _terms(allowance: Allowance) -> dict[str, object]:
    """Each tool may find the amount and the key in its own way."""
    return {
        "limit": allowance.limit,
        "per": allowance.seconds and timedelta(seconds=allowance.seconds),
        "amount": "none" if allowance.amount is None else "given",
        "key": "none" if allowance.key is None else "given",
        "role": allowance.role,
        "approvals": allowance.approvals,
    }


@dataclass(frozen=True, slots=True)
class Exceeded:
    """An allowance that a write would pass, as its approver is shown it.

    `per` is its window in seconds, or None for ever. `bucket` is a hash of its name and key.
    """

    name: str
    limit: Decimal
    used: Decimal
    adds: Decimal
    per: float | None = None
    bucket: str = field(default="", repr=False)

    def __str__(self) -> str:
        limit, used, adds = map(figure, (self.limit, self.used, self.adds))
        return (
            f"over the allowance '{self.name}': its limit is {limit}, "
            f"{used} is used, and this adds {adds}"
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


def checked_amount(value: object, what: str) -> Decimal:
    """The exact value of a number, or of text that is one. Raises ValueError."""
    if value is None:
        raise ValueError(f"{what} is missing")
    try:
        amount = Decimal(str(value) if isinstance(value, int | float | str | Decimal) else "")
    except (ArithmeticError, ValueError):
        amount = Decimal("NaN")
    if not amount.is_finite():
        raise ValueError(f"{what}, {value!r:.80}, is not a number")
    if amount.adjusted() >= _DIGITS or -int(amount.as_tuple().exponent) > _DIGITS:
        raise ValueError(f"{what} has over {_DIGITS} digits on one side of its point")
    return amount
