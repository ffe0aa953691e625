"""Candidates compared two at a time, case by case."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from quarterdeck.compare.manifest import Weights
from quarterdeck.compare.measures import case_means, paired
from quarterdeck.compare.records import Trial
from quarterdeck.compare.statistics import (
    ALPHA,
    Difference,
    cases_to_settle,
    difference,
    holm,
    rate_difference,
)
from quarterdeck.core.errors import UsageError


@dataclass(frozen=True, slots=True)
class Pair:
    """a − b, with its own 95% interval. `better` is set only if `p_adjusted` is under 5%.

    `more_cases` would likely settle an open difference. The differences in cost, latency and
    rubric score describe; they are not corrected, and decide nothing.
    """

    a: str
    b: str
    diff: float
    low: float
    high: float
    p: float
    p_adjusted: float
    better: str | None
    more_cases: int | None
    cost: Difference | None
    latency_ms: Difference | None
    rubric_score: Difference | None


def compare_pairs(
    trials: Mapping[str, Sequence[Trial]], weights: Weights | None = None
) -> tuple[Pair, ...]:
    """Every pair of candidates, on success, or on the weighted score if given `weights`."""
    scores = {name: _case_scores(own, weights) for name, own in trials.items()}
    swing = weights.success if weights else 1.0
    names = list(combinations(trials, 2))
    gaps = [paired(scores[a], scores[b]) for a, b in names]
    found = [difference(gap, swing) if weights else rate_difference(gap) for gap in gaps]
    others = {
        column: {name: case_means(own, column) for name, own in trials.items()}
        for column in ("cost", "latency_ms", "rubric_score")
    }
    pairs = []
    verdicts = better_of(names, found)
    for (a, b), gap, d, (better, p) in zip(names, gaps, found, verdicts, strict=True):
        more = None if better else cases_to_settle(gap, len(names), swing)
        described = {name: _described(means[a], means[b]) for name, means in others.items()}
        pairs.append(Pair(a, b, d.diff, d.low, d.high, d.p, p, better, more, **described))
    return tuple(pairs)


def better_of(
    names: Sequence[tuple[str, str]], differences: Sequence[Difference]
) -> list[tuple[str | None, float]]:
    """For each pair, the candidate shown to be better if any, and the corrected p-value."""
    adjusted = holm([d.p for d in differences])
    return [
        (None if p >= ALPHA else a if d.diff > 0 else b, p)
        for (a, b), d, p in zip(names, differences, adjusted, strict=True)
    ]


def _case_scores(trials: Sequence[Trial], weights: Weights | None) -> dict[str, float]:
    """Each case's success rate, or its weighted score."""
    success = case_means(trials)
    if weights is None:
        return success
    scores = {case: weights.success * value for case, value in success.items()}
    for column, weight in (("cost", weights.cost), ("latency_ms", weights.latency / 1000)):
        if not weight:
            continue
        if lacking := next((t for t in trials if getattr(t, column) is None), None):
            raise UsageError(
                f"The weights need {column}, which {lacking.topology!r} lacks on case "
                f"{lacking.case_id!r}. Add it to every row, or drop that weight."
            )
        for case, value in case_means(trials, column).items():
            scores[case] -= weight * value
    return scores


def _described(a: Mapping[str, float], b: Mapping[str, float]) -> Difference | None:
    gap = paired(a, b)
    return difference(gap, swing=0) if len(gap) > 1 else None
