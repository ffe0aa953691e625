"""JSON Lines and JSON arrays, with the line on which each object starts."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator

from quarterdeck.files.columns import Columns
from quarterdeck.files.json_values import GAP, json_values
from quarterdeck.files.text import BadFile
from quarterdeck.values.codec import Json

_WRAPPER = re.compile(r'\{\s*"(?:[^"\\]|\\.)*"\s*:\s*(?=\[\s*\{)')


def looks_like_json(text: str) -> bool:
    return re.match(r'\{\s*["}]|\[\s*[{\]]', text[_start(text) :][:1000]) is not None


def read_objects(
    text: str, file: str, columns: Columns
) -> Iterator[tuple[int, dict[str, Json]] | BadFile]:
    """Each object's line and cells, or its problem."""
    names: dict[tuple[str, ...], list[str]] = {}
    wrapper = _WRAPPER if _is_wrapped(text) else None
    for line, _, value in json_values(io.StringIO(text), wrapper):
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


def _is_wrapped(text: str) -> bool:
    """Whether all of the text is `{"rows": […]}`, under any name."""
    if not (wrapper := _WRAPPER.match(text, _start(text))):
        return False
    try:
        _, after = json.JSONDecoder().raw_decode(text, wrapper.end())
    except (ValueError, RecursionError):
        return False
    return text[after:].strip() == "}"


def _start(text: str) -> int:
    gap = GAP.match(text)
    return gap.end() if gap else 0
