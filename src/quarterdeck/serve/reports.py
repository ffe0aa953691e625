"""Comparison results under one folder, and their pages."""

from __future__ import annotations

import tempfile
import threading
from pathlib import Path

from quarterdeck.core.errors import NotFound, QuarterdeckError, UsageError, needs_extra
from quarterdeck.values.codec import Json

# A page has its own inline script, so it is given an origin that can reach nothing of ours.
PAGE_POLICY = (
    "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline'; "
    "style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
)

_DRAWING = threading.Lock()  # matplotlib is not thread-safe


class Reports:
    """The methods block: call them on a thread."""

    def __init__(self, folder: Path | None) -> None:
        if folder is not None and not folder.is_dir():
            raise UsageError(f"{folder} is not a folder. Give the one that holds your results.")
        self.folder = folder and folder.resolve()
        self._summaries: dict[Path, tuple[float, Json]] = {}

    def summaries(self) -> list[Json]:
        """Newest first."""
        found = [{"name": name, **self._summary(path)} for name, path in self._folders().items()]
        return sorted(found, key=lambda summary: summary["updated_at"], reverse=True)

    def page(self, name: str) -> bytes:
        """Drawn from the trials as they are now, so it is never stale."""
        path = self._folders().get(name)
        if path is None:
            raise NotFound(f"There is no report named {name!r:.220}.")
        with needs_extra("compare", "A comparison report"):
            from quarterdeck.compare.analysis import analyse
            from quarterdeck.compare.report.page import write_page
            from quarterdeck.compare.results import read_results

        with _DRAWING, tempfile.TemporaryDirectory() as scratch:
            write_page(page := Path(scratch, "report.html"), analyse(read_results(path)))
            return page.read_bytes()

    def _folders(self) -> dict[str, Path]:
        root = self.folder
        if root is None:
            return {}
        patterns = ("trials.jsonl", "*/trials.jsonl", "*/*/trials.jsonl")
        found = (file.parent for pattern in patterns for file in root.glob(pattern))
        return {(root.name if p == root else p.relative_to(root).as_posix()): p for p in found}

    def _summary(self, path: Path) -> Json:
        changed = max(file.stat().st_mtime for file in path.glob("*.json*"))
        if self._summaries.get(path, (None,))[0] != changed:
            self._summaries[path] = (changed, {"updated_at": changed, **_read_summary(path)})
        return self._summaries[path][1]


def _read_summary(path: Path) -> Json:
    try:
        with needs_extra("compare", "A comparison report"):
            from quarterdeck.compare.analysis import analyse
            from quarterdeck.compare.results import read_results

        analysis = analyse(read_results(path))
    except QuarterdeckError as error:
        return {"problem": str(error)}
    manifest = analysis.results.manifest
    return {
        "statement": analysis.decision.statement,
        "candidates": list(analysis.topologies),
        "trials": len(analysis.results.trials),
        "suite": manifest and manifest.suite.name,
        "models": list(manifest.model.pinned) if manifest else [],
    }
