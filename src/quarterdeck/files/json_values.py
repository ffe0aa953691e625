"""The values in JSON Lines and JSON arrays, read a piece at a time, each with its line."""

from __future__ import annotations

import io
import json
import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple, TextIO

from quarterdeck.files.columns import Columns
from quarterdeck.files.text import BadFile
from quarterdeck.values.codec import Json

_PIECE = 1 << 20
_LONGEST = 1 << 26
_GAP = re.compile(r"(?:[\s,\x1a\x1e\ufeff]+|(?:#|//|```)[^\n]*)*+")
_UNDECODED = re.compile("[\udc80-\udcff]")
_KEY = re.compile(r'\s*[{,]\s*"((?:[^"\\]|\\.)*)"\s*:\s*(?=\S)')
_END = re.compile(r"\s*\}")


class LocatedValue(NamedTuple):
    """`value` is a ValueError if it could not be read. The items of one array share `array`."""

    line: int
    array: int | None
    value: Json


def json_values(
    file: TextIO, lists: Container[str] = (), is_wrapped: bool = False
) -> Iterator[LocatedValue]:
    """Each value at the top of the file, or in an array there. A broken one spoils only itself.

    The file may start with an object that wraps its values, in an array that is named in `lists`.
    Unless that is known, a small object that starts with another key is given whole, since it may
    be a row.
    """
    window = _Window(file)
    arrays = 0
    inside = False
    wrapped = window.skip_gap() == "{" and bool(lists) and window.enter(lists, is_wrapped)
    while first := window.skip_gap():
        if first == ("]" if inside else "["):
            inside = not inside
            arrays = arrays + 1
            window.move_to(window.at + 1)
            if wrapped and not inside:
                wrapped = False
                window.leave()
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

    def enter(self, lists: Container[str], is_wrapped: bool) -> bool:
        """Move to an array in the object that starts here, if it has one of these names."""
        while len(self.text) - self.at < _PIECE and self._read_more():
            pass
        is_small = not is_wrapped and _first_value(self.text[self.at : self.at + _PIECE])
        while True:
            try:
                for place, (key, start) in enumerate(_members(self.text, self.at)):
                    if key in lists and self.text[start] == "[" and not (place and is_small):
                        self.move_to(start)
                        return True
                return False
            except (ValueError, RecursionError):
                if len(self.text) - self.at >= _LONGEST or not self._read_more():
                    return False

    def leave(self) -> None:
        """Pass the rest of the object that was entered, up to anything broken in it."""
        with suppress(ValueError):
            while (first := self.skip_gap()) not in ("", "}"):
                if first == ":":
                    self.move_to(self.at + 1)
                else:
                    self.value()
            self.move_to(self.at + len(first))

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


def _members(text: str, at: int) -> Iterator[tuple[str, int]]:
    """Each key of an object, and where its value starts. Raises ValueError at a cut or a fault."""
    while key := _KEY.match(text, at):
        yield json.loads(f'"{key[1]}"'), key.end()
        _, at = json.JSONDecoder().raw_decode(text, key.end())
    if not _END.match(text, at):
        raise ValueError("the object does not end")


def _first_value(text: str) -> Json:
    try:
        return json.JSONDecoder().raw_decode(text, _start(text))[0]
    except (ValueError, RecursionError):
        return None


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
    for line, value in _rows(text, file, columns):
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


def _rows(text: str, file: str, columns: Columns) -> Iterator[tuple[int, Json]]:
    """An export may hold its rows beside a count, and may be several such pages."""
    first = _first_value(text) if text.startswith("{", _start(text)) else None
    key = _list_of_rows(first, file, columns) if first else None
    lists = () if key is None else (key,)
    for line, array, value in json_values(io.StringIO(text), lists, is_wrapped=True):
        is_page = array is None and isinstance(value, dict) and isinstance(value.get(key), list)
        for row in value[key] if is_page else [value]:
            yield line, row


def _list_of_rows(outer: Mapping[str, Json], file: str, columns: Columns) -> str | None:
    """The key of the list that has the most wanted columns. None if the object is a row itself."""
    lists = {
        key: columns.found_in(list(value[0]) if value else [])
        for key, value in outer.items()
        if isinstance(value, list) and all(isinstance(row, dict) for row in value[:1])
    }
    if not lists or len(outer) == 1:
        return next(iter(lists), None)
    own = columns.found_in([key for key in outer if key not in lists])
    most = max(map(len, lists.values()))
    best = [key for key, found in lists.items() if len(found) == most]
    # A ticket may list its comments, and an export may say {"message": "ok"} beside its tickets.
    if "id" in own or len(own) > 1 or len(own) == most == 1:
        return None
    if not most:
        return best[0] if len(best) == 1 and columns.required and not own else None
    if len(best) > 1:
        why = f"has the lists {best!r:.200}, and any could be the rows. Keep one of them."
        raise BadFile(why, file)
    return best[0]


def _start(text: str) -> int:
    gap = _GAP.match(text)
    return gap.end() if gap else 0
