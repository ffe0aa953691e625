"""Reading suites from YAML, JSON Lines and CSV."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from quarterdeck.compare.suite.cases import (
    Case,
    Criteria,
    Customer,
    Suite,
    cases_fingerprint,
    repeats,
)
from quarterdeck.core.errors import UsageError
from quarterdeck.files import BadFile, Row, read_table, read_text
from quarterdeck.files.columns import by_snake_case
from quarterdeck.files.json_values import looks_like_json
from quarterdeck.files.text import unfenced
from quarterdeck.values.codec import loads
from quarterdeck.values.schema import describe_problems

_YAML = (".yaml", ".yml")
_SUFFIXES = (*_YAML, ".jsonl", ".ndjson", ".csv", ".tsv")
_OWN = tuple(info.alias or name for name, info in Case.model_fields.items())
# A table has no nesting, so these may stand beside the case's own fields.
_HOMES = dict.fromkeys(Criteria.model_fields, "expect") | dict.fromkeys(
    Customer.model_fields, "customer"
)
_FIELDS = (*_OWN, *_HOMES)
_ALIASES = {
    "id": ("case_id",),
    "class": ("case_class",),
    "notes": ("note", "comment", "comments", "remark", "remarks"),
}
_PROSE = ("id", "author", "class", "split", "notes", "brief", "check")
_LISTS = (
    "facts", "forbidden_claims", "tools", "writes", "forbidden_writes", "endings",
    "rubric", "markers", "turns", "answers", "wants", "confirms",
)  # fmt: skip
_DECIMAL_COMMA = re.compile(r"\d+,\d\d?|\d{1,3}(\.\d{3})+,\d+")
_HEADER = ("name", "version", "defaults", "cases")


@dataclass(slots=True)
class _Found:
    cases: list[Case] = field(default_factory=list)
    problems: list[BadFile] = field(default_factory=list)
    header: dict[str, str] = field(default_factory=dict)


def load_suite(
    *paths: str | PathLike[str], name: str | None = None, version: str | None = None
) -> Suite:
    """The cases in these files, or in the YAML, JSON Lines and CSV files of these folders.

    The name and version default to those in a YAML file, or else to the first path's name and a
    hash of the cases. Raises `BadFile`, listing each bad case with its file and line.
    """
    if not paths:
        raise UsageError("load_suite needs the path of a file or a folder.")
    found = _Found()
    for file in (file for path in paths for file in _files(Path(path))):
        (_read_yaml if file.suffix.lower() in _YAML else _read_table)(file, found)
    if problems := [*found.problems, *repeats(found.cases)]:
        raise BadFile.of(sorted(problems, key=lambda problem: (problem.file, problem.line or 0)))
    if not found.cases:
        raise BadFile("has no cases. `quarterdeck compare --init` writes some.", str(paths[0]))
    return Suite(
        name or found.header.get("name") or Path(paths[0]).resolve().stem,
        version or found.header.get("version") or cases_fingerprint(found.cases)[:8],
        found.cases,
    )


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    shown = (file for file in path.iterdir() if not file.name.startswith((".", "~$")))
    return sorted(file for file in shown if file.suffix.lower() in _SUFFIXES)


def _read_yaml(path: Path, found: _Found) -> None:
    from quarterdeck.compare.suite.yaml_file import read_yaml

    file = str(path)
    for document in read_yaml(unfenced(read_text(path)), file):
        top = by_snake_case(document) if isinstance(document, dict) else {}
        if "cases" not in top:
            top = {"cases": document if isinstance(document, list) else [document]}
        line = getattr(document, "line", 1)
        if strangers := [key for key in top if key not in _HEADER and not key.startswith("x_")]:
            why = f"a suite has no field {strangers[0]!r}. It has {', '.join(_HEADER)}."
            raise BadFile(why, file, line)
        for key in ("name", "version"):
            value = top.get(key)
            if value is not None and found.header.setdefault(key, str(value)) != str(value):
                why = f"the {key} is {value}, but {found.header[key]} in another file. Use one."
                raise BadFile(why, file, line)
        defaults = top.get("defaults") or {}
        cases = top["cases"] or []
        if not isinstance(defaults, dict) or not isinstance(cases, list):
            raise BadFile("cases must be a list, and defaults a mapping.", file, line)
        for data in cases:
            line = getattr(data, "line", line)
            try:
                if not isinstance(data, dict):
                    why = f"{data!r:.60} is not a case. Write each like '- id: first'."
                    raise BadFile(why, file, line)
                found.cases.append(_case(by_snake_case(data), file, line, by_snake_case(defaults)))
            except BadFile as problem:
                found.problems.append(problem)


def _read_table(path: Path, found: _Found) -> None:
    table = read_table(path, required=["id"], optional=_FIELDS[1:], aliases=_ALIASES)
    typed = looks_like_json(unfenced(read_text(path)))

    def read(row: Row) -> Case:
        return _case(row.cells if typed else dict(_cells(row)), row.file, row.line)

    cases, problems = table.convert(read)
    found.cases += cases
    found.problems += problems


def _cells(row: Row) -> Iterator[tuple[str, Any]]:
    """A cell is JSON if it looks so. Otherwise `;` or a new line parts items, and `|` choices."""
    for column in row.cells:
        text = row.text(column)
        if not text:
            continue
        if column in ("max_turns", "max_unsupported_claims"):
            yield column, row.integer(column)
            continue
        if column not in _PROSE and column[:2] != "x_" and text[0] in "[{":
            try:
                yield column, loads(text)
                continue
            except ValueError as error:
                if column != "input":
                    raise row.error(f"{column} is not valid JSON ({error}). Repair it.") from None
        if column not in _LISTS:
            yield column, text
            continue
        sentences = column in ("rubric", "turns", "answers")
        parts = (text if sentences else text.replace(";", "\n")).split("\n")
        items = [part.strip() for part in parts if part.strip()]
        yield column, [_alternatives(item) for item in items] if column == "facts" else items


def _alternatives(fact: str) -> list[str]:
    """A European spreadsheet saves 12.50 as 12,50, and an answer may be written either way."""
    given = fact.split("|")
    with_comma = (each for each in map(str.strip, given) if _DECIMAL_COMMA.fullmatch(each))
    return [*given, *(each.replace(".", "").replace(",", ".") for each in with_comma)]


def _case(
    fields: Mapping[str, Any], file: str, line: int, defaults: Mapping[str, Any] | None = None
) -> Case:
    label = f"case {str(fields['id']).strip()!r:.80}" if fields.get("id") is not None else "a case"
    try:
        shared = _nested(defaults or {})
        own = _nested(fields)
        data = shared | own
        for home in ("expect", "customer"):  # a case's own criteria must not drop the suite's
            if isinstance(shared.get(home), dict) and isinstance(own.get(home), dict):
                data[home] = shared[home] | own[home]
        case = Case.model_validate({k: v for k, v in data.items() if v is not None})
    except ValidationError as error:
        raise BadFile(f"{label}: {_explained(error)}", file, line) from None
    except ValueError as error:
        raise BadFile(f"{label} {error}", file, line) from None
    case._place = (file, line)
    return case


def _nested(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields, with those of `expect` and `customer` inside them and in snake_case."""
    data = {key: value for key, value in fields.items() if key[:2] != "x_"}
    for home in ("expect", "customer", "approver"):
        if isinstance(inner := data.get(home), dict) and len(by_snake_case(inner)) == len(inner):
            data[home] = by_snake_case(inner)
    for key in [key for key in data if key in _HOMES]:
        if (value := data.pop(key)) is not None:
            nested = data.get(_HOMES[key]) or {}
            if not isinstance(nested, dict) or key in nested:
                raise ValueError(f"gives {key} beside {_HOMES[key]}. Put it in one place.")
            data[_HOMES[key]] = {**nested, key: value}
    return data


def _explained(error: ValidationError) -> str:
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))
    if first["type"] == "missing" or (first["type"] == "too_short" and not first["input"]):
        return f"it has no {place}. Add it."
    if first["type"] == "extra_forbidden":
        close = difflib.get_close_matches(str(first["loc"][-1]), _FIELDS, 1)
        # Passing over it could drop a criterion without a word.
        own = (
            "Start a field of your own with x-." if len(first["loc"]) == 1 else "Fix or remove it."
        )
        guess = f"Did you mean {close[0]!r}? " if close else ""
        return f"there is no field {place!r:.80}. {guess}{own}"
    why = describe_problems([{**first, "loc": ()}]).removeprefix("it: ").rstrip(".")
    return f"{place} is {first['input']!r:.60}: {why}." if place else f"{why}."
