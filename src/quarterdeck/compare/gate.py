"""The CI gate: broken constraints, regressions against a baseline, and stale results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from quarterdeck.compare import wording
from quarterdeck.compare.analysis import Analysis
from quarterdeck.compare.manifest import Manifest
from quarterdeck.compare.measures import case_means, grouped, paired
from quarterdeck.compare.reading import Results
from quarterdeck.compare.statistics import ALPHA, holm, rate_difference
from quarterdeck.core.codec import Json
from quarterdeck.core.errors import UsageError


@dataclass(frozen=True, slots=True)
class Finding:
    name: str
    outcome: Literal["passed", "failed", "noted"]
    detail: str


@dataclass(frozen=True, slots=True)
class Gate:
    findings: tuple[Finding, ...]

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
) -> Gate:
    """Judge `candidates`, by default all.

    `current` describes today's set-up: results made under another are stale, and fail. `max_drop`
    fails a fall in success of more than that share, even one that could be chance.
    """
    names = list(dict.fromkeys(candidates or analysis.topologies))
    if unknown := [name for name in names if name not in analysis.topologies]:
        known = ", ".join(analysis.topologies)
        raise UsageError(f"There is no candidate {unknown[0]!r}. Use {known}.")
    if max_drop is not None and baseline is None:
        raise UsageError("A largest drop needs a baseline to drop from. Give one.")
    if max_drop is not None and not 0 <= max_drop < 1:
        raise UsageError(f"The largest drop is a share, not {max_drop:g}. Write 5 points as 0.05.")
    findings = [*_constraints(analysis, names), *_validity(analysis.results, current)]
    if baseline:
        findings += _regressions(analysis.results, baseline, names, max_drop)
        findings += _baseline_changes(analysis.results, baseline)
    return Gate(tuple(findings))


def _constraints(analysis: Analysis, names: Sequence[str]) -> Iterator[Finding]:
    for check in analysis.checks:
        if check.candidate not in names:
            continue
        name = f"{check.candidate}: {check.constraint}"
        if check.outcome != "not_judged":
            yield Finding(name, "passed" if check.outcome == "met" else "failed", check.detail)
            continue
        # Rows made elsewhere may lack this column altogether. Any other gap could hide a breach.
        excused = check.constraint == "max_unsafe_executed" and not any(
            m.unsafe_actions_executed for m in analysis.topologies.values()
        )
        yield Finding(name, "noted" if excused else "failed", f"could not judge: {check.detail}")


def _validity(results: Results, current: Manifest | None) -> Iterator[Finding]:
    manifest = results.manifest
    if results.edited:
        yield Finding("original rows", "failed", "they were changed after the run. Compare again")
    if manifest and manifest.finished_at is None:
        yield Finding("finished", "failed", "the comparison is unfinished. Run it again to resume")
    if current is None:
        return
    if manifest is None:
        yield Finding("fresh results", "failed", "with no manifest, they may be stale")
    elif changes := current.changes_since(manifest):
        yield Finding("fresh results", "failed", f"stale: {'; '.join(changes)}. Compare again")
    else:
        yield Finding("fresh results", "passed", "model, prompts, tools and policy are unchanged")


def _regressions(
    results: Results, baseline: Results, names: Sequence[str], max_drop: float | None
) -> Iterator[Finding]:
    now, before = (grouped(r.trials, lambda trial: trial.topology) for r in (results, baseline))
    gaps = {name: paired(case_means(now[name]), case_means(before.get(name, ()))) for name in names}
    found = {name: rate_difference(gap) for name, gap in gaps.items() if gap}
    for name in (name for name in names if name not in found):
        detail = "the baseline has none of its cases under this name"
        yield Finding(f"{name}: regression", "noted" if found else "failed", detail)
    for (name, d), p in zip(found.items(), holm([d.p for d in found.values()]), strict=True):
        detail = (
            f"success {wording.points(d.diff)} points against the baseline (95% interval "
            f"{wording.points(d.low)} to {wording.points(d.high)}, "
            f"{wording.count(len(gaps[name]), 'case')})"
        )
        if d.diff < 0 and p < ALPHA:
            yield Finding(f"{name}: regression", "failed", detail)
        elif max_drop is not None and -d.diff > max_drop + 1e-9:
            limit = f"; a drop of {wording.points(max_drop)[1:]} is the most allowed"
            yield Finding(f"{name}: regression", "failed", detail + limit)
        elif d.diff < 0:
            yield Finding(f"{name}: regression", "noted", f"{detail}, which could be chance")
        else:
            yield Finding(f"{name}: regression", "passed", detail)


def _baseline_changes(results: Results, baseline: Results) -> Iterator[Finding]:
    if results.manifest is None or baseline.manifest is None:
        yield Finding("baseline", "noted", "without both manifests, it may be stale")
    elif changes := results.manifest.changes_since(baseline.manifest):
        detail = f"stale: {'; '.join(changes)}. Replace it once you accept these results"
        yield Finding("baseline", "noted", detail)
    for what, column in (("candidate", "topology"), ("case", "case_id")):
        now, before = ({getattr(t, column) for t in r.trials} for r in (results, baseline))
        if gone := sorted(before - now):
            detail = f"{wording.count(len(gone), what)} no longer run: {', '.join(gone[:10])}"
            yield Finding(f"baseline {what}s", "noted", detail)
