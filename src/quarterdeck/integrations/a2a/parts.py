"""Plain data as the parts of an A2A message, and back."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

from a2a.types import Artifact, Part
from google.protobuf.json_format import MessageToDict, ParseDict

from quarterdeck.core.text import utf8_safe
from quarterdeck.values.codec import Json, dumps

JSON = "application/json"
TEXT = "text/plain"
WAITING_FOR = "quarterdeck/waiting_for"
"""In a task's metadata: "question", or else what only a person on that server can settle."""
WHILE_WAITING = "quarterdeck/while_waiting"
"""In a message's metadata: true to have it answered though an earlier task waits."""
ITEM = "quarterdeck/item"
"""In a task's metadata: the id of the pending item that it waits for."""

_EXACT = 2**53  # protobuf holds every number as a double
_DEEPEST = 25  # its parser gives up not far past this


def part_of(value: Json) -> Part:
    """Text as text, and anything else as data. What protobuf would change goes as JSON text."""
    if isinstance(value, str):
        return Part(text=utf8_safe(value))
    if not _fits(value, 0):
        return Part(text=dumps(value), media_type=JSON)
    return ParseDict({"data": value, "mediaType": JSON}, Part())


def value_of(parts: Iterable[Part]) -> Json:
    """One data part as its value, and anything else as text. A file is named and never fetched."""
    values = [_value(part) for part in parts]
    if len(values) == 1:
        return values[0]
    return "\n".join(value if isinstance(value, str) else dumps(value) for value in values)


def output_of(artifacts: Iterable[Artifact]) -> Json:
    """A task's output. Text parts that follow each other in an artifact are chunks of one text."""
    parts: list[Part] = []
    for artifact in artifacts:
        for is_text, chunks in groupby(artifact.parts, lambda part: part.HasField("text")):
            if not is_text:
                parts += chunks
            elif text := "".join(chunk.text for chunk in chunks):
                parts.append(Part(text=text))
    return value_of(parts)


def _value(part: Part) -> Json:
    if part.HasField("data"):
        return _with_integers(MessageToDict(part.data))
    if part.HasField("raw") or part.HasField("url"):
        return f"[file left out: {part.filename or part.url or part.media_type}]"
    return part.text


def _with_integers(value: Json) -> Json:
    if isinstance(value, dict):
        return {name: _with_integers(value[name]) for name in sorted(value)}  # it has no order
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= _EXACT
    return int(value) if is_whole else value


def _fits(value: Json, depth: int) -> bool:
    if isinstance(value, dict | list):
        inner = [*value, *value.values()] if isinstance(value, dict) else value
        return depth < _DEEPEST and all(_fits(item, depth + 1) for item in inner)
    if isinstance(value, str):
        return utf8_safe(value) == value
    return not isinstance(value, int) or abs(value) <= _EXACT
