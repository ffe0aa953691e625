"""CSV and its relatives: finding the separator and the header, and splitting records."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from quarterdeck.files.columns import Columns, MissingColumn, snake_case
from quarterdeck.files.text import BadFile
from quarterdeck.files.writing import unguarded

_SEP_LINE = re.compile(r'\s*"?sep=([^"\n])"?[,;\t]*$', re.IGNORECASE | re.MULTILINE)
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_LOOSE_WITHIN = 50  # lines, so that a file full of stray quotes takes linear time

_Cells = tuple[int, list[str] | None]
"""The line on which a record starts, and its cells: None if a quote is not closed."""


def read_delimited(
    text: str, file: str, columns: Columns
) -> tuple[str, list[str], list[tuple[int, dict[str, str]] | BadFile]]:
    """The separator, the column names, and each row's line and cells or its problem."""
    separators = _SEPARATORS
    if declared := _SEP_LINE.match(text):
        separators = declared[1]
        text = "\n" * declared[0].count("\n") + text[declared.end() :]
    # The limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text) + 1, 2**31 - 1)))
    lines = io.StringIO(text + "\n").readlines()
    separator, header_line, headings = _find_header(lines, file, separators, columns)
    try:
        names = columns.names(headings)
    except ValueError as error:
        raise BadFile(str(error), file, header_line) from None

    rows: list[tuple[int, dict[str, str]] | BadFile] = []
    header = [heading.strip() for heading in headings]
    for line, record in _records(lines, separator):
        if line <= header_line:
            continue
        if record is None:
            why = 'a quoted cell is not closed. Close it, and double each quote inside it ("").'
            rows.append(BadFile(why, file, line))
        elif len(_trimmed(record)) > len(names):
            why = (
                f"the row has {len(_trimmed(record))} cells and the header has {len(names)}. "
                f"Put quotes around a cell that contains {separator!r}."
            )
            rows.append(BadFile(why, file, line))
        elif [cell.strip() for cell in _trimmed(record)] != _trimmed(header):  # joined exports
            padded = [*map(unguarded, record), *[""] * (len(names) - len(record))]
            rows.append((line, dict(zip(names, padded, strict=False))))
    return separator, names, rows


def _find_header(
    lines: list[str], file: str, separators: str, columns: Columns
) -> tuple[str, int, list[str]]:
    """The first record with the most wanted columns, or else as wide as most records."""
    best: tuple[tuple[int, ...], str, int, list[str]] | None = None
    for separator in separators:
        head = [(n, r) for n, r in islice(_records(lines, separator), _HEADER_WITHIN) if r]
        widths = Counter(len(record) for _, record in head)
        for line, record in head:
            found = columns.found_in(record)
            named = sum(bool(snake_case(cell[:200])) for cell in record)
            is_usual = widths[len(record)] == max(widths.values())
            is_full = named > 1 and named >= len(_trimmed(record)) - 1
            score = (len(found & {*columns.required}), len(found), is_full, is_usual, -line)
            if best is None or (*score, widths[len(record)], named) > best[0]:
                best = (*score, widths[len(record)], named), separator, line, record
    if best is None:
        raise BadFile("is empty. It needs a header and at least one row.", file)
    _, separator, line, headings = best
    if missing := [name for name in columns.required if name not in columns.found_in(headings)]:
        why = f"the header has {columns.lacking(missing, headings)} Add or rename the column."
        raise MissingColumn(why, file, line)
    return separator, line, headings


def _trimmed(record: list[str]) -> list[str]:
    end = len(record)
    while end and not record[end - 1].strip():
        end -= 1
    return record[:end]


def _records(lines: list[str], separator: str) -> Iterator[_Cells]:
    """Records that are not blank. A stray quote spoils its own line, and swallows no later one."""
    start = 0
    while start < len(lines):
        rest = map(lines.__getitem__, range(start, len(lines)))
        first = start
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for record in reader:
                if _trimmed(record):
                    yield start + 1, record
                start = first + reader.line_num
        except csv.Error:
            # The line that showed the fault may itself begin a good record of several lines.
            end = max(start + 1, first + reader.line_num - 1)
            while start < end:
                cells, taken = _loose_record(lines[start : start + _LOOSE_WITHIN], separator)
                if cells is None or _trimmed(cells):
                    yield start + 1, cells
                start += taken


def _loose_record(lines: list[str], separator: str) -> tuple[list[str] | None, int]:
    """The first record and its number of lines, where a cell may go on after its closing quote.

    Such a cell, like the `"Urgent" please call` of a careless exporter, stays as it was written.
    """
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    record = next(reader)
    pieces = iter("".join(lines[: reader.line_num]).split(separator))
    for number, cell in enumerate(record):
        written = separator.join(islice(pieces, cell.count(separator) + 1)).strip(" \n")
        try:
            [record[number]] = next(csv.reader([written], delimiter=separator, strict=True)) or [""]
        except (csv.Error, ValueError):
            if separator in cell or "\n" in cell:
                return None, 1
            record[number] = written
    return record, reader.line_num
