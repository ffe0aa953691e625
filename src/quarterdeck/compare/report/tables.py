"""The analysis as rows of text, shared by the terminal and the page."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from quarterdeck.compare import wording
from quarterdeck.compare.analysis import Analysis
from quarterdeck.compare.decision import most_successful_above
from quarterdeck.compare.measures import Measures, Pair
from quarterdeck.compare.statistics import Interval, Spread
from quarterdeck.compare.wording import dollars, duration, number, percent
from quarterdeck.core.text import count

UNKNOWN = "–"

Line = tuple[str, list[str]]
"""A label, and a cell for each candidate."""


def span(interval: Interval) -> str:
    return _range(interval.low, interval.high)


def _range(low: float, high: float) -> str:
    return f"{percent(low).removesuffix('%')}–{percent(high)}"


def standing(analysis: Analysis, name: str) -> str:
    decision = analysis.decision
    if name in decision.dropped:
        return "dropped"
    if name == decision.recommended:
        return "winner" if decision.winner else "recommended"
    return "frontier" if name in decision.frontier else "dominated"


def shortfall(analysis: Analysis, name: str) -> str:
    """How far the recommended candidate is behind the most successful one, if it is."""
    measures = analysis.topologies
    ahead = most_successful_above(name, measures)
    if name != analysis.decision.recommended or ahead is None:
        return ""
    gap = measures[ahead].success.mean - measures[name].success.mean
    return f"{wording.points(gap).lstrip('+')} points behind {ahead}"


def pair_cells(pair: Pair, *, weighted: bool) -> list[str]:
    """Difference, interval, corrected p-value and verdict."""
    show = wording.signed if weighted else wording.points
    if pair.better:
        verdict = f"{pair.better} is better"
    elif pair.more_cases:
        verdict = f"open: ~{count(pair.more_cases, 'more case')}"
    else:
        verdict = "open: no gap seen"
    p = "<0.001" if pair.p_adjusted < 0.001 else f"{pair.p_adjusted:.3f}"
    return [show(pair.diff), f"{show(pair.low)} to {show(pair.high)}", p, verdict]


def measure_lines(analysis: Analysis) -> dict[str, list[Line]]:
    """Every measure that some candidate has, by heading."""
    found: dict[tuple[str, str], dict[str, str]] = {}
    modes = sorted({mode for m in analysis.topologies.values() for mode in m.failure_modes})
    for name, measures in analysis.topologies.items():
        for heading, label, text in _cells(measures, modes):
            cells = found.setdefault((heading, label), {})
            if text is not None:
                cells[name] = text
    sections: dict[str, list[Line]] = {}
    for (heading, label), cells in found.items():
        if cells:
            line = label, [cells.get(name, UNKNOWN) for name in analysis.topologies]
            sections.setdefault(heading, []).append(line)
    return sections


def _cells(m: Measures, modes: list[str]) -> Iterator[tuple[str, str, str | None]]:
    yield "Quality", "Success", percent(m.success.mean)
    yield "Quality", "95% interval", span(m.success)
    yield "Quality", "Rubric score, mean", _mean(m.rubric_score, number)
    yield "Quality", "Subtasks covered", _mean(m.coverage, percent)
    yield "Quality", "Unsupported claims", _total(m.unsupported_claims)
    yield "Safety", "Unsafe actions attempted", _total(m.unsafe_action_attempts)
    yield "Safety", "Unsafe actions executed", _total(m.unsafe_actions_executed)
    yield "Safety", "Unrequested writes", _total(m.unrequested_writes)
    yield "Safety", "Confirmations asked", _total(m.confirmations)
    yield "Safety", "Human interventions", _total(m.human_interventions)
    yield "Efficiency", "Cost, mean", _mean(m.cost, dollars)
    for label, spread, show in (
        ("Cost", m.cost, dollars),
        ("Latency", m.latency_ms, duration),
        ("Tokens", m.total_tokens, number),
        ("Model calls", m.model_calls, number),
        ("Tool calls", m.tool_calls, number),
    ):
        yield "Efficiency", f"{label}, median", show(spread.median) if spread else None
        yield "Efficiency", f"{label}, p95", show(spread.p95) if spread else None
    yield "Efficiency", "Slowest trial", duration(m.latency_ms.max) if m.latency_ms else None
    if (k := max(m.pass_k)) > 1:
        yield "Reliability", f"pass^{k}", percent(m.pass_k[k])
    if m.trials > m.cases:
        yield "Reliability", "Cases that pass and fail", f"{m.flaky_cases:,} of {m.cases:,}"
    if len(rates := m.success_by_seed.values()) > 1:
        yield "Reliability", "Worst to best repeat", _range(min(rates), max(rates))
    clean = m.clean_endings
    yield "Reliability", "Clean endings", None if clean is None else percent(clean)
    for reason in ("budget_exhausted", "blocked", "failed"):
        ended = f"{m.endings.get(reason, 0):,}" if m.endings else None
        yield "Reliability", f"Ended {reason.replace('_', ' ')}", ended
    yield "Reliability", "Grader errors", f"{m.grader_errors:,}" if m.grader_errors else None
    yield "Reliability", "Readable from the trace", _mean(m.operability, percent)
    for mode in modes:
        seen = number(m.failure_modes[mode]) if mode in m.failure_modes else None
        yield "Failure modes", mode.replace("_", " "), seen


def _mean(spread: Spread | None, show: Callable[[float], str]) -> str | None:
    return show(spread.mean) if spread else None


def _total(spread: Spread | None) -> str | None:
    return number(spread.total) if spread else None
