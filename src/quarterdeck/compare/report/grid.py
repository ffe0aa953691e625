"""The data behind the page's case grid.

The grid itself is small. Rows and traces go in compressed bundles that the page opens on a click,
so ten thousand trials cost the browser little until someone looks at one.
"""

from __future__ import annotations

import base64
import gzip
from dataclasses import dataclass

from quarterdeck.compare.analysis import Analysis
from quarterdeck.compare.measures import grouped
from quarterdeck.compare.reading import Results
from quarterdeck.compare.records import Trial
from quarterdeck.files import BadFile
from quarterdeck.values.codec import Json, dumps

TRACE_BUDGET = 16 * 2**20
"""The compressed bytes after which a page takes no more traces. Failed trials go in first."""
_BUNDLE_SIZE = 2**19
_LONGEST_TEXT = 4000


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
            waiting, size, spent = [], 0, spent + len(bundles[-1])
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
