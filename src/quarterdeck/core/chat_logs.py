"""Messages of Chat Completions, Responses, Anthropic and LangChain, as a conversation's steps.

The four never use one word for two things, so each message is read for whatever it holds, and a
log may mix them.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Protocol

from pydantic_core import PydanticSerializationError, to_jsonable_python

from quarterdeck.tools.context import Write
from quarterdeck.values.codec import Json, dumps, loads
from quarterdeck.values.kept import Kept

Fields = Mapping[str, Any]

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "function_call", "custom_tool_call"), "assistant"),
    **dict.fromkeys(
        ("tool", "function", "function_call_output", "custom_tool_call_output"), "tool"
    ),
    **dict.fromkeys(("system", "developer", "reasoning", "item_reference", "remove"), "other"),
}
# What a provider runs itself, such as a web search, never meets a gate.
_HOSTED = re.compile(r"\w+_call(_output)?|mcp_\w+|compaction")
_CALL_ITEMS = ("function_call", "custom_tool_call")
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_FILE_PART = re.compile(r"(?:input_|output_)?(image|audio|video|file|document)(?:_url)?")
_FILE_DATA = ("source", "data", "base64", "file_data", "image_url")
# Calls and results are read apart from the text, and a model's reasoning is its own.
_WORDLESS_PART = re.compile(
    r"(\w+_)?(tool_use|tool_result|call)|(redacted_)?thinking|reasoning(_content)?|compaction"
)
_TIMES = ("timestamp", "time", "created_at", "created", "started_at", "ts")
_FAILURE = re.compile(r"\s*(error\s*:|error (executing|invoking)|an error occurred)", re.IGNORECASE)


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
    kept: Kept | None = None
    write: Write | None = None
    circumstances: tuple[str, ...] = ()  # what, beside the call itself, made the gate ask the user
    by_code: bool = False  # whether it is known that no model proposed it
    is_waiting: bool = False  # whether it is known not to have run yet
    rejection: Rejected | None = None
    open_until: float = 0.0  # for an accepted write, when it ended, or infinity if it has not
    has_failed_since: bool = False  # whether it turned out then not to have happened


Step = Said | Replied | Called


class StepSink(Protocol):
    """Where a reader puts the steps, and notes what it could not read."""

    row: Mapping[str, Any]
    line: int | None
    steps: list[Step]

    def note(self, problem: str, line: int | None = None) -> None: ...


def is_message(value: Json) -> bool:
    return isinstance(value, Mapping) and _role(_unwrapped(value)) is not None


class MessageReader:
    """Adds each message to a conversation, and pairs each result with its call."""

    def __init__(self, conversation: StepSink, timed: bool = True) -> None:
        self._times = _TIMES if timed else ()
        self._conversation = conversation
        self._time: float | None = None
        self._line: int | None = None
        self._unanswered: dict[str, deque[Called]] = {}
        self._in_this_reply: set[str] = set()
        self._take_time(conversation.row)

    def add(self, message: Json, number: int, line: int | None = None) -> None:
        self._line = line or self._conversation.line
        try:
            if self._line is None:  # given in Python, so perhaps an SDK's own objects
                message = to_jsonable_python(message, fallback=str)
            if not is_message(message):
                raise ValueError("it has no role or type that is known")
            fields = _unwrapped(message)
            self._take_time({**message, **fields})
            self._add(fields)
            if unread := _unread(fields):
                self._conversation.note(f"a part of message {number} was left out: {unread}.", line)
        except (ValueError, PydanticSerializationError) as error:
            self._conversation.note(f"message {number} was left out: {error}.", line)

    def finish(self) -> None:
        for step in self._conversation.steps:
            if isinstance(step, Called) and step.outcome == "unknown":
                why = f"a call to {step.tool!r:.80} has no result, so no later policy sees it."
                self._conversation.note(why, step.line)

    def _add(self, message: Fields) -> None:
        role = _role(message)
        content = _content(message)
        # Responses spreads one reply over several items. Any other message is a reply of its own.
        if role != "other" and message.get("type") not in _CALL_ITEMS:
            self._in_this_reply.clear()
        if role == "tool":
            self._answer(message, message.get("output", content))
        elif role == "user":
            results = _parts(content, "tool_result")
            for result in results:
                self._answer(result, result.get("content"))
            files = list(filter(_file_kind, _listed(content)))
            text = _text([part for part in _listed(content) if part not in files])
            if text or files or not results:
                self._conversation.steps.append(Said(text, beside=_text(files)))
        elif role == "assistant":
            if text := _text(content):
                self._conversation.steps.append(Replied(text))
            for call in _calls(message):
                self._call(call)

    def _call(self, call: Fields) -> None:
        function = call["function"] if isinstance(call.get("function"), Mapping) else call
        if not isinstance(name := function.get("name"), str) or not name:
            raise ValueError("a tool call in it has no name")
        given = (function.get(key) for key in ("arguments", "args", "input"))
        called = Called(name, next((a for a in given if a is not None), {}), self._line, self._time)
        call_id = str(call.get("call_id") or call.get("id") or name)
        # Providers reuse ids. A result belongs to the latest reply that used its id.
        if call_id not in self._in_this_reply:
            self._unanswered[call_id] = deque()
            self._in_this_reply.add(call_id)
        self._unanswered[call_id].append(called)
        self._conversation.steps.append(called)

    def _answer(self, message: Fields, content: Json) -> None:
        keys = ("tool_call_id", "tool_use_id", "call_id", "name")
        names = [str(message[key]) for key in keys if message.get(key)]
        waiting = next(filter(None, map(self._unanswered.get, names)), None)
        if not waiting:
            raise ValueError(f"it answers no earlier call ({(names or ['no id'])[0]:.80})")
        called = waiting.popleft()
        result, called.beside = _result(content)
        called.result = result
        failed = (
            message.get("is_error") is True
            or message.get("status") == "error"
            or (isinstance(result, str) and _FAILURE.match(result))
            or (isinstance(result, Mapping) and result.get("error"))
        )
        called.outcome = "failed" if failed else "ok"

    def _take_time(self, fields: Fields) -> None:
        """A message with no time has that of the one before it."""
        given = next(
            (fields[key] for key in self._times if fields.get(key) not in (None, "")), None
        )
        try:
            self._time = self._time if given is None else _seconds(given)
        except (ValueError, OverflowError, OSError):
            why = f"the time {given!r:.60} was left out. Write it like 2025-01-31T09:30:00Z."
            self._conversation.note(why, self._line)


def _unwrapped(message: Fields) -> Fields:
    """A message's own fields, which LangChain and a whole completion keep further in."""
    kind = message.get("type")
    inner = message.get("kwargs", message.get("data"))
    if kind == "constructor" and isinstance(path := message.get("id"), list) and path:
        kind = path[-1]
    if isinstance(kind, str) and isinstance(inner, Mapping):
        return {**inner, "type": kind}
    if isinstance(choices := message.get("choices"), list) and choices:
        message = choices[0] if isinstance(choices[0], Mapping) else message
    return message["message"] if isinstance(message.get("message"), Mapping) else message


def _role(message: Fields) -> str | None:
    word = str(message.get("role") or message.get("type")).strip().lower()
    word = word.removesuffix("chunk").removesuffix("message")
    return _ROLES.get(word, "other" if _HOSTED.fullmatch(word) else None)


def _calls(message: Fields) -> Iterator[Fields]:
    """LangChain keeps the provider's form of a call beside its own, so only one form is read."""
    if message.get("type") in _CALL_ITEMS:
        yield message
        return
    extra = message.get("additional_kwargs")
    for fields in (message, extra if isinstance(extra, Mapping) else {}):
        keys = ("tool_calls", "invalid_tool_calls", "function_call")
        if calls := [call for key in keys for call in _listed(fields.get(key))]:
            if not all(isinstance(call, Mapping) for call in calls):
                raise ValueError("a tool call in it is not an object")
            yield from calls
            return
    yield from _parts(_content(message), "tool_use", "tool_call")


def _listed(value: Json) -> list[Json]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []


def _parts(content: Json, *kinds: str) -> list[Fields]:
    return [p for p in _listed(content) if isinstance(p, Mapping) and p.get("type") in kinds]


def _content(message: Fields) -> Json:
    content = message.get("content")
    return content or message.get("parts") or message.get("refusal") or content


def _text(content: Json) -> str:
    return "\n".join(filter(None, map(_words, _listed(content))))


def _words(part: Json) -> str | None:
    """A part's text, or a note in place of a file. None if the part cannot be read."""
    if not isinstance(part, Mapping):
        return str(part) if isinstance(part, str | int | float) else None
    kind = str(part.get("type") or "text")
    if kind in _TEXT_PARTS:
        return _words(part.get("text", part.get("content", part.get("refusal"))))
    if file := _file_kind(part):
        return f"[{file} left out]"  # with no name or size, since policies trust a user's text
    return "" if _WORDLESS_PART.fullmatch(kind) else None


def _unread(message: Fields) -> str | None:
    """Why some of what a message says cannot be read, if that is so."""
    role = _role(message)
    if role == "other":
        return None
    content = _content(message)
    if role == "tool":
        has_result = content is not None or not message.keys().isdisjoint(("content", "output"))
        return None if has_result else "it has no content"
    if content is None:
        may_be_empty = role == "assistant" and ("content" in message or any(_calls(message)))
        return None if may_be_empty else "it has no content"
    for part in _listed(content):
        if part is not None and _words(part) is None:
            shape = f"the fields {list(part)}" if isinstance(part, Mapping) else "a list"
            return f"it is no text, file or call, but has {shape:.80}"
    return None


def _result(content: Json) -> tuple[Json, str]:
    """A tool's result as data, and what else came with its text."""
    parts = _listed(content)
    if not _parts(content, *_TEXT_PARTS) and not any(map(_holds_a_file, parts)):
        return _decoded(content), ""
    texts = []
    others = []
    for part in parts:
        is_text = isinstance(part, str) or _parts(part, *_TEXT_PARTS)
        if is_text and _words(part) is not None:
            texts.append(part)
        else:
            others.append(_text(part) or dumps(part))
    beside = "\n".join(others)
    return (_decoded(_text(texts)), beside) if texts else (beside, "")


def _file_kind(part: Json) -> str | None:
    found = _FILE_PART.fullmatch(str(part.get("type"))) if isinstance(part, Mapping) else None
    return found[1] if found else None


def _holds_a_file(part: Json) -> bool:
    """A tool's own data may have the type "image" too, but not with the image in it."""
    return bool(_file_kind(part)) and not part.keys().isdisjoint((*_FILE_DATA, part["type"]))


def _decoded(content: Json) -> Json:
    try:
        return loads(content) if isinstance(content, str) else content
    except (ValueError, RecursionError):
        return content


def _seconds(given: object) -> float:
    if re.fullmatch(r"\d{1,19}(\.\d+)?", text := str(given).strip()):
        seconds = float(text)
        while seconds > 1e11:  # past the year 5000, so in milliseconds or less
            seconds /= 1000
        return seconds
    moment = datetime.fromisoformat(text.removesuffix("UTC").strip())
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
