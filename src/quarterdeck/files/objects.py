"""JSON Lines and JSON arrays, with the line on which each object starts."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from quarterdeck.core.codec import Json
from quarterdeck.files.columns import Columns
from quarterdeck.files.text import BadFile

_GAP = re.compile(r"(?:[\s,\x1e]+|(?:#|//)[^\n]*)*+")
_NEXT_OBJECT = re.compile(r"\n(?=[ \t]*\{)")
_WRAPPER = re.compile(r'\{\s*"(?:[^"\\]|\\.)*"\s*:\s*(?=\[\s*\{)')


def looks_like_json(text: str) -> bool:
    return re.match(r'\{\s*["}]|\[\s*[{\]]', text[_skip(text, 0) :][:1000]) is not None


def read_objects(
    text: str, file: str, columns: Columns
) -> Iterator[tuple[int, dict[str, Json]] | BadFile]:
    """Each object's line and cells, or its problem."""
    names: dict[tuple[str, ...], list[str]] = {}
    for line, value in _values(text):
        try:
            if isinstance(value, ValueError):
                raise value
            if not isinstance(value, dict):
                raise ValueError('this is not a JSON object. Write each row as {"column": value}.')
            keys = tuple(value)
            if keys not in names:
                names[keys] = columns.names(keys)
            yield line, dict(zip(names[keys], value.values(), strict=True))
        except ValueError as error:
            yield BadFile(str(error), file, line)


def _values(text: str) -> Iterator[tuple[int, Json]]:
    decoder = json.JSONDecoder(object_pairs_hook=_unique)
    position, end = _span(text, decoder)
    line, counted = 1, 0
    while (position := _skip(text, position)) < end:
        line += text.count("\n", counted, position)
        counted = position
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            value = _explained(error)
            following = _NEXT_OBJECT.search(text, position)
            position = following.end() if following else end
        yield line, value
    if text.startswith("[", _skip(text, 0)) and not text.rstrip().endswith("]"):
        yield line, ValueError("the array is not closed, so rows may be lost. Export it again.")


def _span(text: str, decoder: json.JSONDecoder) -> tuple[int, int]:
    """Where the rows are: inside `[…]`, inside `{"rows": […]}`, or else everywhere."""
    start, end = _skip(text, 0), len(text.rstrip())
    if text.startswith("[", start):
        return start + 1, end - text.endswith("]", 0, end)
    if wrapper := _WRAPPER.match(text, start):
        try:
            _, after = decoder.raw_decode(text, wrapper.end())
        except (ValueError, RecursionError):
            return start, end
        if text[after:].strip() == "}":
            return wrapper.end() + 1, after - 1
    return start, end


def _skip(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _unique(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    found = dict(pairs)
    if len(found) < len(pairs):
        keys = [key for key, _ in pairs]
        twice = next(key for key in keys if keys.count(key) > 1)
        raise ValueError(f"the key {twice[:60]!r} comes twice. Remove one.")
    return found


def _explained(error: Exception) -> ValueError:
    if isinstance(error, json.JSONDecodeError):
        return ValueError(
            f"this is not valid JSON ({error.msg}: line {error.lineno}, column {error.colno}). "
            "Repair or remove the row."
        )
    if isinstance(error, RecursionError):
        return ValueError("the JSON is nested too deeply. Flatten it.")
    return ValueError(str(error))
