"""One self-contained HTML page."""

from __future__ import annotations

import base64
import hashlib
import json
from importlib.resources import files
from pathlib import Path

from quarterdeck.compare import wording
from quarterdeck.compare.analysis import Analysis
from quarterdeck.compare.gate import Gate
from quarterdeck.compare.report import charts, tables
from quarterdeck.compare.report.checklist import checklist
from quarterdeck.compare.report.grid import build_grid
from quarterdeck.core.errors import needs_extra
from quarterdeck.core.text import printable
from quarterdeck.files.writing import write_text

with needs_extra("compare", "The report page"):
    from jinja2 import Environment, StrictUndefined


def write_page(path: Path, analysis: Analysis, gate: Gate | None = None) -> None:
    """The page loads nothing, and its security policy lets no script run but its own."""
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    script, manifest = _asset("page.js"), analysis.results.manifest
    page = environment.from_string(_asset("page.html")).generate(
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
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_text(path, page)


def _asset(name: str) -> str:
    return files("quarterdeck.compare.report").joinpath(name).read_text(encoding="utf-8")
