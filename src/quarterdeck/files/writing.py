"""Writing files whole, and CSV in which text stays text, such as the ledger of writes."""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import chain
from pathlib import Path

from quarterdeck.core.errors import needs_extra
from quarterdeck.core.store import LedgerEntry
from quarterdeck.core.text import printable, utf8_safe
from quarterdeck.files.text import BadFile
from quarterdeck.private_files import private
from quarterdeck.values.codec import dumps, encode, shown, to_text

# Where a spreadsheet could see a formula: at a cell's start, and after a semicolon, at which
# Excel splits cells in much of Europe. Apostrophes already there get one more, so it is reversible.
_FORMULA = r"(?='*(?:\s*[=+\-@＝＋－＠]|[\t\r\n]))"
_SPLIT_FORMULA = r"(?='*[=+\-@])"
_GUARD = re.compile(rf"^{_FORMULA}|(?<=;){_SPLIT_FORMULA}")
_UNGUARD = re.compile(rf"^'{_FORMULA}|(?<=;)'{_SPLIT_FORMULA}")
_EXCEL_TEXT = re.compile(r'="([^"]*)"')
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n\ufeff]|^\s|\s$|^[{\[]')

_LEDGER_COLUMNS = (
    "time",
    "tool",
    "outcome",
    "idempotency_key",
    "approvers",
    "team",
    "run_id",
    "caller",
    "args",
    "result",
    "settled_at",
    "confirmed_by",
    "version",
    "model",
    "prompts",
    "changes",
)
_MOST_ARGUMENTS = 500  # columns, since a model may invent the names that an open schema takes


def csv_line(values: Iterable[object]) -> str:
    """One CSV record with its line end. Text that could be a formula gets an apostrophe."""
    return ",".join(map(_cell, values)) + "\r\n"


def write_csv(
    path: str | os.PathLike[str], columns: Sequence[str], rows: Iterable[Mapping[str, object]]
) -> None:
    """Write UTF-8 CSV, with the byte-order mark that Excel needs to read it as such."""
    lines = (csv_line(row.get(column) for column in columns) for row in rows)
    write_text(path, chain(["\ufeff", csv_line(columns)], lines))


def write_text(
    path: str | os.PathLike[str], text: str | Iterable[str], *, is_private: bool = True
) -> None:
    """Write UTF-8, making folders as needed. A failure leaves an earlier file as it was."""
    opener = private if is_private else None
    target = Path(path)
    in_place = target.exists() and not target.is_file()  # a pipe or a device cannot be replaced
    target = target if in_place else target.resolve()
    draft = target if in_place else target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(draft, "w", encoding="utf-8", newline="", opener=opener) as file:
                file.writelines(map(utf8_safe, [text] if isinstance(text, str) else text))
            if not in_place:
                draft.replace(target)
        finally:
            if not in_place:
                draft.unlink(missing_ok=True)
    except OSError as error:
        why = f"cannot be written: {error.strerror}. Choose another path."
        raise BadFile(why, str(path)) from error


def write_html(path: str | os.PathLike[str], template: str, **values: object) -> None:
    """Fill in a Jinja template, in which every value stays text."""
    with needs_extra("compare", "A report's page"):
        from jinja2 import Environment, StrictUndefined

    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    write_text(path, environment.from_string(template).generate(**values))


def unguarded(cell: str) -> str:
    """A cell's text without our apostrophes, or the `="007"` by which exports keep zeros."""
    if cell.startswith('="') and (kept := _EXCEL_TEXT.fullmatch(cell)):
        return kept[1]
    return _UNGUARD.sub("", cell) if "'" in cell else cell


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float | Decimal):
        return str(value)
    if isinstance(value, date):
        return value.isoformat()
    text = _GUARD.sub("'", utf8_safe(value if isinstance(value, str) else to_text(encode(value))))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


async def ledger_csv(pages: Callable[[], AsyncIterator[list[LedgerEntry]]]) -> AsyncIterator[str]:
    """The ledger as CSV, with a column `args.NAME` for each argument that is one plain value.

    The pages are read twice, first for those names, so that a long ledger need not fit in memory.
    """
    names: dict[str, None] = {}
    async for page in pages():
        for entry in page:
            if len(names) < _MOST_ARGUMENTS:
                names |= dict.fromkeys(_plain_arguments(entry))
    columns = list(names)[:_MOST_ARGUMENTS]
    # The byte-order mark has Excel read it as UTF-8.
    yield "\ufeff" + csv_line([*_LEDGER_COLUMNS, *(f"args.{name}" for name in columns)])
    async for page in pages():
        yield "".join(_ledger_line(entry, columns) for entry in page)


def _ledger_line(entry: LedgerEntry, arguments: Sequence[str]) -> str:
    cells = {
        "time": _moment(entry.time),
        "approvers": ", ".join(entry.approvers),
        "caller": _json_cell(entry.caller),
        "args": _json_cell(entry.args),
        "result": _json_cell(entry.result),
        "settled_at": _moment(entry.settled_at),
        "changes": _json_cell(entry.changes or None),
    }
    fixed = (cells.get(name, getattr(entry, name)) for name in _LEDGER_COLUMNS)
    return csv_line([*fixed, *map(_plain_arguments(entry).get, arguments)])


def _plain_arguments(entry: LedgerEntry) -> dict[str, object]:
    """A number stays one. Its text would get an apostrophe if it were negative."""
    found = {}
    for name, value in (entry.args or {}).items():
        is_number = isinstance(value, Decimal) and value.is_finite()
        cell = value if is_number else shown(value)
        if not isinstance(cell, dict | list):
            found[name] = cell
    return found


def _moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def _json_cell(value: object) -> object:
    data = shown(value)
    return dumps(data) if isinstance(data, dict | list) else data
