"""Joining spans, and rows that are one request each, into conversations.

Each request repeats what came before it: all of it, a part or none. So a step is added when it is
first met, and after that only its result is taken.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from quarterdeck.core.chat_logs import Called, MessageReader, Said, Step, StepSink
from quarterdeck.core.message_shapes import Result, decoded, result_of
from quarterdeck.testing.backtests.spans import Span, arguments_of, messages_in, result_holder
from quarterdeck.values.codec import Json

_NEAR = 1000  # calls to look back over for a match, so that a long conversation takes linear time
_NO_CONTENT = "Have the tracing record messages, arguments and results."


class Placed(NamedTuple):
    span: Span
    file: str
    line: int | None


def key_of(step: Step) -> Hashable:
    """What a step has in common with each of its repetitions."""
    if isinstance(step, Called):
        return step.tool, step.id, _frozen(decoded(step.arguments))
    return isinstance(step, Said), step.text.strip()


def _frozen(data: Json, depth: int = 20) -> Hashable:
    if isinstance(data, Mapping):
        pairs = ((key, _frozen(value, depth - 1)) for key, value in data.items())
        return frozenset(pairs) if depth else None
    if isinstance(data, list | tuple):
        return tuple(_frozen(item, depth - 1) for item in data) if depth else None
    return data if isinstance(data, Hashable) else None


@dataclass(slots=True)
class Reading:
    """The steps of some messages, on their own."""

    line: int | None
    row: Mapping[str, Any] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def note(self, problem: str, line: int | None = None) -> None:
        self.problems.append(problem)


class _History:
    """A request's messages, which the next request often only adds to."""

    def __init__(self, joiner: Joiner, line: int | None) -> None:
        self.messages: list[Json] = []
        self.reading = Reading(line)
        self.reader = MessageReader(self.reading, elsewhere=joiner.answer)
        self.places: set[int] = set()  # of its steps in the conversation
        self.last_reply: int | None = None  # the place of its last step that is not the user's
        self.open: list[tuple[Called, Called]] = []  # its calls with no result, and their originals


class Joiner:
    def __init__(self, conversation: StepSink) -> None:
        self._conversation = conversation
        self._steps = conversation.steps
        self._history = _History(self, None)
        self._places: defaultdict[Hashable, list[int]] = defaultdict(list)
        self._by_id: dict[str, Called] = {}
        self._produced: set[int] = set()  # the places of steps that were a model's own output
        self._not_run: deque[Called] = deque(maxlen=_NEAR)  # calls with no tool's span so far
        self._unproposed: dict[Called, int] = {}  # calls known only from a tool's span, and where
        self._last_reply = -1
        self._turn_start = -1  # the last reply before this trace, or before this message
        self._noted: set[str] = set()
        self._line: int | None = None
        self._time: float | None = None

    def join(self, spans: Sequence[Placed]) -> None:
        """Takes the spans in order of time."""
        by_id = {(each.span.trace, each.span.id): each.span for each in spans if each.span.id}
        # The model's own spans are the better record. Those around them repeat it in other shapes.
        with_models = {span.trace for span, _, _ in spans if span.kind == "model" and span.input}
        trace = None
        for self._time, is_end, (span, _, self._line) in _moments(spans):
            is_hidden = span.kind == "outer" and span.trace in with_models
            if not is_end and (span.trace != trace or span.kind == "message"):
                trace = span.trace
                self._turn_start = self._last_reply
            if span.problem:
                self._note(span.problem)
            if span.kind == "other" or is_hidden:
                continue
            inside = _tools_around(span, by_id)
            if span.kind != "tool":
                self._spoke(span, is_end, is_users=not inside)
            elif span.tool not in inside:  # two layers may each trace the same run
                self._ran(span)

    def answer(self, result: Result) -> bool:
        """Take a result whose call was in an earlier request."""
        called = next(filter(None, map(self._by_id.get, result.names)), None)
        if called is not None and called.outcome == "unknown":
            called.end(result)
        return called is not None

    def _spoke(self, span: Span, is_end: bool, is_users: bool) -> None:
        # Within a trace, a plain text may be anything that one function passed to another.
        is_top = span.kind != "outer" or not span.parent
        role = ("assistant" if is_end else "user") if is_top else None
        messages = messages_in(span.output if is_end else span.input, role)
        if span.kind != "model":
            if messages is None and is_top and not is_end:
                self._note("a trace's input was left out: it holds no known messages.")
            self._repeated(messages or [], is_users)
            return
        replies = messages_in(span.output, "assistant")
        if messages is None or replies is None:
            self._note("a model's input or output was left out: it holds no known messages.")
        elif not messages and not replies and span.outcome != "failed":
            self._note(f"a model's span has no messages. {_NO_CONTENT}")
        self._repeated(messages or [], is_users)
        self._time = span.end or self._time
        self._replied(replies or [])

    def _repeated(self, messages: list[Json], is_users: bool) -> None:
        """Take messages of which any may have been met before."""
        if not messages:
            return
        history = self._history
        known_length = len(history.messages)
        goes_on = 0 < known_length < len(messages) and messages[:known_length] == history.messages
        if not goes_on:
            history = self._history = _History(self, self._line)
        steps = self._read(history.reader, history.reading, messages, len(history.messages))
        history.messages = messages
        # An agent that is another's tool gets its task from a model, and policies trust the user.
        steps = [step for step in steps if is_users or not isinstance(step, Said)]
        keys = list(map(key_of, steps))
        last_reply = max((n for n, s in enumerate(steps) if not isinstance(s, Said)), default=-1)
        known = self._known(keys[: last_reply + 1], history.places)
        for number, (step, key) in enumerate(zip(steps, keys, strict=True)):
            if number > last_reply:  # the user may well say "yes" a second time
                since = self._turn_start if history.last_reply is None else history.last_reply
                unused = self._known([key], history.places)[key]
                known[key] = [place for place in unused if place > since]
            place = known[key].pop() if known[key] else self._add(step, key)
            history.places.add(place)
            if not isinstance(step, Said):
                history.last_reply = place
            if isinstance(step, Called) and isinstance(original := self._steps[place], Called):
                history.open.append((step, original))
        for repeat, original in history.open:
            _take_result(original, repeat)
        history.open = [pair for pair in history.open if pair[0].outcome == "unknown"]

    def _replied(self, messages: list[Json]) -> None:
        """Take a model's output. It is new, unless a later request was met first."""
        reading = Reading(self._line)
        reader = MessageReader(reading, elsewhere=self.answer)
        for step in self._read(reader, reading, messages, 0):
            key = key_of(step)
            places = (p for p in self._places[key][-_NEAR:] if p not in self._history.places)
            place = next(filter(self._may_be_output, places), None)
            self._produced.add(self._add(step, key) if place is None else place)

    def _may_be_output(self, place: int) -> bool:
        """Two layers may each trace one request, and then both show a call before its result."""
        step = self._steps[place]
        is_open = isinstance(step, Called) and step.outcome == "unknown"
        return is_open or place not in self._produced

    def _ran(self, span: Span) -> None:
        arguments = arguments_of(span)
        called = self._proposal(span, arguments)
        if called is None and arguments is None:
            self._note(f"a call to {span.tool!r:.80} has no arguments. {_NO_CONTENT}")
            return
        if called is None:
            called = Called(span.tool, arguments, self._line, id=span.call_id or span.tool)
            self._unproposed[called] = self._append(called)
        if span.outcome != "unknown":
            self._not_run.remove(called)
            result = result_of(result_holder(span))
            called.end(result._replace(failed=result.failed or span.outcome == "failed"))

    def _proposal(self, span: Span, arguments: Json) -> Called | None:
        """The call that a tool's span is the run of. A framework may give it an id of its own."""
        waiting = [call for call in self._not_run if call.tool == span.tool]
        found = [call for call in waiting if call.id == span.call_id]
        if not found:
            proposed = (call for call in waiting if call not in self._unproposed)
            found = [call for call in proposed if _agree(decoded(call.arguments), arguments)]
        found = [call for call in found if call.outcome == "unknown"] or found[-1:]
        alike = (call for call in found if decoded(call.arguments) == arguments)
        return next(alike, found[0] if found else None)

    def _read(
        self, reader: MessageReader, reading: Reading, messages: list[Json], start: int
    ) -> list[Step]:
        for number, message in enumerate(messages[start:], start + 1):
            reader.add(message, number, self._line)
        for problem in reading.problems:
            self._note(problem)
        steps = reading.steps
        reading.steps = []
        reading.problems = []
        return steps

    def _known(self, keys: Sequence[Hashable], used: set[int]) -> dict[Hashable, list[int]]:
        """For each key, the places of as many of its latest steps, with the earliest last."""
        return {
            key: list(islice((p for p in reversed(self._places[key]) if p not in used), times))
            for key, times in Counter(keys).items()
        }

    def _add(self, step: Step, key: Hashable) -> int:
        place = self._as_run(step) if isinstance(step, Called) else None
        place = self._append(step) if place is None else place
        self._places[key].append(place)
        return place

    def _as_run(self, step: Called) -> int | None:
        """The place of this call, if its tool's span came before any message that shows it."""
        arguments = decoded(step.arguments) if self._unproposed else None
        for ran in reversed(list(islice(reversed(self._unproposed), _NEAR))):
            is_alike = ran.arguments == arguments if ran.id == ran.tool else ran.id == step.id
            if ran.tool == step.tool and is_alike:
                return self._unproposed.pop(ran)
        return None

    def _append(self, step: Step) -> int:
        if isinstance(step, Called):
            step.time = step.time or self._time
            self._by_id[step.id] = step
            self._not_run.append(step)
        if not isinstance(step, Said):
            self._last_reply = len(self._steps)
        self._steps.append(step)
        return len(self._steps) - 1

    def _note(self, problem: str) -> None:
        """Every later request would have the same problem again."""
        if problem not in self._noted:
            self._noted.add(problem)
            self._conversation.note(problem, self._line)


def _moments(spans: Sequence[Placed]) -> Iterator[tuple[float | None, bool, Placed]]:
    """Each span at its start, and one that holds others again at its end."""
    starts = [(each.span.start, False, each) for each in spans]
    holders = (each for each in spans if each.span.kind in ("outer", "message"))
    if any(start is None for start, _, _ in starts):
        yield from starts
        yield from ((each.span.end, True, each) for each in holders)
        return
    last = max(each.span.end or each.span.start or 0 for each in spans)
    ends = [(each.span.end or last, True, each) for each in holders]
    yield from sorted([*starts, *ends], key=lambda moment: moment[0] or 0)


def _tools_around(span: Span, by_id: Mapping[tuple[str, str], Span]) -> set[str]:
    tools = set()
    for _ in range(len(by_id)):  # a damaged log may have a span that is its own ancestor
        if (parent := by_id.get((span.trace, span.parent))) is None:
            break
        if parent.kind == "tool":
            tools.add(parent.tool)
        span = parent
    return tools


def _agree(proposed: Json, ran: Json) -> bool:
    """A framework may fill in defaults, convert a value, or pass the arguments by place."""
    if not isinstance(proposed, Mapping) or not isinstance(ran, Mapping):
        return True
    pairs = ((proposed[key], ran[key]) for key in proposed.keys() & ran.keys())
    return all(decoded(one) == decoded(other) for one, other in pairs)


def _take_result(original: Called, repeat: Called) -> None:
    """A tool's span knows best whether it failed, but it need not record the result."""
    if repeat.outcome != "unknown" and original.result is None:
        original.result = repeat.result
        original.beside = repeat.beside
    if repeat.outcome != "unknown" and original.outcome == "unknown":
        original.outcome = repeat.outcome
