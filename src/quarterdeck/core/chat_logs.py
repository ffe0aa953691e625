"""A conversation's steps, and reading them from messages in any shape that is known."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Protocol

from pydantic_core import PydanticSerializationError, to_jsonable_python

from quarterdeck.core.message_shapes import Call, Contents, Fields, Result, contents_of, unwrapped
from quarterdeck.tools.context import Write
from quarterdeck.values.codec import Json
from quarterdeck.values.kept import Kept

_TIMES = ("timestamp", "time", "created_at", "created", "started_at", "start_time", "ts")
_NUMBER = re.compile(r"\d{1,19}(\.\d+)?")


@dataclass(frozen=True, slots=True)
class Said:
    """What the user wrote. An answer to a question is not a `new_message`."""

    text: str
    new_message: bool = True
    imported: bool = False  # from before a stored run, so its judge did not see it
    beside: str = ""  # a note for each file that came with the text


@dataclass(frozen=True, slots=True)
class Replied:
    text: str


class Rejected(NamedTuple):
    """When an approver said no to a call, and the role and the count that it needed."""

    time: float
    role: str | None
    approvals: int


@dataclass(slots=True, eq=False)
class Called:
    """A tool call and what came of it. `arguments` are as the model gave them, text or data.

    A stored run also knows the `write` that a call made, and may have its arguments only as `kept`.
    """

    tool: str
    arguments: Json
    line: int | None = None
    time: float | None = None
    agent: str = ""
    outcome: Literal["ok", "failed", "unknown"] = "unknown"
    result: Any = None
    beside: str = ""  # what came with the result's text, such as a note for each image
    id: str = ""  # as the log has it, or else the tool's name
    kept: Kept | None = None
    write: Write | None = None
    circumstances: tuple[str, ...] = ()  # what, beside the call itself, made the gate ask the user
    by_code: bool = False  # whether it is known that no model proposed it
    is_waiting: bool = False  # whether it is known not to have run yet
    rejection: Rejected | None = None
    open_until: float = 0.0  # for an accepted write, when it ended, or infinity if it has not
    has_failed_since: bool = False  # whether it turned out then not to have happened

    def end(self, result: Result) -> None:
        self.result = result.value
        self.beside = result.beside
        self.outcome = "failed" if result.failed else "ok"


Step = Said | Replied | Called


class StepSink(Protocol):
    """Where a reader puts the steps, and notes what it could not read."""

    row: Mapping[str, Any]
    line: int | None
    steps: list[Step]

    def note(self, problem: str, line: int | None = None) -> None: ...


class MessageReader:
    """Adds each message to a conversation, and pairs each result with its call.

    `elsewhere` is offered each result whose call is not among these messages, and says whether it
    knows the call.
    """

    def __init__(
        self,
        conversation: StepSink,
        timed: bool = True,
        elsewhere: Callable[[Result], bool] = lambda result: False,
    ) -> None:
        self._timed = timed
        self._conversation = conversation
        self._elsewhere = elsewhere
        self._time: float | None = None
        self._line: int | None = None
        self._unanswered: dict[str, deque[Called]] = {}
        self._in_this_reply: set[str] = set()
        self._take_time(conversation.row)

    def add(self, message: Json, number: int, line: int | None = None) -> None:
        self._line = line or self._conversation.line
        try:
            if self._line is None:  # given in Python, so perhaps an SDK's own objects
                message = as_data(message)
            fields = unwrapped(message) if isinstance(message, Mapping) else {}
            contents = contents_of(fields)
            self._take_time(fields if fields is message else {**message, **fields})
            self._add(contents)
            if unread := contents.unread:
                self._conversation.note(f"a part of message {number} was left out: {unread}.", line)
        except (ValueError, PydanticSerializationError, RecursionError) as error:
            self._conversation.note(f"message {number} was left out: {error}.", line)

    def _add(self, contents: Contents) -> None:
        steps = self._conversation.steps
        # Responses spreads one reply over several items. Any other message is a reply of its own.
        if contents.role not in ("other", "call"):
            self._in_this_reply.clear()
        strays = [result for result in contents.results if not self._answer(result)]
        if contents.role == "user" and (contents.texts or contents.files or contents.is_spoken):
            steps.append(Said("\n".join(contents.texts), beside="\n".join(contents.files)))
        elif text := "\n".join((*contents.texts, *contents.files)):
            steps.append(Replied(text))
        for call in contents.calls:
            self._call(call)
        if strays:
            raise ValueError(f"it answers no earlier call ({(*strays[0].names, 'no id')[0]:.80})")

    def _call(self, call: Call) -> None:
        called = Called(call.tool, call.arguments, self._line, self._time, id=call.id)
        # Providers reuse ids. A result belongs to the latest reply that used its id.
        if call.id not in self._in_this_reply:
            self._unanswered[call.id] = deque()
            self._in_this_reply.add(call.id)
        self._unanswered[call.id].append(called)
        self._conversation.steps.append(called)

    def _answer(self, result: Result) -> bool:
        waiting = next(filter(None, map(self._unanswered.get, result.names)), None)
        if not waiting:
            return self._elsewhere(result)
        waiting.popleft().end(result)
        return True

    def _take_time(self, fields: Fields) -> None:
        """A message with no time has that of the one before it."""
        try:
            if self._timed and (time := time_of(fields)) is not None:
                self._time = time
        except ValueError as error:
            self._conversation.note(str(error), self._line)


def as_data(value: object) -> Json:
    """An SDK's own objects as plain data."""
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")


def time_of(fields: Fields) -> float | None:
    """The time that a message or a row gives. Raises ValueError if it cannot be read."""
    for key in _TIMES:
        if key in fields and fields[key] not in (None, ""):
            return seconds(fields[key])
    return None


def seconds(given: object) -> float:
    """A time in ISO 8601, or a Unix time in any unit, as Unix seconds."""
    if _NUMBER.fullmatch(text := str(given).strip()):
        number = float(text)
        while number > 1e11:  # past the year 5000, so in milliseconds or less
            number /= 1000
        return number
    try:
        moment = datetime.fromisoformat(text.removesuffix("UTC").strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError, OSError):
        why = f"the time {given!r:.60} was left out. Write it like 2025-01-31T09:30:00Z."
        raise ValueError(why) from None
