"""Past conversations, and finding them in a log, one at a time."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from quarterdeck.core.chat_logs import Called, MessageReader, Step, as_data, time_of
from quarterdeck.core.errors import UsageError
from quarterdeck.core.message_shapes import Fields, decoded, is_message
from quarterdeck.files import BadFile
from quarterdeck.files.columns import by_snake_case
from quarterdeck.files.json_values import LocatedValue, json_values
from quarterdeck.files.text import open_text
from quarterdeck.testing.backtests.gathering import Gathering
from quarterdeck.testing.backtests.joining import Joiner, Placed
from quarterdeck.testing.backtests.spans import THREAD_IDS, Span, identifier, spans_in
from quarterdeck.values.codec import Json

Log = str | PathLike[str] | Iterable[Mapping[str, Any] | str | PathLike[str]]

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_COLLECTIONS = (
    "conversations", "threads", "sessions", "data", "rows", "records", "results", "simulations",
    "traces", "runs",
)  # fmt: skip
_MESSAGES = ("messages", "items", "input", "traj", "contents")
_HOLDERS = ("request", "values", "channel_values")


class _Row(NamedTuple):
    """A whole conversation: a row with its `messages`, and the item that each message came in."""

    row: Fields
    file: str
    items: Sequence[LocatedValue]


_Found = _Row | Placed | BadFile


def read_log(log: Log) -> Generator[Conversation | BadFile]:
    """Each conversation, or what is wrong with it. A file that cannot be opened raises.

    Conversations that are spread over several rows or spans come last.
    """
    if isinstance(log, Mapping | str | PathLike):
        log = [log]
    elif not isinstance(log, Iterable):
        raise UsageError(f"conversations must be a path, or dicts with messages, not {log!r:.80}.")
    seen: Counter[str] = Counter()

    def started(name: str, row: Fields, file: str, line: int | None) -> Conversation:
        conversation = Conversation(name, row, file, line)
        seen[name] += 1
        if seen[name] > 1:
            conversation.id = f"{name} ({seen[name]})"
            conversation.note("its id was used before. Keep a conversation's messages together.")
        return conversation

    with tempfile.TemporaryFile() as spool:
        gathering = Gathering(spool)
        first_span = None
        for number, found in enumerate(_found(log), 1):
            if isinstance(found, BadFile):
                yield found
            elif isinstance(found, Placed):
                first_span = first_span or found
                gathering.add(_with_a_trace(found, number))
            else:
                row, file, items = found
                name = _name(row) or f"conversation {number}"
                conversation = started(name, row, file, items[0].line or None)
                reader = MessageReader(conversation)
                for place, (message, item) in enumerate(zip(row["messages"], items, strict=True)):
                    reader.add(message, place + 1, item.line or None)
                yield conversation.finished()
        for name, spans in gathering.conversations():
            row = {k: v for each in spans for k, v in each.span.row.items() if v is not None}
            # A row that turns out to be a whole conversation keeps its own id.
            is_whole = len(spans) == 1 and "messages" in row
            name = (is_whole and _name(row)) or name
            row = row if is_whole else {**row, "id": name}
            conversation = started(name, row, spans[0].file, spans[0].line)
            Joiner(conversation).join(spans)
            yield conversation.finished()
        if first_span and not seen:
            why = "no span here is a model's, a tool's or an agent's by the GenAI conventions."
            yield BadFile(why, first_span.file)


def _with_a_trace(placed: Placed, number: int) -> Placed:
    """A span that names no trace is on its own."""
    if placed.span.trace:
        return placed
    return placed._replace(span=placed.span._replace(trace=f"conversation {number}"))


def _name(row: Fields) -> str:
    if "traj" in row and "task_id" in row:  # τ-bench
        return f"{identifier(row, 'task_id')}-{identifier(row, 'trial') or 0}"
    return identifier(row, "id", *THREAD_IDS)


def _found(log: Iterable[Any]) -> Iterator[_Found]:
    for number, source in enumerate(log, 1):
        if not isinstance(source, str | PathLike):
            yield from _rows(LocatedValue(0, None, source), f"item {number}")
            continue
        for path in _files(Path(source)):
            with open_text(path) as text:
                yield from _in_file(json_values(text, _COLLECTIONS), str(path))


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = (file for file in path.rglob("*") if file.suffix.lower() in _SUFFIXES)
    return sorted(file for file in files if file.is_file() and not file.name.startswith("."))


def _in_file(items: Iterable[LocatedValue], file: str) -> Iterator[_Found]:
    """Messages that stand alone are one conversation, for as long as they name the same one."""
    thread: tuple[int | None, str] | None = None

    def thread_of(item: LocatedValue) -> tuple[int | None, str] | None:
        nonlocal thread
        if _stands_alone(item.value):
            name = identifier(by_snake_case(item.value), *THREAD_IDS)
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
        yield _Row(row, file, messages)


def _stands_alone(value: Json) -> bool:
    """Langfuse has a type of observation that is called "tool" too."""
    if not is_message(value) or _messages(value, "messages"):
        return False
    return "role" in value or spans_in(by_snake_case(value)) is None


def _is_row(value: Json) -> bool:
    if not isinstance(value, Mapping):
        return isinstance(value, list)
    row = by_snake_case(value)
    return spans_in(row) is not None or bool(_exchange(row)[0])


def _rows(item: LocatedValue, file: str) -> Iterator[_Found]:
    given = {"messages": item.value} if isinstance(item.value, list) else item.value
    line = item.line or None
    if line is None and not isinstance(given, Mapping):  # such as a run from LangSmith's client
        given = as_data(given)
    why = 'this has no messages. Write each conversation as {"id": …, "messages": […]}.'
    if not isinstance(given, Mapping):
        yield BadFile(str(given) if isinstance(given, ValueError) else why, file, line)
        return
    row = by_snake_case(given)
    if "messages" not in row and (spans := spans_in(row)) is not None:
        try:
            yield from (Placed(span, file, line) for span in spans)
        except (ValueError, RecursionError) as error:
            yield BadFile(f"the rest of this row was not read, since {error}", file, line)
        return
    sent, replies = _exchange(row)
    if sent:
        row = {**row, **given, "messages": [*sent, *replies]}
        if replies or identifier(row, *THREAD_IDS) or "request" in row:
            yield Placed(_request(row, sent, replies), file, line)
        else:
            yield _Row(row, file, [item] * len(sent))
    elif inner := next(filter(None, (_messages(row, key) for key in _COLLECTIONS)), None):
        for each in inner:
            yield from _rows(item._replace(value=each), file)
    else:
        yield BadFile(why, file, line)


def _request(row: Fields, sent: list[Json], replies: list[Json]) -> Span:
    """A row that others of its conversation may repeat or continue."""
    try:
        time = time_of(row)
    except ValueError as error:
        time = None
        problem = str(error)
    else:
        problem = ""
    # A row that was logged twice is known by its id or its time, together with what it adds.
    mark = identifier(row, "id", "request_id") or time
    return Span(
        kind="model",
        id=str(hash(repr((mark, len(sent), sent[-1], replies)))) if mark else "",
        trace="" if identifier(row, *THREAD_IDS) else identifier(row, "trace_id", "id"),
        conversation=identifier(row, *THREAD_IDS),
        start=time,
        input=sent,
        output=replies,
        row=row,
        problem=problem,
    )


def _exchange(row: Fields) -> tuple[list[Json], list[Json]]:
    """The messages of a row, a logged request or a LangGraph state, and those of its response."""
    for key in _HOLDERS:
        if isinstance(inner := decoded(row.get(key)), Mapping):
            row = {**inner, **row}
    if isinstance(row.get("input"), str) and not row["input"].lstrip().startswith("[{"):
        row = {**row, "input": [{"role": "user", "content": row["input"]}]}
    sent: list[Json] = next(filter(None, (_messages(row, key) for key in _MESSAGES)), [])
    response = decoded(row.get("response"))
    if is_message(response):
        return sent, [response]
    holder = response if isinstance(response, Mapping) else row
    output = decoded(holder.get("output"))
    if isinstance(output, Mapping):
        return sent, [output] if is_message(output) or holder is response else []
    replies = _messages(holder, "output")
    # A response in no known shape may hold a call, so the reader is left to report it.
    return sent, replies or ([response] if response and holder is response else [])


def _messages(row: Fields, key: str) -> list[Json]:
    value = decoded(row.get(key))  # a database's text column is exported as text
    return list(value) if isinstance(value, list | tuple) else []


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

    def finished(self) -> Conversation:
        for step in self.steps:
            if isinstance(step, Called) and step.outcome == "unknown":
                why = f"a call to {step.tool!r:.80} has no result, so no later policy sees it."
                self.note(why, step.line)
        return self
