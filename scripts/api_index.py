"""Writes the list of public names in docs/reference/api.md, each linked to its source.

    python -m scripts.api_index

It is also a hook of mkdocs, which puts whole signatures and docstrings in the list's place.
"""

import inspect
import os
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "reference" / "api.md"
MODULES = [
    "quarterdeck",
    "quarterdeck.errors",
    "quarterdeck.teams",
    "quarterdeck.models",
    "quarterdeck.testing",
    "quarterdeck.compare",
    "quarterdeck.guard",
    "quarterdeck.guard.langgraph",
    "quarterdeck.guard.openai_agents",
    "quarterdeck.guard.pydantic_ai",
    "quarterdeck.files",
    "quarterdeck.serve",
    "quarterdeck.integrations.temporal",
    "quarterdeck.integrations.mcp",
    "quarterdeck.integrations.a2a",
    "quarterdeck.integrations.otel",
]
# What callers are given and never make, each with its options for mkdocstrings.
RECORDS = {
    "quarterdeck.core.results.Problem": "",
    "quarterdeck.core.results.Exchange": "",
    "quarterdeck.core.results.EarlierWrite": "",
    "quarterdeck.core.store.RunInfo": "",
    "quarterdeck.tools.allowances.Exceeded": "",
    "quarterdeck.core.store.Freeze": "",
    "quarterdeck.core.store.LedgerEntry": "",
    "quarterdeck.stores.archive.Erased": "",
    "quarterdeck.stores.transfer.Transferred": "",
    "quarterdeck.compare.results.Results": "",
    "quarterdeck.compare.harness.endpoint.Endpoint": "members: [base_url]",
}
_RECORDS_HEADING = "## Records that you are given"
_LIST = re.compile(r"(?<=<!-- names -->\n).*(?=<!-- end -->)", re.DOTALL)


def _link(name: str, value: Any) -> str:
    if isinstance(value, str):  # a constant, which does not know its source
        return f"`{name}`"
    source = Path(os.path.relpath(inspect.getfile(inspect.unwrap(value)), PAGE.parent)).as_posix()
    return f"[`{name}`]({source})"


def _section(heading: str, values: dict[str, Any]) -> str:
    links = [_link(name, value) for name, value in values.items() if not inspect.ismodule(value)]
    return f"{heading}\n\n" + ",\n".join(links)


def _sections() -> Iterator[str]:
    for module in map(import_module, MODULES):
        public = {name: getattr(module, name) for name in module.__all__}
        yield _section(f"## {module.__name__}", public)
    records = {path.rpartition(".")[2]: resolve_name(path) for path in RECORDS}
    yield _section(_RECORDS_HEADING, records)


def _with(page: str, parts: list[str]) -> str:
    return _LIST.sub(lambda _: "\n" + "\n\n".join(parts) + "\n\n", page)


def written() -> str:
    """The page as it should stand in the repository."""
    return _with(PAGE.read_text("utf-8"), list(_sections()))


def on_page_markdown(markdown: str, **_: Any) -> str:
    directive = "::: {}\n    options: {{ {} }}".format
    modules = [directive(name, "heading_level: 2, show_root_full_path: true") for name in MODULES]
    return _with(markdown, [*modules, _RECORDS_HEADING, *map(directive, RECORDS, RECORDS.values())])


if __name__ == "__main__":
    PAGE.write_text(written(), "utf-8")
