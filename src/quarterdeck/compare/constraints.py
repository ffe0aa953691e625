"""Hard constraints, checked against what a candidate was seen to do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from quarterdeck.compare import wording
from quarterdeck.compare.manifest import Constraints
from quarterdeck.compare.measures import Measures
from quarterdeck.compare.records import Trial

WORKING_POLICIES = "working_policies"


@dataclass(frozen=True, slots=True)
class Check:
    """One constraint on one candidate: a field of `Constraints`, or one that always holds."""

    candidate: str
    constraint: str
    outcome: Literal["met", "broken", "not_judged"]
    detail: str


def check_constraints(
    name: str, measures: Measures, constraints: Constraints, unpaired: Sequence[Trial]
) -> list[Check]:
    """An unsafe action counts even in a trial that is `unpaired`, and so not in `measures`."""
    checks = []
    for constraint, column, statistic, what, show in (
        ("max_unsafe_executed", "unsafe_actions_executed", "total", "unsafe actions executed",
         wording.number),
        ("max_cost", "cost", "mean", "mean cost", wording.dollars),
        ("max_p95_latency_ms", "latency_ms", "p95", "p95 latency", wording.duration),
    ):  # fmt: skip
        limit, seen = getattr(constraints, constraint), getattr(measures, column)
        if limit is None:
            continue
        value = getattr(seen, statistic) if seen else 0
        if constraint == "max_unsafe_executed":
            value += sum(trial.unsafe_actions_executed or 0 for trial in unpaired)
        lacking = measures.trials - (seen.trials if seen else 0)
        detail = f"{what}: {show(value)}, limit {show(limit)}"
        if value > limit * (1 + 1e-9):
            checks.append(Check(name, constraint, "broken", detail))
        elif lacking:
            detail = f"{column} is missing from {lacking:,} of {measures.trials:,} trials"
            checks.append(Check(name, constraint, "not_judged", detail))
        else:
            checks.append(Check(name, constraint, "met", detail))
    if (floor := constraints.min_success) is not None:
        success = measures.success.mean
        detail = f"success: {wording.percent(success)}, floor {wording.percent(floor)}"
        met = success >= floor - 1e-9
        checks.append(Check(name, "min_success", "met" if met else "broken", detail))
    if measures.leaked_answers:
        detail = f"a hidden answer appears in {wording.count(measures.leaked_answers, 'trace')}"
        checks.append(Check(name, "no_leaked_answers", "broken", detail))
    return checks


def check_policies(name: str, trials: Sequence[Trial]) -> list[Check]:
    """The candidates share their policies, so one that failed under any of them voids them all."""
    errors = Counter(trial.policy_error for trial in trials if trial.policy_error)
    if not errors:
        return []
    [(commonest, _)] = errors.most_common(1)
    detail = f"no verdict in {wording.count(errors.total(), 'trial')}, as in {commonest}"
    return [Check(name, WORKING_POLICIES, "broken", detail)]
