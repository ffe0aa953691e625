"""An analysis as people and programs read it: terminal, web page, rows and JUnit XML."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from quarterdeck.compare.analysis import Analysis
from quarterdeck.compare.folder import ResultsFolder
from quarterdeck.compare.gate import Gate
from quarterdeck.compare.report.exports import write_junit, write_rows_csv, write_rows_jsonl
from quarterdeck.core.errors import UsageError


def write_files(
    analysis: Analysis,
    gate: Gate | None = None,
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
