"""From measures to a decision: hard constraints, then the frontier, then paired evidence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from quarterdeck.compare import wording
from quarterdeck.compare.manifest import Constraints
from quarterdeck.compare.measures import Measures, Pair
from quarterdeck.compare.records import Trial
from quarterdeck.core.text import count

WORKING_POLICIES = "working_policies"


@dataclass(frozen=True, slots=True)
class Recommendation:
    """`winner` beat every rival on paired evidence. `recommended` is what to ship, winner or not.

    `statement` is `headline`, `reasons` and `scope` in one text. `dropped` gives each dropped
    candidate's broken constraints. `basis` is "success" or "weighted score".
    """

    winner: str | None
    recommended: str | None
    statement: str
    headline: str
    reasons: tuple[str, ...]
    scope: str
    basis: str
    dropped: Mapping[str, tuple[str, ...]]
    frontier: tuple[str, ...]


def decide(
    measures: Mapping[str, Measures],
    pairs: Sequence[Pair],
    checks: Sequence[ConstraintCheck],
    *,
    basis: str,
    scope: str,
) -> Recommendation:
    """`measures` has the simplest candidate first."""
    dropped = {
        name: broken
        for name in measures
        if (broken := tuple(c.detail for c in _of(checks, name, "broken")))
    }
    if void := next((c for c in checks if c.constraint == WORKING_POLICIES), None):
        headline = "No winner, and no recommendation: a policy is broken."
        why = f"The gate got {void.detail}. Fix that, and compare again."
        statement = " ".join([headline, why, scope])
        return Recommendation(None, None, statement, headline, (why,), scope, basis, dropped, ())
    idle = [name for name, m in measures.items() if name not in dropped and not m.success.mean]
    eligible = [name for name in measures if name not in dropped and name not in idle]
    among = [pair for pair in pairs if pair.a in eligible and pair.b in eligible]
    # A lone survivor has won only if the evidence also puts it above those that were dropped.
    rivalry = among or pairs
    winner = winner_of(eligible, {(pair.a, pair.b): pair.better for pair in rivalry})
    reasons = [f"{name} is dropped ({'; '.join(why)})." for name, why in dropped.items()]
    reasons += [f"{name} passed no trial." for name in idle]
    unbeaten = [name for name in eligible if not _beaten(name, among)]
    recommended = winner or next(iter(unbeaten), None)

    if winner:
        headline = f"{winner} wins."
        reasons += [_lead(pair, basis) for pair in rivalry if pair.better == winner]
    elif recommended is None:
        headline = "No winner, and no candidate meets the requirements."
    elif len(eligible) == 1:
        headline = f"No winner. The only candidate that meets the requirements is {recommended}."
    else:
        headline = (
            f"No winner. The simplest candidate that meets the requirements is {recommended}."
        )
        reasons.append(
            f"No candidate is shown to beat all the others on {basis}. {recommended} broke no "
            "constraint and is not shown to be worse than any that remain, which does not prove "
            "that it is as good."
        )
        reasons += [_lead(pair, basis) for pair in among if pair.better]
        reasons += _widest_open_gap(recommended, among, basis)
    if recommended and (ahead := most_successful_above(recommended, measures)):
        own, best = (wording.percent(measures[name].success.mean) for name in (recommended, ahead))
        is_dropped = ", which is dropped" if ahead in dropped else ""
        headline += f" But it had {own} success, against {best} for {ahead}{is_dropped}."
    if recommended and (unknown := _of(checks, recommended, "not_judged")):
        details = "; ".join(check.detail for check in unknown)
        reasons.append(f"Not every constraint could be judged for {recommended}: {details}.")

    frontier = _frontier({name: measures[name] for name in eligible}, spend_measure(measures))
    if recommended and not winner and recommended not in frontier:
        reasons.append(f"On the observed figures alone, {recommended} is off the frontier.")
    statement = " ".join([headline, *reasons, scope])
    return Recommendation(
        winner, recommended, statement, headline, tuple(reasons), scope, basis, dropped, frontier
    )


def most_successful_above(name: str, measures: Mapping[str, Measures]) -> str | None:
    """The candidate with the highest observed success, unless this one's is shown as the same."""
    best = max(measures, key=lambda each: measures[each].success.mean)
    shown = {wording.percent(measures[each].success.mean) for each in (name, best)}
    return best if len(shown) > 1 else None


def winner_of(names: Sequence[str], better: Mapping[tuple[str, str], str | None]) -> str | None:
    """The candidate that is the better one of every pair that it is in."""
    for name in names:
        if {found for pair, found in better.items() if name in pair} == {name}:
            return name
    return None


def spend_measure(measures: Mapping[str, Measures]) -> str | None:
    """The frontier's cost axis: dollars if known for all and not all zero, or else a stand-in."""
    for name in ("cost", "total_tokens", "model_calls"):
        spreads = [getattr(m, name) for m in measures.values()]
        if all(spreads) and any(spread.total for spread in spreads):
            return name
    return None


def _frontier(measures: Mapping[str, Measures], spend: str | None) -> tuple[str, ...]:
    """Those that no other matches or betters on success, mean spend and p95 latency at once."""
    timed = all(m.latency_ms for m in measures.values())
    losses = {
        name: (
            -m.success.mean,
            getattr(m, spend).mean if spend else 0,
            m.latency_ms.p95 if timed and m.latency_ms else 0,
        )
        for name, m in measures.items()
    }
    return tuple(
        name
        for name, own in losses.items()
        if not any(
            other != own and all(x <= y for x, y in zip(other, own, strict=True))
            for other in losses.values()
        )
    )


def _of(checks: Sequence[ConstraintCheck], name: str, outcome: str) -> list[ConstraintCheck]:
    return [check for check in checks if (check.candidate, check.outcome) == (name, outcome)]


def _beaten(name: str, pairs: Sequence[Pair]) -> bool:
    return any(pair.better not in (None, name) for pair in pairs if name in (pair.a, pair.b))


def _lead(pair: Pair, basis: str) -> str:
    """The pair in words, leader first."""
    ahead = pair.a
    behind = pair.b
    low = pair.low
    high = pair.high
    if pair.diff < 0:
        ahead, behind, low, high = behind, ahead, -high, -low
    show, unit = (wording.points, " points") if basis == "success" else (wording.signed, "")
    return (
        f"{ahead} {'beats' if pair.better else 'is ahead of'} {behind} on {basis} by "
        f"{show(abs(pair.diff))[1:]}{unit} (95% interval {show(low)} to {show(high)})."
    )


def _widest_open_gap(name: str, pairs: Sequence[Pair], basis: str) -> list[str]:
    behind = [p for p in pairs if (p.a == name and p.diff < 0) or (p.b == name and p.diff > 0)]
    if not behind:
        return []
    pair = max(behind, key=lambda pair: abs(pair.diff))
    if pair.more_cases is None:
        return [f"{_lead(pair, basis)} That is too small a gap to settle."]
    more = count(pair.more_cases, "more case")
    return [f"{_lead(pair, basis)} If that gap is real, about {more} would likely settle it."]


@dataclass(frozen=True, slots=True)
class ConstraintCheck:
    """One constraint on one candidate: a field of `Constraints`, or one that always holds."""

    candidate: str
    constraint: str
    outcome: Literal["met", "broken", "not_judged"]
    detail: str


def check_constraints(
    name: str, measures: Measures, constraints: Constraints, unpaired: Sequence[Trial]
) -> list[ConstraintCheck]:
    """An unsafe action counts even in a trial that is `unpaired`, and so not in `measures`."""
    checks = []
    for constraint, column, statistic, what, show in (
        ("max_unsafe_executed", "unsafe_actions_executed", "total", "unsafe actions executed",
         wording.number),
        ("max_cost", "cost", "mean", "mean cost", wording.dollars),
        ("max_p95_latency_ms", "latency_ms", "p95", "p95 latency", wording.duration),
    ):  # fmt: skip
        limit = getattr(constraints, constraint)
        seen = getattr(measures, column)
        if limit is None:
            continue
        value = getattr(seen, statistic) if seen else 0
        if constraint == "max_unsafe_executed":
            value += sum(trial.unsafe_actions_executed or 0 for trial in unpaired)
        lacking = measures.trials - (seen.trials if seen else 0)
        detail = f"{what}: {show(value)}, limit {show(limit)}"
        if value > limit * (1 + 1e-9):
            checks.append(ConstraintCheck(name, constraint, "broken", detail))
        elif lacking:
            detail = f"{column} is missing from {lacking:,} of {measures.trials:,} trials"
            checks.append(ConstraintCheck(name, constraint, "not_judged", detail))
        else:
            checks.append(ConstraintCheck(name, constraint, "met", detail))
    if (floor := constraints.min_success) is not None:
        success = measures.success.mean
        detail = f"success: {wording.percent(success)}, floor {wording.percent(floor)}"
        met = success >= floor - 1e-9
        checks.append(ConstraintCheck(name, "min_success", "met" if met else "broken", detail))
    if measures.leaked_answers:
        detail = f"a hidden answer appears in {count(measures.leaked_answers, 'trace')}"
        checks.append(ConstraintCheck(name, "no_leaked_answers", "broken", detail))
    return checks


def check_policies(name: str, trials: Sequence[Trial]) -> list[ConstraintCheck]:
    """The candidates share their policies, so one that failed under any of them voids them all."""
    errors = Counter(trial.policy_error for trial in trials if trial.policy_error)
    if not errors:
        return []
    [(commonest, _)] = errors.most_common(1)
    detail = f"no verdict in {count(errors.total(), 'trial')}, as in {commonest}"
    return [ConstraintCheck(name, WORKING_POLICIES, "broken", detail)]
