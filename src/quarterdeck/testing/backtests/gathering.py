"""Finding the spans that belong together, in a log that has them in any order."""

from __future__ import annotations

import marshal
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import IO, NamedTuple

from quarterdeck.core.chat_logs import Called, MessageReader, Said
from quarterdeck.testing.backtests.joining import Placed, Reading, key_of
from quarterdeck.testing.backtests.spans import Span, messages_in
from quarterdeck.values.codec import Json, dumps, loads

_UNIQUE_ID = 16  # characters. A provider's ids are longer, and one like "call_1" says nothing.


@dataclass(slots=True)
class _Trace:
    conversation: str = ""
    has_content: bool = False
    kept: list[int | Placed] = field(default_factory=list)  # a number is a place in the spool


class Gathering:
    """Spans wait in `spool`, so that memory holds only where each is, and one conversation."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._end = 0
        self._traces: dict[str, _Trace] = defaultdict(_Trace)

    def add(self, placed: Placed) -> None:
        span = placed.span
        if span.kind == "other":
            span = span._replace(input=None, output=None)
        trace = self._traces[span.trace]
        trace.conversation = trace.conversation or span.conversation
        trace.has_content |= span.kind != "other" or bool(span.problem)
        if placed.line is None:  # given in Python, so it may hold the user's own objects
            trace.kept.append(placed._replace(span=span))
            return
        fields: list[Json] = list(span)
        data = marshal.dumps((fields, placed.file, placed.line))
        trace.kept.append(self._end)
        self._end += self._spool.write(len(data).to_bytes(8) + data)

    def conversations(self) -> Iterator[tuple[str, list[Placed]]]:
        """Each conversation's name, and its spans in order of time."""
        groups: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        unnamed = [k for k, t in self._traces.items() if t.has_content and not t.conversation]
        firsts = self._firsts(unnamed)
        for key, trace in self._traces.items():
            if trace.has_content:
                groups[trace.conversation, firsts.get(key, "")].append(key)
        for (name, first), keys in groups.items():
            yield name or first, self._spans(keys)

    def _spans(self, keys: list[str]) -> list[Placed]:
        """A span that was exported twice counts once."""
        found: dict[Hashable, Placed] = {}
        for key in keys:
            for kept in self._traces[key].kept:
                placed = kept if isinstance(kept, Placed) else self._load(kept)
                name = placed.span.id or len(found), placed.span.kind
                if name not in found or placed.span.output is not None:
                    found[name] = placed
        spans = list(found.values())
        if all(each.span.start is not None for each in spans):
            spans.sort(key=lambda each: each.span.start or 0)
        elif _grow_from_one_start([each.span.input for each in spans]):
            spans.sort(key=lambda each: len(each.span.input))
        return spans

    def _load(self, place: int) -> Placed:
        self._spool.seek(place)
        size = int.from_bytes(self._spool.read(8))
        fields, file, line = marshal.loads(self._spool.read(size))
        return Placed(Span(*fields), file, line)

    def _firsts(self, keys: list[str]) -> dict[str, str]:
        """For each trace that names no conversation, the first of those that it continues.

        A request continues the one whose input and output it starts with.
        """
        starts = []
        ends: defaultdict[int, list[str]] = defaultdict(list)
        for key in keys:
            spans = (each.span for each in self._spans([key]))
            requests = [span for span in spans if span.kind in ("model", "outer")]
            requests = [span for span in requests if span.kind == "model"] or requests[:1]
            for number, span in enumerate(requests):
                history = _marks(span.input, "user")
                replies = _marks(span.output, "assistant")
                if number == 0:
                    starts.append((span.start or 0, len(history), key, _links(history)))
                # An agent's output may be its whole state, and not only its reply.
                is_whole = span.kind == "outer" and replies[: len(history)] == history
                for link in _links(replies if is_whole else history + replies) if replies else ():
                    ends[link].append(key)
        before = {key: key for key in keys}
        for _, _, key, links in sorted(starts, key=lambda start: start[:2]):
            if earlier := next(filter(None, map(ends.get, links)), None):
                # Conversations that begin alike are each continued once. The last may be retried.
                other = earlier.pop(0) if len(earlier) > 1 else earlier[0]
                before[_first(before, key)] = _first(before, other)
        return {key: _first(before, key) for key in keys}


def _grow_from_one_start(inputs: list[Json]) -> bool:
    """Whether each request has the whole history, so that its length gives its place in time."""
    if not all(isinstance(each, list) for each in inputs):
        return False
    longest = max(inputs, key=len)
    return all(each == longest[: len(each)] for each in inputs)


def _first(before: dict[str, str], key: str) -> str:
    while before[key] != key:
        before[key] = before[before[key]]
        key = before[key]
    return key


class _Mark(NamedTuple):
    """What is needed of a step to find where a conversation goes on."""

    hash: int
    is_users: bool
    has_unique_id: bool


def _marks(value: Json, role: str) -> list[_Mark]:
    try:
        messages = messages_in(value, role) or ()
        return [mark for each in messages for mark in _marks_of(dumps(each))]
    except (ValueError, TypeError, RecursionError):  # which is reported when the spans are joined
        return []


@lru_cache(maxsize=1024)
def _marks_of(message: str) -> list[_Mark]:
    reading = Reading(line=1)
    MessageReader(reading, timed=False).add(loads(message), 1)
    return [
        _Mark(
            hash=hash(key_of(step)),
            is_users=isinstance(step, Said),
            has_unique_id=isinstance(step, Called)
            and step.id != step.tool
            and len(step.id) >= _UNIQUE_ID,
        )
        for step in reading.steps
    ]


def _links(marks: list[_Mark]) -> list[int]:
    """What marks a history up to its last reply: all of it or, if it was cut, its last call."""
    end = len(marks)
    while end and marks[end - 1].is_users:
        end -= 1
    last_call = next((mark.hash for mark in reversed(marks) if mark.has_unique_id), None)
    whole = [hash(tuple(marks[:end]))] if end else []
    return whole if last_call is None else [*whole, last_call]
