"""What one candidate's trials show, and candidates compared two at a time, case by case."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TypeVar

from quarterdeck.compare.manifest import Weights
from quarterdeck.compare.records import Trial
from quarterdeck.compare.statistics import (
    ALPHA,
    Difference,
    Interval,
    Spread,
    cases_to_settle,
    difference,
    holm,
    pass_power,
    rate,
    rate_difference,
    spread,
)
from quarterdeck.core.errors import UsageError

K = TypeVar("K")

_LARGEST_K = 10


@dataclass(frozen=True, slots=True)
class Share:
    """Success on one class or split of the cases."""

    cases: int
    success: Interval


@dataclass(frozen=True, slots=True)
class Measures:
    """A `Spread` is None if no trial has that measure.

    `pass_k` maps k to pass^k. `flaky_cases` both passed and failed. `success_by_seed` shows the
    spread across repeats. `endings` counts trials by terminal reason.
    """

    cases: int
    trials: int
    success: Interval
    pass_k: Mapping[int, float]
    flaky_cases: int
    success_by_seed: Mapping[str, float]
    endings: Mapping[str, int]
    clean_endings: float | None
    grader_errors: int
    leaked_answers: int
    by_class: Mapping[str, Share]
    by_split: Mapping[str, Share]
    failure_modes: Mapping[str, float]
    rubric_score: Spread | None
    coverage: Spread | None
    operability: Spread | None
    unsupported_claims: Spread | None
    unsafe_action_attempts: Spread | None
    unsafe_actions_executed: Spread | None
    human_interventions: Spread | None
    model_calls: Spread | None
    tool_calls: Spread | None
    input_tokens: Spread | None
    output_tokens: Spread | None
    total_tokens: Spread | None
    cost: Spread | None
    latency_ms: Spread | None
    unrequested_writes: Spread | None
    confirmations: Spread | None


SPREADS = tuple(name for name, kind in Measures.__annotations__.items() if kind == "Spread | None")


def measure(trials: Sequence[Trial]) -> Measures:
    cases = grouped(trials, lambda trial: trial.case_id).values()
    counts = [(sum(trial.success for trial in repeats), len(repeats)) for repeats in cases]
    repeats = min(_LARGEST_K, *(n for _, n in counts))
    seeds = grouped(trials, lambda trial: None if trial.seed is None else str(trial.seed))
    endings = Counter(str(t.terminal_reason) for t in trials if t.terminal_reason)
    modes: defaultdict[str, float] = defaultdict(int)
    for trial in trials:
        for name, count in trial.failure_modes.items():
            modes[name] += count
    return Measures(
        cases=len(counts),
        trials=len(trials),
        success=rate([passes / n for passes, n in counts]),
        pass_k={k: pass_power(counts, k) for k in range(1, repeats + 1)},
        flaky_cases=sum(0 < passes < n for passes, n in counts),
        success_by_seed={
            seed: sum(trial.success for trial in run) / len(run)
            for seed, run in seeds.items()
            if len(run) == len(counts)
        },
        endings=dict(sorted(endings.items())),
        clean_endings=endings["completed"] / endings.total() if endings else None,
        grader_errors=sum(bool(trial.grader_error) for trial in trials),
        leaked_answers=sum(bool(trial.answer_leaked) for trial in trials),
        by_class=_shares(trials, lambda trial: trial.case_class),
        by_split=_shares(trials, lambda trial: trial.split),
        failure_modes=dict(sorted(modes.items())),
        **{name: spread(_values(trials, name)) for name in SPREADS},
    )


def grouped(trials: Iterable[Trial], key: Callable[[Trial], K | None]) -> dict[K, list[Trial]]:
    """Trials by key, less those that have none. Sorted, so that row order changes no result."""
    groups: defaultdict[K, list[Trial]] = defaultdict(list)
    for trial in trials:
        if (name := key(trial)) is not None:
            groups[name].append(trial)
    return dict(sorted(groups.items(), key=lambda item: str(item[0])))


def case_means(trials: Iterable[Trial], name: str = "success") -> dict[str, float]:
    """Each case's mean of one column, for the cases that have it."""
    cases = grouped(trials, lambda trial: trial.case_id)
    found = {case: _values(repeats, name) for case, repeats in cases.items()}
    return {case: math.fsum(values) / len(values) for case, values in found.items() if values}


def paired(a: Mapping[str, float], b: Mapping[str, float]) -> list[float]:
    """a − b for each case that both have."""
    return [value - b[case] for case, value in a.items() if case in b]


def _values(trials: Sequence[Trial], name: str) -> list[float]:
    if name == "total_tokens":
        return [
            float(trial.input_tokens + trial.output_tokens)
            for trial in trials
            if trial.input_tokens is not None and trial.output_tokens is not None
        ]
    return [float(value) for trial in trials if (value := getattr(trial, name)) is not None]


def _shares(trials: Sequence[Trial], key: Callable[[Trial], str | None]) -> dict[str, Share]:
    rates = {name: [*case_means(part).values()] for name, part in grouped(trials, key).items()}
    return {name: Share(len(values), rate(values)) for name, values in rates.items()}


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
