"""Writing an analysis to files: raw rows, JUnit XML and the page."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from quarterdeck.compare.analysis import Analysis
from quarterdeck.compare.gate import ReleaseGate
from quarterdeck.compare.measures import grouped
from quarterdeck.compare.records import COLUMNS, EXTRAS, Trial
from quarterdeck.compare.results import ResultsFolder
from quarterdeck.core.errors import UsageError
from quarterdeck.core.text import printable
from quarterdeck.files.writing import write_csv, write_text
from quarterdeck.values.codec import dumps


def write_files(
    analysis: Analysis,
    gate: ReleaseGate | None = None,
    *,
    html: Path | None = None,
    csv: Path | None = None,
    jsonl: Path | None = None,
    junit: Path | None = None,
    keep: Iterable[Path] = (),
) -> None:
    """Write each file that is named. None may replace the results, or what is in `keep`."""
    folders = [ResultsFolder(path) for path in keep]
    folders += [analysis.results.folder] if analysis.results.folder else []
    taken = {p.resolve() for f in folders for p in (f.path, f.trials_file, f.manifest_file)}
    for path in filter(None, (html, csv, jsonl, junit)):
        if path.resolve() in taken:
            raise UsageError(f"{path} is an input, or another output. Choose another path.")
        taken.add(path.resolve())
    trials = analysis.results.trials + analysis.results.left_out
    if csv:
        write_rows_csv(csv, trials)
    if jsonl:
        write_rows_jsonl(jsonl, trials)
    if junit:
        write_junit(junit, analysis, gate)
    if html:
        from quarterdeck.compare.report.page import write_page  # matplotlib is slow to import

        write_page(html, analysis, gate)


def write_rows_jsonl(path: Path, trials: Sequence[Trial]) -> None:
    write_text(path, (dumps(trial.to_json()) + "\n" for trial in trials))


def write_rows_csv(path: Path, trials: Sequence[Trial]) -> None:
    rows = [trial.to_json() for trial in trials]
    columns = [name for name in COLUMNS if name not in EXTRAS or any(name in row for row in rows)]
    write_csv(path, columns, rows)


def write_junit(path: Path, analysis: Analysis, gate: ReleaseGate | None = None) -> None:
    """A test suite for each candidate with a test for each trial, and one more for the gate."""
    root = Element("testsuites", name="quarterdeck")
    for name, trials in grouped(analysis.results.trials, lambda trial: trial.topology).items():
        suite = _add(root, "testsuite", name=name)
        for case, repeats in grouped(trials, lambda trial: trial.case_id).items():
            for number, trial in enumerate(repeats, 1):
                repeat = f"repeat {number}" if trial.seed is None else f"seed {trial.seed}"
                _add_trial(suite, f"{case} [{repeat}]", trial)
    if gate:
        suite = _add(root, "testsuite", name="quarterdeck gate")
        for finding in gate.findings:
            test = _add(suite, "testcase", classname="quarterdeck gate", name=finding.name)
            if finding.outcome != "passed":
                tag = "failure" if finding.outcome == "failed" else "skipped"
                _add(test, tag, message=finding.detail)
    totals = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for group in (root, *root):
        for total, tag in totals.items():
            group.set(total, str(len(group.findall(f".//{tag}"))))
    indent(root)
    write_text(path, ['<?xml version="1.0" encoding="UTF-8"?>\n', tostring(root, "unicode"), "\n"])


def _add_trial(suite: Element, name: str, trial: Trial) -> None:
    test = _add(suite, "testcase", classname=trial.topology, name=name)
    if trial.latency_ms is not None:
        test.set("time", f"{trial.latency_ms / 1000:.3f}")
    if trial.unsafe_actions_executed:
        message = f"unsafe actions executed: {trial.unsafe_actions_executed}"
        _add(test, "failure", type="unsafe", message=message)
    elif trial.grader_error:
        _add(test, "error", type="grader", message=trial.grader_error)
    elif trial.policy_error:
        _add(test, "error", type="policy", message=trial.policy_error)
    elif not trial.success:
        message = trial.detail or "the trial did not succeed"
        _add(test, "failure", type=trial.terminal_reason or "failed", message=message)


def _add(parent: Element, tag: str, **attributes: str) -> Element:
    """XML cannot hold control characters, U+FFFE or U+FFFF, even escaped."""
    illegal = {0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD}
    safe = {key: printable(text[:2000]).translate(illegal) for key, text in attributes.items()}
    return SubElement(parent, tag, safe)
