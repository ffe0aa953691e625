"""Reading a table, whatever its format: its rows, and their cells as typed values."""

from __future__ import annotations

import datetime
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from os import PathLike
from typing import TypeVar

from quarterdeck.files import cells
from quarterdeck.files.columns import Columns, MissingColumn
from quarterdeck.files.delimited import read_delimited
from quarterdeck.files.json_values import looks_like_json, read_objects
from quarterdeck.files.text import BadFile, read_text, unfenced
from quarterdeck.values.codec import Json, dumps

T = TypeVar("T")

_INVISIBLE = re.compile("[\x00\xad\u200b\u200e\u200f\u2060\ufeff]")


class Conventions:
    """What a file's clear cells say about its unclear ones, worked out when first asked."""

    def __init__(self, rows: Iterable[Mapping[str, Json]], *, point_by_default: bool) -> None:
        self._rows = rows
        self._point_by_default = point_by_default
        self._marks: dict[str | None, set[cells.Mark]] = {}
        self._orders: dict[str, set[cells.Order]] = {}
        self._dotted: dict[str, bool] = {}

    def mark(self, column: str, text: str) -> cells.Mark | None:
        shown = self._marks_in(column)
        if not shown and self._point_by_default and "." in text:
            shown = self._marks_in(None) | {"."}
        shown = shown or self._marks_in(None)
        return next(iter(shown)) if len(shown) == 1 else None

    def order(self, column: str) -> cells.Order | None:
        if column not in self._orders:
            self._orders[column] = self._shown(column, cells.order_shown)
        shown = self._orders[column]
        return next(iter(shown)) if len(shown) == 1 else None

    def has_dotted_ids(self, column: str) -> bool:
        if column not in self._dotted:
            ids = (str(row.get(column)).strip() for row in self._rows)
            self._dotted[column] = any(map(cells.is_dotted_id, ids))
        return self._dotted[column]

    def _marks_in(self, column: str | None) -> set[cells.Mark]:
        if column not in self._marks:
            self._marks[column] = self._shown(column, cells.mark_shown)
        return self._marks[column]

    def _shown(self, column: str | None, read: Callable[[str], T | None]) -> set[T]:
        texts = {
            value.strip()
            for row in self._rows
            for value in (row.values() if column is None else [row.get(column)])
            if isinstance(value, str) and len(value) < 40
        }
        return {shown for text in texts if (shown := read(text)) is not None}


@dataclass(frozen=True, slots=True)
class Row:
    """A table's row. `cells` maps snake_case column names to text, or to a JSON file's values.

    The typed readers give None for a cell that is absent, empty or says N/A, and raise `BadFile`
    for one that is wrong or ambiguous.
    """

    file: str
    line: int
    cells: Mapping[str, Json]
    _conventions: Conventions = field(repr=False, compare=False)

    @property
    def where(self) -> str:
        """The file and the line, for a message."""
        return f"{self.file}, line {self.line}"

    def error(self, message: str) -> BadFile:
        """An error about this row, to raise or to collect."""
        return BadFile(message, self.file, self.line)

    def text(self, column: str) -> str:
        """The cell as written, less surrounding space, so ids keep their zeros. "" if absent."""
        value = self.cells.get(column)
        if value is None:
            return ""
        if isinstance(value, float) and not math.isfinite(value):
            return repr(value)  # as JSON it would be null, and so read as missing
        return value.strip() if isinstance(value, str) else dumps(value)

    def label(self, column: str) -> str:
        """A name to match or group by: `text`, less the differences that nobody can see."""
        return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", self.text(column))).split())

    def identifier(self, column: str) -> str:
        """An id: `label`, less what a program that took it for a number has added, as in 1041.0."""
        text = self.label(column)
        try:
            return cells.parse_id(text, dotted=self._conventions.has_dotted_ids(column))
        except ValueError as error:
            raise self.error(f"{column} {text[:60]!r} {error}") from None

    def flag(self, column: str) -> bool | None:
        """True or false, yes or no, 1 or 0."""
        return self._parse(column, cells.parse_flag)

    def date(self, column: str) -> datetime.date | None:
        """A date. The column's other cells settle whether day or month comes first."""
        order = self._conventions.order(column)
        return self._parse(column, lambda text: cells.parse_date(text, order))

    def number(self, column: str) -> float | None:
        """A finite number. 85% is 0.85."""

        def parse(text: str) -> float:
            scale = 100 if text.endswith("%") else 1
            value = float(self._decimal(column, text.removesuffix("%")) / scale)
            if not math.isfinite(value):
                raise ValueError("is too large. Check the cell.")
            return value

        return self._parse(column, parse)

    def integer(self, column: str) -> int | None:
        """A whole number."""

        def parse(text: str) -> int:
            value = self._decimal(column, text, whole=True)
            if value != value.to_integral_value():
                raise ValueError("is not a whole number. Write it like 1234.")
            return int(value)

        return self._parse(column, parse)

    def money(self, column: str, currency: str | None = None) -> Decimal | None:
        """An exact amount. Given `currency` (as "USD"), a cell that names another is refused."""

        def parse(text: str) -> Decimal:
            if currency and (named := cells.currency_of(text)) not in (None, currency):
                raise ValueError(f"is in {named}. Convert it to {currency}.")
            return self._decimal(column, cells.without_currency(text))

        return self._parse(column, parse)

    def _decimal(self, column: str, text: str, *, whole: bool = False) -> Decimal:
        if type(self.cells[column]) in (int, float) and "inf" not in text:
            return Decimal(repr(self.cells[column]))
        if text.isascii() and text.isdigit():
            return Decimal(text)
        return cells.parse_number(text, self._conventions.mark(column, text), whole=whole)

    def _parse(self, column: str, parse: Callable[[str], T]) -> T | None:
        text = self.text(column)
        if text.casefold() in cells.MISSING:
            return None
        try:
            if len(text) > 100:
                raise ValueError("is too long for this column. Check the cell.")
            return parse(text)
        except ValueError as error:
            raise self.error(f"{column} {text[:60]!r} {error}") from None


@dataclass(frozen=True, slots=True)
class Table:
    """The rows that could be read, and an error for each that could not."""

    file: str
    columns: tuple[str, ...]
    rows: tuple[Row, ...]
    problems: tuple[BadFile, ...]

    def convert(self, read: Callable[[Row], T]) -> tuple[list[T], list[BadFile]]:
        """`read` of each good row, and in line order every problem, those it raises included."""
        values = []
        problems = list(self.problems)
        for row in self.rows:
            try:
                values.append(read(row))
            except BadFile as problem:
                problems.append(problem)
        return values, sorted(problems, key=lambda problem: problem.line or 0)


def read_table(
    path: str | PathLike[str],
    *,
    required: Iterable[str] = (),
    optional: Iterable[str] = (),
    may_be_empty: Collection[str] = (),
    aliases: Mapping[str, Sequence[str]] | None = None,
    headings: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> Table:
    """Read CSV, TSV, JSON Lines or a JSON array.

    Name columns in snake_case: headings match whatever their case, spacing and punctuation, and
    `aliases` gives a column's other headings, best first. `headings` gives the one heading that a
    column has in this file. Columns not named are kept too.

    A row that is malformed, or leaves empty a `required` column that is not in `may_be_empty`,
    goes into `Table.problems` and the rest are read. `BadFile` is raised only when the file as a
    whole cannot be read.
    """
    file = str(path)
    text = unfenced(read_text(path, encoding=encoding))
    columns = Columns(required, optional, aliases or {}, headings or {})
    names: list[str]
    found: Sequence[tuple[int, Mapping[str, Json]] | BadFile]
    if looks_like_json(text) or file.lower().endswith((".json", ".jsonl", ".ndjson")):
        separator = ","
        names = []
        found = list(read_objects(text, file, columns))
    else:
        separator, names, found = read_delimited(text, file, columns)

    records = [item[1] for item in found if not isinstance(item, BadFile)]
    conventions = Conventions(records, point_by_default=separator != ";")
    filled = [name for name in columns.required if name not in may_be_empty]
    rows = []
    problems = []
    for item in found:
        if isinstance(item, BadFile):
            problems.append(item)
            continue
        row = Row(file, item[0], item[1], conventions)
        if empty := [name for name in filled if not row.text(name)]:
            problems.append(row.error(f"no {' or '.join(empty)}. Fill it in, or remove the row."))
        else:
            rows.append(row)
    names = names or list(dict.fromkeys(name for record in records for name in record))
    if records and (missing := [name for name in columns.headings if name not in names]):
        raise MissingColumn(f"has {columns.lacking(missing, names)}", file)
    return Table(file, tuple(names), tuple(rows), tuple(problems))
