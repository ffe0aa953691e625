"""CSV and its relatives: finding the separator and the header, and splitting records."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from quarterdeck.files.columns import Columns, snake_case
from quarterdeck.files.text import BadFile
from quarterdeck.files.writing import unguarded

_SEP_LINE = re.compile(r'\s*"?sep=(.)"?[,;\t]*$', re.IGNORECASE | re.MULTILINE)
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50

Record = tuple[int, list[str] | None]
"""The line on which a record starts, and its cells: None if a quote is not closed."""


def read_delimited(
    text: str, file: str, columns: Columns
) -> tuple[str, list[str], list[tuple[int, dict[str, str]] | BadFile]]:
    """The separator, the column names, and each row's line and cells or its problem."""
    separators = _SEPARATORS
    if declared := _SEP_LINE.match(text):
        separators = declared[1]
        text = "\n" * declared[0].count("\n") + text[declared.end() :]
    separator, header_line, headings = _find_header(text, file, separators, columns)
    try:
        names = columns.names(headings)
    except ValueError as error:
        raise BadFile(str(error), file, header_line) from None

    rows: list[tuple[int, dict[str, str]] | BadFile] = []
    header = [heading.strip() for heading in headings]
    for line, record in _records(text, separator):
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
    text: str, file: str, separators: str, columns: Columns
) -> tuple[str, int, list[str]]:
    """The first record with the most wanted columns, or else as wide as most records."""
    best: tuple[tuple[int, ...], str, int, list[str]] | None = None
    for separator in separators:
        head = [(n, r) for n, r in islice(_records(text, separator), _HEADER_WITHIN) if r]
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
        seen = ", ".join(repr(heading.strip()[:30]) for heading in headings[:20])
        raise BadFile(
            f"the header has no column {' or '.join(missing)}; it has {seen}. "
            "Add or rename the column.",
            file,
            line,
        )
    return separator, line, headings


def _trimmed(record: list[str]) -> list[str]:
    end = len(record)
    while end and not record[end - 1].strip():
        end -= 1
    return record[:end]


def _records(text: str, separator: str) -> Iterator[Record]:
    """Records that are not blank.

    The csv module caps a cell's size by a process-wide setting, and lets one stray quote swallow
    every later row. Here that quote spoils its own line only.
    """
    sep = re.escape(separator)
    cell = re.compile(rf' *"((?:[^"]++|"")*+)" *({sep}|\n|\Z)|(?! *")([^{sep}\n]*)({sep}|\n|\Z)')
    # As in `"Urgent" please call`, which careless exporters leave unquoted.
    loose = re.compile(rf'( *"[^"{sep}\n]*"[^{sep}\n]*)({sep}|\n|\Z)')
    start, line = 0, 1
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        record: list[str] | None
        if text.find('"', start, end) < 0:
            record = text[start:end].removesuffix("\n").split(separator)
        else:
            record, position, ending = [], start, separator
            while ending == separator:
                if not (found := cell.match(text, position) or loose.match(text, position)):
                    record = None
                    break
                value, ending = (group for group in found.groups() if group is not None)
                quoted = found.re is cell and found[1] is not None
                record.append(value.replace('""', '"') if quoted else value)
                position = found.end()
            else:
                end = position
        if record is None or _trimmed(record):
            yield line, record
        line += text.count("\n", start, end)
        start = end
