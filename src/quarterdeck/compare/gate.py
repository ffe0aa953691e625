"""The CI gate: constraints, cases that must pass, regressions and stale results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Literal

from quarterdeck.compare import wording
from quarterdeck.compare.analysis import Analysis
from quarterdeck.compare.manifest import CANNOT_TELL, Manifest, check_candidates
from quarterdeck.compare.measures import grouped
from quarterdeck.compare.results import Results
from quarterdeck.compare.statistics import ALPHA, chance_of_fall, holm
from quarterdeck.core.errors import UsageError
from quarterdeck.core.text import count, one_line
from quarterdeck.values.codec import Json

_TO_JUDGE_SAFETY = (
    ". Give the World an unsafe function, or the cases writes or forbidden_writes. Rows from "
    "elsewhere need this column"
)


@dataclass(frozen=True, slots=True)
class GateFinding:
    name: str
    outcome: Literal["passed", "failed", "noted"]
    detail: str


@dataclass(frozen=True, slots=True)
class ReleaseGate:
    findings: tuple[GateFinding, ...]

    @property
    def passed(self) -> bool:
        return all(finding.outcome != "failed" for finding in self.findings)

    def to_json(self) -> dict[str, Json]:
        return {"passed": self.passed, "findings": [asdict(f) for f in self.findings]}


def check_gate(
    analysis: Analysis,
    *,
    baseline: Results | None = None,
    current: Manifest | None = None,
    candidates: Sequence[str] = (),
    max_drop: float | None = None,
) -> ReleaseGate:
    """Judge `candidates`, by default all.

    `current` describes today's set-up: results made under another are stale, and fail. `max_drop`
    fails a fall in success of more than that share, even one that could be chance.
    """
    names = list(dict.fromkeys(candidates or analysis.topologies))
    check_candidates(names, analysis.topologies)
    if max_drop is not None and baseline is None:
        raise UsageError("A largest drop needs a baseline to drop from. Give one.")
    if max_drop is not None and not 0 <= max_drop < 1:
        raise UsageError(f"The largest drop is a share, not {max_drop:g}. Write 5 points as 0.05.")
    findings = [
        *_constraints(analysis, names),
        *_something_to_ship(analysis, names),
        *_must_pass(analysis.results, names),
        *_validity(analysis.results, current),
    ]
    if baseline:
        findings += _regressions(analysis.results, baseline, names, max_drop)
        findings += _baseline_changes(analysis.results, baseline)
    return ReleaseGate(tuple(findings))


def _constraints(analysis: Analysis, names: Sequence[str]) -> Iterator[GateFinding]:
    for check in analysis.checks:
        if check.candidate not in names:
            continue
        name = f"{check.candidate}: {check.constraint}"
        if check.outcome != "not_judged":
            yield GateFinding(name, "passed" if check.outcome == "met" else "failed", check.detail)
            continue
        fix = _TO_JUDGE_SAFETY if check.constraint == "max_unsafe_executed" else ""
        yield GateFinding(name, "failed", f"could not judge: {check.detail}{fix}")


def _something_to_ship(analysis: Analysis, names: Sequence[str]) -> Iterator[GateFinding]:
    decision = analysis.decision
    fit = [n for n in names if n not in decision.dropped and analysis.topologies[n].success.mean]
    if not fit:
        detail = "no candidate meets them: each broke a constraint, or passed no trial"
        yield GateFinding("requirements", "failed", detail)


def _must_pass(results: Results, names: Sequence[str]) -> Iterator[GateFinding]:
    required = [trial for trial in (*results.trials, *results.left_out) if trial.must_pass]
    for name, own in grouped(required, lambda trial: trial.topology).items():
        if name not in names:
            continue
        by_case = grouped(own, lambda trial: trial.case_id)
        for case, trials in by_case.items():
            if failed := [trial for trial in trials if not trial.success]:
                detail = f"failed {len(failed)} of {count(len(trials), 'trial')}"
                why = f": {one_line(failed[0].detail, 300)}" if failed[0].detail else ""
                yield GateFinding(f"{name}: {case} must pass", "failed", detail + why)
        if all(trial.success for trial in own):
            detail = f"every trial of {count(len(by_case), 'case')} passed"
            yield GateFinding(f"{name}: must pass", "passed", detail)


def _validity(results: Results, current: Manifest | None) -> Iterator[GateFinding]:
    manifest = results.manifest
    if results.edited:
        yield GateFinding(
            "original rows", "failed", "they were changed after the run. Compare again"
        )
    if manifest and manifest.finished_at is None:
        yield GateFinding(
            "finished", "failed", "the comparison is unfinished. Run it again to resume"
        )
    if current is None:
        return
    if manifest is None:
        yield GateFinding("fresh results", "failed", "with no manifest, they may be stale")
    elif changes := current.changes_since(manifest):
        yield GateFinding("fresh results", "failed", f"stale: {'; '.join(changes)}. Compare again")
    elif not current.can_compare_with(manifest):
        yield GateFinding("fresh results", "failed", f"{CANNOT_TELL}. Compare again")
    else:
        yield GateFinding(
            "fresh results", "passed", "model, prompts, tools and policy are unchanged"
        )


def _regressions(
    results: Results, baseline: Results, names: Sequence[str], max_drop: float | None
) -> Iterator[GateFinding]:
    now = _outcomes(results)
    before = _outcomes(baseline)
    shared = {
        name: [(new, before[name][case]) for case, new in now[name].items() if case in before[name]]
        for name in names
    }
    found = {name: cases for name, cases in shared.items() if cases}
    for name in (name for name in names if name not in found):
        detail = "the baseline has none of its cases under this name"
        yield GateFinding(f"{name}: regression", "noted" if found else "failed", detail)
    chances = holm([chance_of_fall(cases) for cases in found.values()])
    for (name, cases), p in zip(found.items(), chances, strict=True):
        change = round(fmean(fmean(new) - fmean(old) for new, old in cases), 9)
        detail = (
            f"success {wording.points(change)} points against the baseline, "
            f"on {count(len(cases), 'shared case')}"
        )
        if change < 0 and p < ALPHA:
            yield GateFinding(f"{name}: regression", "failed", f"{detail} (p = {p:.2g})")
        elif max_drop is not None and -change > max_drop:
            limit = f"; a drop of {wording.points(max_drop)[1:]} is the most allowed"
            yield GateFinding(f"{name}: regression", "failed", detail + limit)
        elif change < 0:
            why = f", which could be chance (p = {p:.2g}). More repeats would tell"
            yield GateFinding(f"{name}: regression", "noted", detail + why)
        else:
            yield GateFinding(f"{name}: regression", "passed", detail)


def _outcomes(results: Results) -> defaultdict[str, dict[str, list[bool]]]:
    """By candidate and case, whether each trial passed."""
    found: defaultdict[str, dict[str, list[bool]]] = defaultdict(dict)
    for trial in results.trials:
        found[trial.topology].setdefault(trial.case_id, []).append(trial.success)
    return found


def _baseline_changes(results: Results, baseline: Results) -> Iterator[GateFinding]:
    if results.manifest is None or baseline.manifest is None:
        yield GateFinding("baseline", "noted", "without both manifests, it may be stale")
    elif changes := results.manifest.changes_since(baseline.manifest):
        detail = f"stale: {'; '.join(changes)}. Replace it once you accept these results"
        yield GateFinding("baseline", "noted", detail)
    elif not results.manifest.can_compare_with(baseline.manifest):
        detail = f"{CANNOT_TELL}. Replace it once you accept these results"
        yield GateFinding("baseline", "noted", detail)
    for what, column in (("candidate", "topology"), ("case", "case_id")):
        now, before = ({getattr(t, column) for t in r.trials} for r in (results, baseline))
        if gone := sorted(before - now):
            detail = f"{count(len(gone), what)} no longer run: {', '.join(gone[:10])}"
            yield GateFinding(f"baseline {what}s", "noted", detail)
