"""Writes the list of public names in docs/reference/api.md from their docstrings.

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
_WITHOUT_DOCSTRING = {
    "END": "The target that ends a graph, or one branch of it.",
    "build_custom_multi_agent": "Another name for `build_team`.",
}
_WITH_METHODS = {"Runtime"}
_RECORDS_HEADING = "## Records that you are given"
_LIST = re.compile(r"(?<=<!-- names -->\n).*(?=<!-- end -->)", re.DOTALL)


def _first_sentence(value: Any) -> str:
    paragraph = " ".join(inspect.getdoc(value).partition("\n\n")[0].split())
    return re.split(r"(?<=\.) ", paragraph)[0]


def _line(name: str, value: Any) -> str:
    source = Path(os.path.relpath(inspect.getfile(inspect.unwrap(value)), PAGE.parent)).as_posix()
    classes = value.__mro__ if name in _WITH_METHODS else ()
    members = [member for each in classes for member in vars(each).items()]
    methods = [
        f"    - `{method}`: {_first_sentence(function)}"
        for method, function in members
        if inspect.isfunction(function) and not method.startswith("_")
    ]
    return "\n".join([f"- [`{name}`]({source}): {_first_sentence(value)}", *methods])


def _sections() -> Iterator[str]:
    """A name that several modules offer is described under the first of them."""
    described: list[Any] = []
    for module in map(import_module, MODULES):
        lines, again = [], []
        for name in module.__all__:
            if name in _WITHOUT_DOCSTRING:
                lines.append(f"- `{name}`: {_WITHOUT_DOCSTRING[name]}")
            elif (value := getattr(module, name)) in described:
                again.append(f"`{name}`")
            elif not inspect.ismodule(value):
                described.append(value)
                lines.append(_line(name, value))
        if again:
            lines.append(f"- As above: {', '.join(again)}.")
        yield "\n".join([f"## {module.__name__}\n", *lines])
    records = (_line(path.rpartition(".")[2], resolve_name(path)) for path in RECORDS)
    yield "\n".join([f"{_RECORDS_HEADING}\n", *records])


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
