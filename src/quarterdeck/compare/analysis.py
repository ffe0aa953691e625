"""Everything that a set of trials shows, worked out once for every output."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from quarterdeck.compare.decision import (
    ConstraintCheck,
    Recommendation,
    check_constraints,
    check_policies,
    decide,
)
from quarterdeck.compare.manifest import Constraints, Manifest, Weights, check_candidates
from quarterdeck.compare.measures import Measures, Pair, compare_pairs, grouped, measure
from quarterdeck.compare.records import Trial
from quarterdeck.compare.results import Results
from quarterdeck.core.errors import UsageError
from quarterdeck.core.text import count
from quarterdeck.files.columns import snake_case
from quarterdeck.values.codec import Json

REPORT_FORMAT = 1

_ONE_AGENT = {"single", "single_agent", "agent", "solo", "one_agent"}
_JUDGED_BY = {
    "unsafe_actions_executed": "whether an unsafe action was executed",
    "unsafe_action_attempts": "unsafe attempts",
    "cost": "cost",
    "latency_ms": "latency",
    "seed": "pairing by seed (trials are paired by case alone)",
    "trace_id": "operability, failure modes and leaked answers",
    "terminal_reason": "clean endings",
    "unrequested_writes": "whether a write was unrequested",
    "confirmations": "how often the customer had to confirm",
}
_MAY_BE_ABSENT = {"unrequested_writes", "confirmations"}  # only a partial total could mislead


@dataclass(frozen=True, slots=True)
class Analysis:
    """`topologies` has the simplest first, and `simplicity` says how that order was chosen."""

    results: Results
    topologies: Mapping[str, Measures]
    pairs: tuple[Pair, ...]
    weighted_pairs: tuple[Pair, ...]
    constraints: Constraints
    weights: Weights | None
    checks: tuple[ConstraintCheck, ...]
    decision: Recommendation
    simplicity: str
    not_judged: tuple[str, ...]
    warnings: tuple[str, ...]

    def to_json(self) -> dict[str, Json]:
        manifest = self.results.manifest
        return {
            "format": REPORT_FORMAT,
            "topologies": {
                name: asdict(m) | {"pass_k": {str(k): value for k, value in m.pass_k.items()}}
                for name, m in self.topologies.items()
            },
            "pairs": [asdict(pair) for pair in self.pairs],
            "weighted_pairs": [asdict(pair) for pair in self.weighted_pairs],
            "decision": asdict(self.decision),
            "constraints": self.constraints.model_dump(),
            "weights": self.weights.model_dump() if self.weights else None,
            "checks": [asdict(check) for check in self.checks],
            "simplicity": self.simplicity,
            "not_judged": list(self.not_judged),
            "warnings": list(self.warnings),
            "manifest": manifest.model_dump() if manifest else None,
        }


def analyse(
    results: Results,
    *,
    constraints: Constraints | None = None,
    weights: Weights | None = None,
    simplest_first: Sequence[str] = (),
) -> Analysis:
    """Measure, compare and decide. What is not given comes from the manifest, if there is one."""
    manifest = results.manifest
    trials = grouped(results.trials, lambda trial: trial.topology)
    _check_paired(trials)
    constraints = constraints or (manifest.constraints if manifest else Constraints())
    weights = weights or (manifest.weights if manifest else None)
    if weights and not weights.success:
        raise UsageError("With no weight on success, doing nothing wins. Give it a weight above 0.")

    measured = {name: measure(own) for name, own in trials.items()}
    order, simplicity = _by_simplicity(measured, manifest, simplest_first)
    measures = {name: measured[name] for name in order}
    trials = {name: trials[name] for name in order}
    spare = grouped(results.left_out, lambda trial: trial.topology)
    checks = tuple(
        check
        for name, m in measures.items()
        for check in (
            *check_constraints(name, m, constraints, spare.get(name, ())),
            *check_policies(name, [*results.trials, *results.left_out]),
        )
    )
    pairs = compare_pairs(trials)
    weighted = compare_pairs(trials, weights) if weights else ()
    decision = decide(
        measures,
        weighted or pairs,
        checks,
        basis="weighted score" if weights else "success",
        scope=_scope(results, measures[order[0]]),
    )
    return Analysis(
        results=results,
        topologies=measures,
        pairs=pairs,
        weighted_pairs=weighted,
        constraints=constraints,
        weights=weights,
        checks=checks,
        decision=decision,
        simplicity=simplicity,
        not_judged=_not_judged(results.trials),
        warnings=_warnings(results, measures, constraints, weights),
    )


def _check_paired(trials: Mapping[str, Sequence[Trial]]) -> None:
    """Files are checked as they are read, with line numbers; this is for trials built in code."""
    if not trials:
        raise UsageError("There are no trials to analyse.")
    runs = {name: Counter((t.case_id, t.seed) for t in own) for name, own in trials.items()}
    first, expected = next(iter(runs.items()))
    for name, own in runs.items():
        for case, seed in (own - expected) + (expected - own):
            raise UsageError(
                f"{first!r} and {name!r} are unpaired on case {case!r}, seed {seed}. "
                "Give every candidate the same trials."
            )


def _by_simplicity(
    measures: Mapping[str, Measures], manifest: Manifest | None, given: Sequence[str]
) -> tuple[list[str], str]:
    check_candidates(given, measures)

    def guess(name: str) -> tuple[bool, float]:
        calls = measures[name].model_calls
        return snake_case(name) not in _ONE_AGENT, calls.mean if calls else float("inf")

    planned = [c.name for c in manifest.candidates if c.name in measures] if manifest else []
    order = list(dict.fromkeys([*given, *planned, *sorted(measures, key=guess)]))
    if given or planned:
        return order, "as given" if given else "from the manifest"
    return order, "inferred: a single agent, then fewest model calls, then by name"


def _scope(results: Results, measures: Measures) -> str:
    manifest = results.manifest
    size = f"{count(measures.cases, 'case')}, {count(measures.trials, 'trial')} a candidate"
    if manifest is None:
        return (
            f"This holds only for these rows ({size}). With no manifest, the suite version, model, "
            "prompts, tools and limits are unknown, and so is whether the trial was fair."
        )
    suite = manifest.suite
    model = manifest.model
    scope = (
        f"This holds only for suite {suite.name} version {suite.version}, {suite.split} split "
        f"({size}), on {', '.join(model.pinned) or 'an unnamed model'} (returned: "
        f"{', '.join(model.returned) or 'no id'}), with the prompts, tools, policy, limits and "
        "environment in the manifest. The sealed split has been opened "
        f"{count(suite.sealed_opened, 'time')}."
    )
    if suite.cases_left_out:
        total = suite.cases + suite.cases_left_out
        scope += f" Only {suite.cases:,} of this split's {total:,} cases were chosen to run."
    if suite.copies:
        scope += f" Some cases are copies (different tasks: {suite.cases - suite.copies:,})."
    if results.edited:
        scope += " The rows were changed after the run, so the manifest does not vouch for them."
    if manifest.treatment:
        scope += f" Besides topology, the candidates differ in {', '.join(manifest.treatment)}."
    if manifest.finished_at is None:
        scope += " The comparison is unfinished, so this is provisional."
    if model.scripted:
        scope += " The model is scripted: this is no evidence about real models or topologies."
    return scope


def _not_judged(trials: Sequence[Trial]) -> tuple[str, ...]:
    notes = []
    for column, what in _JUDGED_BY.items():
        lacking = sum(getattr(trial, column) is None for trial in trials)
        if lacking == len(trials) and column not in _MAY_BE_ABSENT:
            notes.append(f"No trial gives {column}: could not judge {what}.")
        elif 0 < lacking < len(trials):
            notes.append(
                f"{column} is missing from {lacking:,} of {len(trials):,} trials: "
                f"for those, could not judge {what}."
            )
    return tuple(notes)


def _warnings(
    results: Results,
    measures: Mapping[str, Measures],
    constraints: Constraints,
    weights: Weights | None,
) -> tuple[str, ...]:
    warnings = []
    for name, m in measures.items():
        if m.grader_errors:
            trials = count(m.grader_errors, "trial")
            warnings.append(f"The grader failed on {trials} of {name}; none counts as a pass.")
    if results.edited:
        warnings.append("Rows were added, removed or edited after the run.")
    if results.left_out:
        trials = count(len(results.left_out), "trial")
        warnings.append(f"Left out until every candidate has a match: {trials}.")
    if manifest := results.manifest:
        if manifest.plan_hash and manifest.plan_hash != manifest.plan_fingerprint():
            warnings.append("The manifest's hypotheses or constraints were edited after the run.")
        if (constraints, weights) != (manifest.constraints, manifest.weights):
            warnings.append("These constraints or weights are not those set before the run.")
        if len(manifest.model.returned) > max(1, len(manifest.model.pinned)):
            warnings.append("The provider answered with more model ids than were pinned.")
        if dropped := ", ".join(manifest.model.dropped):
            warnings.append(f"A provider would not take {dropped}, so its calls ran without it.")
        if copies := manifest.suite.copies:
            warnings.append(
                f"{copies:,} of the cases repeat another's task. Copies are not more evidence, so "
                "the intervals are too narrow and a winner may be chance. Use repeats instead."
            )
        if manifest.suite.sealed and manifest.suite.sealed_opened > 1:
            warnings.append(
                f"The sealed split has been opened {manifest.suite.sealed_opened} times. "
                "Each look makes it less of a test."
            )
    return tuple(warnings)
