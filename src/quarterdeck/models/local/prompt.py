"""What a local model reads, the grammar that its reply must follow, and how the reply is read.

Small models have no dependable tool-calling format, so they are given a short one. A reply is
`Call: NAME {arguments}` or `Answer: ...`, and an agent without tools just answers.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from quarterdeck.core.model import Message, Request, ToolCall
from quarterdeck.core.text import labelled, utf8_safe
from quarterdeck.values.codec import Json

ChatMessage = dict[str, str]

CALL = "Call: "
ANSWER = "Answer: "

_STRING_OR_SEPARATOR = re.compile(r'("(?:[^"\\]|\\.)*")|\s*([,:])\s*')
# With one way to space the JSON, its keys and punctuation are forced and cost no decoding steps.
# Keywords that llguidance lacks are left to the kernel, which validates every reply.
_JSON_STYLE = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,
}


def chat(request: Request) -> list[ChatMessage]:
    """The request as a system turn and then alternating user and assistant turns."""
    turns = [{"role": "system", "content": utf8_safe(_system(request))}]
    for message in (*request.examples, *request.messages):
        role = "assistant" if message.role == "assistant" else "user"
        content = utf8_safe(_content(message, request))
        if turns[-1]["role"] == role:
            turns[-1]["content"] += "\n\n" + content
        else:
            turns.append({"role": role, "content": content})
    return turns


def grammar(request: Request) -> str:
    """A Lark grammar for a call to an offered tool or, unless a call is required, an answer.

    A reply may make as many calls, a line each, as any reply among the agent's examples does.
    """
    rules = []
    choices = []
    if request.tools:
        most = max((len(shown.calls) for shown in request.examples), default=0)
        choices.append("call" + ' ("\\n" call)?' * (most - 1))
        rules.append("call: " + " | ".join(f"call_{n}" for n in range(len(request.tools))))
    for n, tool in enumerate(request.tools):
        rules.append(f"call_{n}: {json.dumps(f'{CALL}{tool.name} ')} arguments_{n}")
        rules.append(f"arguments_{n}: {_json_rule(tool.parameters)}")
    if not (request.must_call and request.tools):
        choices.append(f"{json.dumps(ANSWER)} answer" if request.tools else "answer")
        answer = _json_rule(request.output.parameters) if request.output else r"/\S(.|\n)*/"
        rules.append(f"answer: {answer}")
    return "\n".join([f"start: {' | '.join(choices)}", *rules])


def answer_in(text: str, request: Request) -> str:
    """The answer in a reply, or in as much of one as has been written."""
    if not request.tools:
        return text
    return text[len(ANSWER) :] if text.startswith(ANSWER) else ""


def calls_in(text: str, request: Request) -> tuple[ToolCall, ...]:
    if not request.tools or not text.startswith(CALL):
        return ()
    lines = (line[len(CALL) :].partition(" ") for line in text.split("\n"))
    return tuple(ToolCall(name, arguments) for name, _, arguments in lines)


def _system(request: Request) -> str:
    parts = [request.instructions]
    answer = _shape(request.output.parameters) if request.output else "your answer"
    if request.tools:
        listed = (f"{t.name} {_shape(t.parameters)}\n  {t.description}" for t in request.tools)
        parts.append("Tools:\n" + "\n".join(line.rstrip() for line in listed))
        parts.append(
            f"To use a tool, write {CALL}name {{arguments}}\nTo end, write {ANSWER}{answer}"
        )
    elif request.output:
        parts.append(f"Answer in JSON: {answer}")
    return "\n\n".join(part for part in parts if part)


def _content(message: Message, request: Request) -> str:
    if message.role == "user":
        return message.text
    if message.role == "tool":
        return labelled(message.name + (" (error)" if message.is_error else ""), message.text)
    if message.calls:
        calls = [f"{CALL}{call.name} {_spaced(call.arguments or '{}')}" for call in message.calls]
        return "\n".join([message.text, *calls] if message.text else calls)
    is_json = request.output is not None and message.text.startswith(("{", "["))
    return (ANSWER if request.tools else "") + (_spaced(message.text) if is_json else message.text)


def _spaced(text: str) -> str:
    """JSON spaced as the grammar spaces it, so that examples look like the reply to come."""
    return _STRING_OR_SEPARATOR.sub(lambda found: found[1] or f"{found[2]} ", text)


def _json_rule(schema: Json) -> str:
    return "%json " + json.dumps({**schema, "x-guidance": _JSON_STYLE})


def _shape(schema: Json, root: Json = None, inside: Sequence[str] = ()) -> str:
    """A schema in far fewer tokens than JSON Schema takes. The grammar enforces the rest."""
    if not isinstance(schema, dict):
        return "any"
    root = root or schema
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        target = root.get("$defs", {}).get(name)
        return name if name in inside else _shape(target, root, (*inside, name))
    if values := schema.get("enum") or ([schema["const"]] if "const" in schema else ()):
        return " | ".join(json.dumps(value, ensure_ascii=False) for value in values)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(_shape(option, root, inside) for option in options)
    if "properties" in schema:
        fields = []
        for name, field in schema["properties"].items():
            mark = "" if name in schema.get("required", ()) else "?"
            note = field.get("description") if isinstance(field, dict) else None
            fields.append(f'"{name}"{mark}: {_shape(field, root, inside)}')
            fields[-1] += f" ({note})" if note else ""
        return "{" + ", ".join(fields) + "}"
    if "items" in schema:
        return f"[{_shape(schema['items'], root, inside)}]"
    kind = schema.get("format") or schema.get("type", "any")
    return kind if isinstance(kind, str) else " | ".join(kind)
