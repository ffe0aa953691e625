"""How providers and frameworks spell a message, and what one holds however it is spelled.

They never use one word for two things, so each message is read for whatever it holds, and a log
may mix them. To read one more format, add its words to the tables here.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from quarterdeck.values.codec import Json, dumps, loads

Fields = Mapping[str, Any]

# A message's `role`, `type` or `kind`. What a provider runs itself, such as a web search, never
# meets a gate, and so it is "other".
_ROLES = {
    "user": "user|human|request",
    "assistant": "assistant|ai|model|response",
    "call": "function_call|custom_tool_call",
    "tool": "tool|function|function_call_output|custom_tool_call_output",
    "other": r"system|developer|reasoning|item_reference|remove|compaction|mcp_\w+"
    r"|\w+_call(_output)?",
}
# A part's `type`, `part_kind` or `kind`, or else the key that holds it, in snake case.
_PARTS = {
    "text": "(input_|output_)?text|refusal|text_content",
    "prompt": "user_prompt",
    "call": "tool_use|tool_call|function_call",
    "result": "tool_result|tool_return|tool_call_response|function_response|retry_prompt",
    "file": "(input_|output_)?(?P<file>image|audio|video|file|document)(_url)?"
    "|blob|uri|binary|uploaded_file|inline_data|file_data",
    "other": r"\w+_(tool_use|tool_result|tool_return|call|call_response)|compaction|cache_point"
    r"|(redacted_)?thinking|reasoning(_content)?|system_prompt|instruction\w*|retry_feedback"
    r"|(tool_availability|capability_load|model_settings)_delta|step_start",
}
# The keys of each thing, with the likeliest first.
_CALL_LISTS = ("tool_calls", "toolCalls", "invalid_tool_calls", "function_call")
_NAME = ("name", "tool_name", "toolName")
_ARGUMENTS = ("arguments", "args", "input")
_CALL_ID = ("tool_call_id", "call_id", "tool_use_id", "toolCallId", "toolUseId", "id")
_RESULT = ("output", "response", "result", "content")
_TEXT = ("text", "content", "refusal")
_FILE_DATA = ("source", "data", "base64", "file_data", "image_url")

_HOLDS_CALLS = re.compile(r"(tool|function)_?(call|use|invocation|result|response)s?", re.I)
_FAILURE = re.compile(r"\s*(error\s*:|error (executing|invoking)|an error occurred)", re.IGNORECASE)


class Call(NamedTuple):
    id: str
    tool: str
    arguments: Json


class Result(NamedTuple):
    """`names` are the ids, and then the tool's name, by which it may point to its call."""

    names: Sequence[str]
    value: Json
    beside: str
    failed: bool


@dataclass(slots=True)
class Contents:
    """What one message holds. `unread` says why a part of it could not be read, if that is so."""

    role: str
    texts: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # a note for each
    calls: list[Call] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    is_spoken: bool = True  # false if it only carries results or instructions
    unread: str | None = None


def is_message(value: Json) -> bool:
    return isinstance(value, Mapping) and role_of(unwrapped(value)) is not None


def unwrapped(message: Fields) -> Fields:
    """A message's own fields, which LangChain and a whole completion keep further in."""
    if "role" in message and "message" not in message:
        return message
    kind = message.get("type")
    inner = message.get("kwargs", message.get("data"))
    if kind == "constructor" and isinstance(path := message.get("id"), list) and path:
        kind = path[-1]
    if isinstance(kind, str) and isinstance(inner, Mapping):
        return {**inner, "type": kind}
    if isinstance(choices := message.get("choices"), list) and choices:
        message = choices[0] if isinstance(choices[0], Mapping) else message
    inner = message.get("message")
    return unwrapped(inner) if isinstance(inner, Mapping) else message


def role_of(message: Fields) -> str | None:
    word = (
        message.get("role") or message.get("type") or ("parts" in message and message.get("kind"))
    )
    return _role(word[:80]) if isinstance(word, str) else None


@lru_cache(maxsize=256)
def _role(word: str) -> str | None:
    word = word.strip().lower().removesuffix("chunk").removesuffix("message")
    return next((role for role, words in _ROLES.items() if re.fullmatch(words, word)), None)


def contents_of(message: Fields) -> Contents:
    """Takes an unwrapped message. Raises ValueError, with the reason, if it cannot be read."""
    role = role_of(message)
    if role is None:
        raise ValueError("it has no role or type that is known")
    if role == "call":
        return Contents(role, calls=[_call(message)])
    found = Contents(role)
    content = message.get("content")
    content = content or message.get("parts") or message.get("refusal") or content
    if role == "other":
        return found
    if role == "tool":
        _read_results(message, content, found)
        return found
    _read_parts(content, found)
    calls = _listed_calls(message)
    if role == "assistant":
        # LangChain keeps the provider's form of a call beside its own, so only one form is read.
        found.calls = calls or found.calls
    elif calls or found.calls:  # τ²-bench's customers have tools too, which meet no gate
        found.calls = []
        found.is_spoken = False
        is_own = all(call.get("requestor") == "user" for call in _entries(message))
        found.unread = found.unread if calls and is_own else "a user's message holds a tool call"
    if content is None and not calls and not (role == "assistant" and "content" in message):
        found.unread = "it has no content"
    for key, value in message.items():
        if value and isinstance(value, list | dict) and _is_strange(key):
            found.unread = f"its field {key!r:.80} is not known"
    return found


@lru_cache(maxsize=256)
def _is_strange(key: str) -> bool:
    return key not in _CALL_LISTS and _HOLDS_CALLS.fullmatch(key) is not None


def _read_parts(content: Json, found: Contents) -> None:
    for given in listed(content):
        kind, part = _part(given)
        if kind == "prompt":
            _read_parts(part.get("content"), found)
        elif kind == "call":
            found.calls.append(_call(part))
        elif kind == "result":
            found.is_spoken = False
            # Pydantic AI also asks a model to try an answer again, and then names no tool.
            if part.get("tool_name", "") is not None:
                found.results.append(result_of(part))
        elif kind == "file":
            found.files.append(_file_note(part))
        elif kind == "other":
            found.is_spoken = False
        elif kind == "text" and (words := _words(part)) is not None:
            found.texts += [words] if words else []
        elif given is not None:
            shape = f"the fields {list(given)}" if isinstance(given, Mapping) else "a list"
            found.unread = f"it is no text, file or call, but has {shape:.80}"


def _read_results(message: Fields, content: Json, found: Contents) -> None:
    parts = [part for kind, part in map(_part, listed(content)) if kind == "result"]
    several = [each for each in listed(message.get("tool_messages")) if isinstance(each, Mapping)]
    holder = message if "parts" not in message else {**message, "content": content}
    for each in parts or several or [holder]:
        if each.get("requestor") != "user":
            found.results.append(result_of(each))
        if not parts and each.keys().isdisjoint(_RESULT):
            found.unread = "it has no content"


def _part(given: Json) -> tuple[str | None, Fields]:
    """What a part is, as `_PARTS` names it, and its fields."""
    if isinstance(given, str | int | float):
        return "text", {"text": given}
    if not isinstance(given, Mapping):
        return None, {}
    if word := given.get("type") or given.get("part_kind") or given.get("kind"):
        return _kind(str(word)[:80])[0], given
    for key, inner in given.items():  # as Bedrock and Gemini have it
        if isinstance(inner, Mapping) and (kind := _kind(str(key)[:80])[0]):
            return kind, {"type": key, **inner}
    return "other" if given.get("thought") is True else "text", given


@lru_cache(maxsize=256)
def _kind(word: str) -> tuple[str | None, str]:
    """A part's kind, and what to call it if it is a file."""
    word = re.sub(r"-|(?<=[a-z])(?=[A-Z])", "_", word).lower()
    for kind, words in _PARTS.items():
        if found := re.fullmatch(words, word):
            return kind, found.groupdict().get("file") or "file"
    return None, ""


def _words(part: Fields) -> str | None:
    words = _first(part, _TEXT)
    if isinstance(words, Mapping) and _part(words)[0] == "text":
        return _words(words)
    return str(words) if isinstance(words, str | int | float) else None


def _file_note(part: Fields) -> str:
    """It has no name or size, since policies trust a user's text."""
    word = part.get("type") or part.get("part_kind") or part.get("kind")
    return f"[{_kind(str(word)[:80])[1]} left out]"


def _entries(message: Fields) -> Iterator[Json]:
    return (call for key in _CALL_LISTS if message.get(key) for call in listed(message[key]))


def _listed_calls(message: Fields) -> list[Call]:
    calls = list(map(_call, _entries(message)))
    extra = message.get("additional_kwargs")
    if not calls and isinstance(extra, Mapping):
        return list(map(_call, _entries(extra)))
    return calls


def _call(call: Json) -> Call:
    if not isinstance(call, Mapping):
        raise ValueError("a tool call in it is not an object")
    function = call["function"] if isinstance(call.get("function"), Mapping) else call
    if not isinstance(name := _first(function, _NAME), str) or not name:
        raise ValueError("a tool call in it has no name")
    arguments = _first(function, _ARGUMENTS)
    return Call(str(_first(call, _CALL_ID) or name), name, {} if arguments is None else arguments)


def result_of(holder: Fields) -> Result:
    """Takes a tool's message, or a part that is a result."""
    content = _first(holder, _RESULT)
    has_failed = (
        holder.get("is_error") is True
        or holder.get("isError") is True
        or bool(holder.get("error"))
        or holder.get("status") == "error"
        or holder.get("outcome") not in (None, "success")
        or holder.get("part_kind") == "retry-prompt"
    )
    if "toolCallId" in holder and isinstance(content, Mapping) and "type" in content:
        # The Vercel AI SDK says what kind of output it is.
        has_failed = has_failed or str(content["type"]).startswith(("error", "execution-denied"))
        content = content.get("value", content)
    elif "toolUseId" in holder and isinstance(content, list):
        content = list(map(_typed, content))
    value, beside = _value(content)
    says_so = _FAILURE.match(value) if isinstance(value, str) else None
    has_error = isinstance(value, Mapping) and value.get("error")
    names = [str(holder[key]) for key in (*_CALL_ID, *_NAME) if holder.get(key)]
    return Result(names, value, beside, failed=bool(has_failed or says_so or has_error))


def _typed(block: Json) -> Json:
    """A block of a Bedrock result, as a part that names its type."""
    if isinstance(block, Mapping) and "json" in block:
        return {"type": "text", "text": dumps(block["json"])}
    return {"type": next(iter(block)), **block} if block and isinstance(block, Mapping) else block


def _value(content: Json) -> tuple[Json, str]:
    """A tool's result as data, and what else came with its text."""
    parts = listed(content)
    kinds = list(map(_kind_in_a_result, parts))
    if not any(kinds):
        return decoded(content), ""
    texts = []
    others = []
    for kind, part in zip(kinds, parts, strict=True):
        words = _words(part) if kind == "text" else part
        if isinstance(words, str):
            texts.append(words)
        else:
            others.append(_file_note(part) if _part(part)[0] == "file" else dumps(part))
    beside = "\n".join(others)
    return (decoded("\n".join(filter(None, texts))), beside) if texts else (beside, "")


def _kind_in_a_result(part: Json) -> str | None:
    """A tool's own data may have the type "image" too, but not with the image in it."""
    if not isinstance(part, Mapping) or not isinstance(word := part.get("type"), str):
        return None
    kind = _kind(word[:80])[0]
    holds_a_file = kind == "file" and not part.keys().isdisjoint((*_FILE_DATA, word))
    return kind if kind == "text" or holds_a_file else None


def _first(fields: Fields, keys: Sequence[str]) -> Json:
    for key in keys:
        if (value := fields.get(key)) is not None:
            return value
    return None


def listed(value: Json) -> list[Json]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []


def decoded(content: Json) -> Json:
    """The data in JSON text. Anything else stays as it is."""
    try:
        return loads(content) if isinstance(content, str) else content
    except (ValueError, RecursionError):
        return content
