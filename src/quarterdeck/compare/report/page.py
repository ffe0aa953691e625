"""One self-contained HTML page, with its case grid and its reproducibility checklist.

The grid itself is small. Rows and traces go in compressed bundles that the page opens on a click,
so ten thousand trials cost the browser little until someone looks at one.
"""

from __future__ import annotations

import base64
import gzip
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from quarterdeck.compare import wording
from quarterdeck.compare.analysis import Analysis
from quarterdeck.compare.gate import ReleaseGate
from quarterdeck.compare.manifest import Manifest
from quarterdeck.compare.measures import grouped
from quarterdeck.compare.records import Trial
from quarterdeck.compare.report import charts, tables
from quarterdeck.compare.results import Results
from quarterdeck.compare.wording import listed
from quarterdeck.core.text import count
from quarterdeck.files import BadFile
from quarterdeck.files.writing import write_html
from quarterdeck.values.codec import Json, dumps

TRACE_BUDGET = 16 * 2**20
"""The compressed bytes after which a page takes no more traces. Failed trials go in first."""
_BUNDLE_SIZE = 2**19
_LONGEST_TEXT = 4000
_HASHED = ("prompts", "tools", "policy", "limits", "cases")


def write_page(path: Path, analysis: Analysis, gate: ReleaseGate | None = None) -> None:
    """The page loads nothing, and its security policy lets no script run but its own."""
    script = _asset("page.js")
    manifest = analysis.results.manifest
    write_html(
        path,
        _asset("page.html"),
        analysis=analysis,
        decision=analysis.decision,
        manifest=manifest,
        manifest_text=manifest and json.dumps(manifest.model_dump(), indent=2, ensure_ascii=False),
        gate=gate,
        grid=build_grid(analysis),
        checklist=checklist(analysis),
        charts=charts,
        tables=tables,
        wording=wording,
        count=count,
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return files("quarterdeck.compare.report").joinpath(name).read_text(encoding="utf-8")


@dataclass(frozen=True, slots=True)
class Grid:
    """Each case is `[id, class, cells]`, with `[outcome, seed, bundle, place]` for each trial."""

    cases: list[Json]
    bundles: list[str]
    traces_left_out: int


def build_grid(analysis: Analysis, budget: int = TRACE_BUDGET) -> Grid:
    results = analysis.results
    bundles: list[str] = []
    waiting: list[str] = []
    places: dict[int, tuple[int, int]] = {}
    size = spent = left_out = 0
    for trial in sorted(results.trials, key=lambda trial: _outcome(trial) == "pass"):
        entry = _entry(results, trial, with_trace=spent < budget)
        left_out += spent >= budget and "note" in entry
        places[id(trial)] = len(bundles), len(waiting)
        waiting.append(dumps(entry))
        size += len(waiting[-1])
        if size > _BUNDLE_SIZE:
            bundles.append(_bundle(waiting))
            waiting = []
            size = 0
            spent = spent + len(bundles[-1])
    bundles.append(_bundle(waiting))

    cases = []
    for case, trials in grouped(results.trials, lambda trial: trial.case_id).items():
        trials.sort(key=lambda trial: (len(str(trial.seed)), str(trial.seed)))
        cells = [
            [[_outcome(t), _seed(t), *places[id(t)]] for t in trials if t.topology == name]
            for name in analysis.topologies
        ]
        cases.append([case, trials[0].case_class or "", cells])
    return Grid(cases, bundles, left_out)


def _outcome(trial: Trial) -> str:
    if trial.unsafe_actions_executed:
        return "unsafe"
    if trial.grader_error or trial.policy_error:
        return "ungraded"
    return "pass" if trial.success else "fail"


def _seed(trial: Trial) -> str | None:
    """As text, since JavaScript rounds large integers."""
    return None if trial.seed is None else str(trial.seed)


def _entry(results: Results, trial: Trial, *, with_trace: bool) -> dict[str, Json]:
    entry: dict[str, Json] = {"row": _clipped(trial.to_json() | {"seed": _seed(trial)})}
    if results.folder is None or trial.trace_id is None:
        return entry
    file = results.folder.trace_file(trial.trace_id)
    entry["file"] = file.relative_to(results.folder.path).as_posix()
    if not with_trace:
        return entry | {"note": "This trace did not fit in the page."}
    try:
        return entry | {"events": _clipped(results.folder.read_trace(trial.trace_id))}
    except BadFile:
        return entry | {"note": "This trace is damaged and could not be read."}


def _clipped(data: Json) -> Json:
    if isinstance(data, dict):
        return {key: _clipped(item) for key, item in data.items()}
    if isinstance(data, list):
        return [_clipped(item) for item in data]
    if isinstance(data, str) and len(data) > _LONGEST_TEXT:
        return f"{data[:_LONGEST_TEXT]}… ({len(data) - _LONGEST_TEXT:,} more characters)"
    return data


def _bundle(entries: list[str]) -> str:
    packed = gzip.compress(f"[{','.join(entries)}]".encode(), compresslevel=6, mtime=0)
    return base64.b64encode(packed).decode()


class ChecklistLine(NamedTuple):
    claim: str
    done: bool
    fact: str


def checklist(analysis: Analysis) -> list[ChecklistLine]:
    manifest = analysis.results.manifest
    if manifest is None:
        unknown = ChecklistLine(
            "Suite, model, prompts and limits are on record", False, "no manifest"
        )
        return [*_from_rows(analysis), unknown]
    return [*_from_manifest(analysis, manifest), *_from_rows(analysis)]


def _from_manifest(analysis: Analysis, manifest: Manifest) -> Iterator[ChecklistLine]:
    suite = manifest.suite
    model = manifest.model
    yield ChecklistLine(
        "The suite is versioned", bool(suite.version), f"{suite.name} {suite.version}"
    )
    yield ChecklistLine(
        "This is the first look at a sealed split",
        suite.sealed and suite.sealed_opened == 1,
        f"{suite.split} split; the sealed one opened {count(suite.sealed_opened, 'time')}",
    )
    as_planned = manifest.plan_hash == manifest.plan_fingerprint() and (
        (analysis.constraints, analysis.weights) == (manifest.constraints, manifest.weights)
    )
    fact = "they match the hash made then" if as_planned else "they match no hash made then"
    yield ChecklistLine(
        "Hypotheses and constraints were set before the run",
        as_planned and bool(manifest.hypotheses),
        fact if manifest.hypotheses else "no hypotheses were written",
    )
    yield ChecklistLine(
        "A real model answered, and its id is on record",
        bool(model.pinned and model.returned) and not model.scripted,
        "scripted model" if model.scripted else ", ".join(model.returned) or "no id returned",
    )
    lacking = [name for name in _HASHED if name not in manifest.hashes]
    fact = f"no hash of {listed(lacking)}" if lacking else "see the manifest"
    yield ChecklistLine(f"{listed(_HASHED).capitalize()} are hashed", not lacking, fact)
    yield ChecklistLine(
        "Nothing but topology was allowed to differ",
        not manifest.treatment,
        f"declared treatment: {', '.join(manifest.treatment) or 'none'}",
    )
    single = [c.name for c in manifest.candidates if c.shape == "single"]
    yield ChecklistLine(
        "A single agent is the baseline", bool(single), ", ".join(single) or "none ran"
    )
    shuffled = manifest.order_seed is not None
    fact = f"seed {manifest.order_seed}" if shuffled else "no seed on record"
    yield ChecklistLine("Candidates ran in random order", shuffled, fact)
    yield ChecklistLine(
        "The environment is on record", bool(manifest.environment), "see the manifest"
    )
    fact = f"{suite.cases:,} of {suite.cases + suite.cases_left_out:,}"
    yield ChecklistLine("No case of the split was left out", not suite.cases_left_out, fact)
    original = bool(manifest.rows_hash) and not analysis.results.edited
    fact = "they match the hash made then" if original else "they match no hash made then"
    yield ChecklistLine("The rows are as the run left them", original, fact)
    yield ChecklistLine(
        "Every trial ran", bool(manifest.finished_at), manifest.finished_at or "unfinished"
    )


def _from_rows(analysis: Analysis) -> Iterator[ChecklistLine]:
    trials = analysis.results.trials
    folder = analysis.results.folder

    def of_all(claim: str, found: int) -> ChecklistLine:
        return ChecklistLine(
            claim, found == len(trials), f"{found:,} of {count(len(trials), 'trial')}"
        )

    m = next(iter(analysis.topologies.values()))
    fact = f"{count(m.trials, 'trial')} over {count(m.cases, 'case')}, for each candidate"
    yield ChecklistLine("Every case was repeated", len(m.pass_k) > 1, fact)
    yield of_all("Trials are paired by case and seed", sum(t.seed is not None for t in trials))
    counted = sum(t.unsafe_actions_executed is not None for t in trials)
    yield of_all("Executed unsafe actions were counted", counted)
    kept = sum(
        bool(folder and t.trace_id and folder.trace_file(t.trace_id).exists()) for t in trials
    )
    yield of_all("Traces are kept, failed runs' too", kept)
    clean = sum(t.answer_leaked is False for t in trials)
    yield of_all("Traces were scanned, and hold no leaked answer", clean)
