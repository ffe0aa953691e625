"""Write the stored results into docs/measurements.md and the README. It measures nothing.

    python -m benchmarks.publish

Each source gives `blocks()`, Markdown by the name of its marker on the page, and `headlines()`,
its rows of the README's table.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

from benchmarks.markdown import table

ROOT = Path(__file__).parent.parent
SOURCES = [
    "desk.figures",
    "judges.figures",
    "airline",
    "needless",
    "scale.backtest",
    "interfaces",
    "soaks.figures",
    "drills.figures",
    "table",
    "gateway",
]
_MARKED = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)


def filled(page: Path, blocks: Mapping[str, str]) -> str:
    text = page.read_text("utf-8")
    if unmatched := set(_MARKED.findall(text)) ^ set(blocks):
        raise SystemExit(f"{page.name}: each of {sorted(unmatched)} needs a marker and a source.")
    return _MARKED.sub(lambda it: f"<!-- {it[1]} -->\n\n{blocks[it[1]]}\n\n<!-- end -->", text)


def pages() -> dict[Path, str]:
    """Each page as it should stand."""
    sources = [import_module(f"benchmarks.{name}") for name in SOURCES]
    blocks = {name: text for source in sources for name, text in source.blocks().items()}
    rows = [row for source in sources for row in source.headlines()]
    wanted = {
        ROOT / "docs" / "measurements.md": blocks,
        ROOT / "README.md": {"headlines": table(("Measure", "Result", "Model"), rows)},
    }
    return {page: filled(page, its_blocks) for page, its_blocks in wanted.items()}


if __name__ == "__main__":
    for path, content in pages().items():
        path.write_text(content, "utf-8")
