"""Past conversations, and finding them in a log, one at a time."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any

from quarterdeck.core.chat_logs import MessageReader, Step, is_message
from quarterdeck.core.errors import UsageError
from quarterdeck.files import BadFile
from quarterdeck.files.columns import by_snake_case
from quarterdeck.files.json_values import LocatedValue, json_values
from quarterdeck.files.text import open_text
from quarterdeck.values.codec import Json, loads

Log = str | PathLike[str] | Iterable[Mapping[str, Any] | str | PathLike[str]]

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_COLLECTIONS = ("conversations", "threads", "sessions", "data", "rows", "records", "results")
_WRAPPER = re.compile(rf'\{{\s*"(?:{"|".join(_COLLECTIONS)})"\s*:\s*(?=\[)')
_THREAD_IDS = ("conversation_id", "thread_id", "session_id", "chat_id")
_MESSAGES = ("messages", "items", "input")


def read_log(log: Log) -> Generator[Conversation | BadFile]:
    """Each conversation, or what is wrong with it. A file that cannot be opened raises."""
    if isinstance(log, Mapping | str | PathLike):
        log = [log]
    elif not isinstance(log, Iterable):
        raise UsageError(f"conversations must be a path, or dicts with messages, not {log!r:.80}.")
    seen: Counter[str] = Counter()
    for number, found in enumerate(_found(log), 1):
        if isinstance(found, BadFile):
            yield found
            continue
        row, file, items = found
        name = _id(row, "id", *_THREAD_IDS) or f"conversation {number}"
        conversation = Conversation(name, row, file, items[0].line or None)
        seen[name] += 1
        if seen[name] > 1:
            conversation.id = f"{name} ({seen[name]})"
            conversation.note("its id was used before. Keep a conversation's messages together.")
        reader = MessageReader(conversation)
        for place, (message, item) in enumerate(zip(row["messages"], items, strict=True), 1):
            reader.add(message, place, item.line or None)
        reader.finish()
        yield conversation


_Found = tuple[Mapping[str, Any], str, Sequence[LocatedValue]]
"""A row with its `messages`, its file, and the item that each message came in."""


def _found(log: Iterable[Any]) -> Iterator[_Found | BadFile]:
    for number, source in enumerate(log, 1):
        if not isinstance(source, str | PathLike):
            yield from _rows(LocatedValue(0, None, source), f"item {number}")
            continue
        for path in _files(Path(source)):
            with open_text(path) as text:
                yield from _in_file(json_values(text, _WRAPPER), str(path))


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = (file for file in path.rglob("*") if file.suffix.lower() in _SUFFIXES)
    return sorted(file for file in files if file.is_file() and not file.name.startswith("."))


def _in_file(items: Iterable[LocatedValue], file: str) -> Iterator[_Found | BadFile]:
    """Messages that stand alone are one conversation, for as long as they name the same one."""
    thread: tuple[int | None, str] | None = None

    def thread_of(item: LocatedValue) -> tuple[int | None, str] | None:
        nonlocal thread
        if is_message(item.value) and not _messages(item.value, "messages"):
            name = _id(by_snake_case(item.value), *_THREAD_IDS)
            is_same = thread is not None and thread[0] == item.array and not name
            thread = thread if is_same else (item.array, name)
        elif not isinstance(item.value, ValueError) and _is_row(item.value):
            thread = None
        return thread

    for key, group in groupby(items, thread_of):
        if key is None:
            for item in group:
                yield from _rows(item, file)
            continue
        messages = []
        for item in group:
            if isinstance(item.value, ValueError):
                yield BadFile(str(item.value), file, item.line)
            else:
                messages.append(item)
        row = {**messages[0].value, "id": key[1], "messages": [item.value for item in messages]}
        yield row, file, messages


def _is_row(value: Json) -> bool:
    return isinstance(value, list) or (isinstance(value, Mapping) and bool(_all_messages(value)))


def _rows(item: LocatedValue, file: str) -> Iterator[_Found | BadFile]:
    row = {"messages": item.value} if isinstance(item.value, list) else item.value
    if isinstance(row, Mapping):
        if messages := _all_messages(row):
            yield {**by_snake_case(row), **row, "messages": messages}, file, [item] * len(messages)
            return
        if inner := next(filter(None, (_messages(row, key) for key in _COLLECTIONS)), None):
            for each in inner:
                yield from _rows(item._replace(value=each), file)
            return
    why = 'this has no messages. Write each conversation as {"id": …, "messages": […]}.'
    yield BadFile(str(row) if isinstance(row, ValueError) else why, file, item.line or None)


def _all_messages(row: Mapping[str, Any]) -> list[Json]:
    """Those of a row, or of a logged request and its response, or of a LangGraph state."""
    row = by_snake_case(row)
    for key in ("request", "values", "channel_values"):
        if isinstance(row.get(key), Mapping):
            row = {**row[key], **row}
    if isinstance(row.get("input"), str) and not row["input"].lstrip().startswith("[{"):
        row["input"] = [{"role": "user", "content": row["input"]}]
    messages = next(filter(None, (_messages(row, key) for key in _MESSAGES)), [])
    if not messages:
        return []
    if is_message(response := row.get("response")):
        return [*messages, response]
    return [*messages, *_messages(response if isinstance(response, Mapping) else row, "output")]


def _messages(row: Mapping[str, Any], key: str) -> list[Json]:
    value = row.get(key)
    if isinstance(value, str):  # as a database's text column is exported
        try:
            value = loads(value)
        except (ValueError, RecursionError):
            return []
    return list(value) if isinstance(value, list | tuple) else []


def _id(row: Mapping[str, Any], *keys: str) -> str:
    given = next((row[key] for key in keys if row.get(key) not in (None, "")), "")
    return str(int(given) if isinstance(given, float) and given.is_integer() else given).strip()


@dataclass(slots=True)
class Conversation:
    """`row` is what the log holds for it, which the user's own functions get."""

    id: str
    row: Mapping[str, Any]
    file: str = ""
    line: int | None = None
    steps: list[Step] = field(default_factory=list)
    problems: list[BadFile] = field(default_factory=list)

    def at(self, line: int | None) -> str:
        return f"{self.file}, line {line}" if line else self.file

    def note(self, problem: str, line: int | None = None) -> None:
        message = f"conversation {self.id!r:.80}: {problem}"
        self.problems.append(BadFile(message, self.file, line or self.line))
