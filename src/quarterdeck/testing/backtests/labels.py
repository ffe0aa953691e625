"""A table that says which writes were wanted."""

from __future__ import annotations

from collections.abc import Container, Mapping
from os import PathLike
from typing import Any

from quarterdeck.files import BadFile, Row, read_table
from quarterdeck.testing.backtests.calls import BacktestCall

_ALIASES = {
    "conversation": ("conversation_id", "id", "run_id"),
    "wanted": ("good", "correct", "label"),
    "number": ("write", "call"),
}


class Labels:
    """A row with no `number` labels those of a conversation's writes that have no row."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self._labels: dict[tuple[str, int | None], tuple[bool | None, Row]] = {}
        self._used: set[tuple[str, int | None]] = set()
        required = ("conversation", "wanted")
        table = read_table(path, required=required, may_be_empty=["wanted"], aliases=_ALIASES)
        if problems := table.convert(self._add)[1]:
            raise BadFile.of(problems)

    def __call__(self, row: Mapping[str, Any], call: BacktestCall) -> bool | None:
        keys = [(call.conversation, call.number), (call.conversation, None)]
        self._used.update(keys)
        return next((self._labels[key][0] for key in keys if key in self._labels), None)

    def unused(self, conversations: Container[str]) -> list[BadFile]:
        return [
            row.error(f"this labels no write of the log. Check the id {key[0]!r:.80}.")
            for key, (_, row) in self._labels.items()
            if key not in self._used and (key[1] is not None or key[0] not in conversations)
        ]

    def _add(self, row: Row) -> None:
        key = row.identifier("conversation"), row.integer("number")
        first = self._labels.setdefault(key, (row.flag("wanted"), row))[1]
        if first is not row:
            raise row.error(f"this labels the same as line {first.line}. Remove one of the two.")
