"""The values in JSON Lines and JSON arrays, read a piece at a time, each with its line."""

from __future__ import annotations

import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, TextIO

from quarterdeck.files.columns import Columns
from quarterdeck.files.text import BadFile
from quarterdeck.values.codec import Json

_PIECE = 1 << 16
_LONGEST = 1 << 26
_GAP = re.compile(r"(?:[\s,\x1a\x1e\ufeff]+|(?:#|//|```)[^\n]*)*+")
_UNDECODED = re.compile("[\udc80-\udcff]")
_WRAPPER = re.compile(r'\{\s*"(?:[^"\\]|\\.)*"\s*:\s*(?=\[\s*\{)')


class LocatedValue(NamedTuple):
    """`value` is a ValueError if it could not be read. The items of one array share `array`."""

    line: int
    array: int | None
    value: Json


def json_values(file: TextIO, wrapper: re.Pattern[str] | None = None) -> Iterator[LocatedValue]:
    """Each value at the top of the file, or in an array there. A broken one spoils only itself.

    If the file starts with `wrapper`, its values are those of the array that comes next.
    """
    window = _Window(file)
    arrays = 0
    inside = False
    window.skip_gap()
    if wrapped := wrapper and wrapper.match(window.text, window.at):
        window.move_to(wrapped.end())
    while first := window.skip_gap():
        if first == ("]" if inside else "["):
            if inside and wrapped:
                return
            inside = not inside
            arrays = arrays + 1
            window.move_to(window.at + 1)
            continue
        line = window.line
        array = arrays if inside else None
        try:
            yield LocatedValue(line, array, window.value())
        except ValueError as error:
            began_line = window.indent is not None
            window.skip_broken()
            if inside and not began_line:  # the array was one line, and its end went with it
                inside = False
                error = ValueError(f"{error} The rest of the line was not read.")
            yield LocatedValue(line, array, error)
    if inside:
        why = "the array is not closed, so rows may be lost. Export it again."
        yield LocatedValue(window.line, arrays, ValueError(why))


class _Window:
    """The part of a file that is being read. `indent` is None once a line's first word is past."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._decoder = json.JSONDecoder(object_pairs_hook=_unique)
        self.text = ""
        self.at = 0
        self.line = 1
        self.indent: int | None = 0

    def move_to(self, position: int) -> None:
        passed = self.text[self.at : position]
        _, newline, last = passed.rpartition("\n")
        indent = 0 if newline else self.indent
        self.indent = None if indent is None or last.strip(" \t\ufeff") else indent + len(last)
        self.at = position
        self.line = self.line + passed.count("\n")

    def skip_gap(self) -> str:
        """The next character that means something, or "" at the end."""
        while True:
            gap = _GAP.match(self.text, self.at)
            end = gap.end() if gap else self.at
            if end + 3 < len(self.text) or not self._read_more():
                self.move_to(end)
                return self.text[self.at : self.at + 1]

    def value(self) -> Json:
        while True:
            try:
                value, end = self._decoder.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                is_cut = error.pos + 12 > len(self.text) or error.msg.startswith("Unterminated")
                line = self.line + self.text.count("\n", self.at, error.pos)
                if is_cut and len(self.text) - self.at >= _LONGEST:
                    raise ValueError("this value is over 64 MiB. Split it up.") from None
                if not (is_cut and self._read_more()):
                    why = f"this is not valid JSON ({error.msg.removesuffix(' at')}, line {line})."
                    raise ValueError(f"{why} Repair or remove the row.") from None
            except RecursionError:
                raise ValueError("the JSON is nested too deeply. Flatten it.") from None
            else:
                if not self.text.isascii() and _UNDECODED.search(self.text, self.at, end):
                    raise ValueError("this is not UTF-8 text. Save the file as UTF-8.")
                self.move_to(end)
                return value

    def skip_broken(self) -> None:
        """Go on at the next line that starts a value and is indented no further than this one."""
        start = re.compile(rf"\n(?=[ \t]{{0,{self.indent or 0}}}[\[{{]|\])")
        while not (found := start.search(self.text, self.at)):
            self.move_to(max(self.at, len(self.text) - 200))
            if not self._read_more():
                return self.move_to(len(self.text))
        return self.move_to(found.end())

    def _read_more(self) -> bool:
        more = self._file.read(max(_PIECE, len(self.text) - self.at))
        if more:
            self.text = self.text[self.at :] + more
            self.at = 0
        return bool(more)


def _unique(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(twice, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {twice[:60]!r} comes twice. Remove one.")
    return found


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
    gap = _GAP.match(text)
    return gap.end() if gap else 0
