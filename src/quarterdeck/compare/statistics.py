"""Intervals and tests that take the case as the unit. docs/reference/statistics.md has the method.

Most functions take one value a case: the mean over that case's repeats.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from quarterdeck.core.errors import needs_extra

with needs_extra("compare", "Analysing trials"):
    import numpy as np
    from scipy.special import ndtri, stdtr, stdtrit

ALPHA = 0.05
POWER = 0.8
_MOST_CASES = 100_000

# A small sample often lacks the rare case that goes the other way, and then shows too little
# spread. So each estimate adds this many imagined cases at either end of its range.
_RATE_PADDING = 1.5
_DIFFERENCE_PADDING = 1.0


@dataclass(frozen=True, slots=True)
class Interval:
    """The observed mean, and a 95% interval for the true one."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Difference:
    """The observed mean difference, its 95% interval, and the two-sided p-value against zero."""

    diff: float
    low: float
    high: float
    p: float


@dataclass(frozen=True, slots=True)
class Spread:
    """A measure over the `trials` that have it."""

    mean: float
    median: float
    p95: float
    p99: float
    max: float
    total: float
    trials: int


def rate(case_rates: Sequence[float]) -> Interval:
    """A success rate. With one trial a case, this is an Agresti-Coull interval."""
    mean, variance = _moments(case_rates)
    centre, error, df = _padded(len(case_rates), mean - 0.5, variance, _RATE_PADDING, 0.5)
    half = _critical(df, ALPHA) * error
    low = 0.5 + centre - half
    high = 0.5 + centre + half
    return Interval(mean, max(0.0, min(low, mean)), min(1.0, max(high, mean)))


def difference(by_case: Sequence[float], swing: float = 1.0) -> Difference:
    """A paired difference, in which one case going from failure to success is worth `swing`.

    With one trial a case, this is a Bonett-Price interval. With `swing` 0 it is Student's, and
    needs two cases.
    """
    mean, variance = _moments(by_case)
    centre, error, df = _padded(len(by_case), mean, variance, _DIFFERENCE_PADDING, swing)
    half = _critical(df, ALPHA) * error
    p = 2 * float(stdtr(df, -abs(centre) / error)) if error else float(centre == 0)
    return Difference(mean, min(centre - half, mean), max(centre + half, mean), p)


def rate_difference(by_case: Sequence[float]) -> Difference:
    found = difference(by_case)
    return Difference(found.diff, max(-1.0, found.low), min(1.0, found.high), found.p)


def chance_of_fall(cases: Iterable[tuple[Sequence[bool], Sequence[bool]]]) -> float:
    """If nothing had changed, the chance that as few of each case's passes would be its new ones.

    Each case is its new trials and its old ones. This is the exact test of a stratified table,
    one-sided. It speaks of these cases alone, so here, unlike elsewhere, repeats are evidence.
    """
    chances = np.ones(1)
    seen = 0
    for new, old in cases:
        trials = len(new) + len(old)
        passes = sum(new) + sum(old)
        if 0 < passes < trials:
            ways = math.comb(trials, len(new))
            seen = seen + sum(new)
            splits = [
                math.comb(passes, k) * math.comb(trials - passes, len(new) - k) / ways
                for k in range(len(new) + 1)
            ]
            chances = np.convolve(chances, splits)
    return min(1.0, float(chances[: seen + 1].sum()))


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values adjusted so that the chance of any false claim among them is at most their level."""
    adjusted = [1.0] * len(p_values)
    floor = 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = adjusted[place] = max(floor, min(1.0, (len(p_values) - rank) * p_values[place]))
    return adjusted


def cases_to_settle(by_case: Sequence[float], comparisons: int, swing: float = 1.0) -> int | None:
    """How many more cases give an 80% chance of settling a difference of the size and spread seen.

    None if no difference was seen, or one too small to chase.
    """
    mean, variance = _moments(by_case)

    def enough(cases: int) -> bool:
        centre, error, df = _padded(cases, mean, variance, _DIFFERENCE_PADDING, swing)
        return abs(centre) > (_critical(df, ALPHA / comparisons) + float(ndtri(POWER))) * error

    totals = range(len(by_case) + 1, len(by_case) + _MOST_CASES)
    place = bisect_left(totals, True, key=enough)
    return place + 1 if place < len(totals) else None


def pass_power(passes_and_repeats: Sequence[tuple[int, int]], k: int) -> float:
    """pass^k: the chance that k repeats of a case all pass, estimated without bias."""
    chances = [math.comb(passes, k) / math.comb(n, k) for passes, n in passes_and_repeats]
    return math.fsum(chances) / len(chances)


def spread(values: Sequence[float]) -> Spread | None:
    if not values:
        return None
    median, p95, p99 = map(float, np.percentile(values, [50, 95, 99]))
    total = math.fsum(values)
    return Spread(total / len(values), median, p95, p99, max(values), total, len(values))


def _moments(values: Sequence[float]) -> tuple[float, float]:
    mean = math.fsum(values) / len(values)
    variance = math.fsum((value - mean) ** 2 for value in values) / len(values)
    # Thirds that cancel leave a trace of rounding, which must not read as a lead.
    return (0.0 if abs(mean) < 1e-14 else mean), variance


def _padded(
    cases: int, mean: float, variance: float, padding: float, reach: float
) -> tuple[float, float, float]:
    """Centre, standard error and degrees of freedom, with `padding` cases added at ±`reach`."""
    if not reach:
        return mean, math.sqrt(variance / (cases - 1)), cases - 1
    size = cases + 2 * padding
    centre = cases * mean / size
    squares = cases * (variance + mean**2) + 2 * padding * reach**2
    return centre, math.sqrt((squares / size - centre**2) / size), size - 1


def _critical(df: float, alpha: float) -> float:
    return float(stdtrit(df, 1 - alpha / 2))
