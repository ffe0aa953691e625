"""A conversation of Chat Completions messages, as the rows that other tools would hold for it.

Each request repeats the whole conversation so far, as it does in those tools. The rows have `ID`,
`DAY` and `SECOND` in place of an id and a time, so that copies are cheap to make.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

Row = dict[str, Any]

ID = "@ID@"
DAY = "@DAY@"
SECOND = "@SECOND@"


class Work(NamedTuple):
    """A request to the model or, if it has a `call`, a tool's run."""

    number: int
    input: Any
    output: Any
    call: Row | None = None

    @property
    def time(self) -> str:
        return f"{DAY}T00:00:00.{self.number:03}Z"

    @property
    def name(self) -> str:
        return self.call["function"]["name"] if self.call else "chat"


def _work(messages: list[Row]) -> Iterator[Work]:
    calls = {}
    for number, message in enumerate(messages):
        if message["role"] == "assistant":
            calls = {call["id"]: call for call in message.get("tool_calls") or ()}
            yield Work(number, messages[:number], message)
        elif message["role"] == "tool":
            call = calls[message["tool_call_id"]]
            yield Work(number, json.loads(call["function"]["arguments"]), message["content"], call)


def _about(chat: Row) -> Row:
    return {key: value for key, value in chat.items() if key not in ("id", "messages")}


def _chat(chat: Row) -> list[Row]:
    return [chat | {"id": ID}]


def _pydantic_ai(chat: Row) -> list[Row]:
    messages = []
    for message in chat["messages"]:
        kind = {"user": "user-prompt", "assistant": "text", "tool": "tool-return"}[message["role"]]
        part = {"part_kind": kind, "content": message["content"]}
        if kind == "tool-return":
            part |= {"tool_call_id": message["tool_call_id"], "outcome": "success"}
        parts = [part] if message["content"] is not None else []
        for call in message.get("tool_calls") or ():
            named = {"tool_name": call["function"]["name"], "tool_call_id": call["id"]}
            parts.append({"part_kind": "tool-call", "args": call["function"]["arguments"], **named})
        messages.append({"kind": "response" if kind == "text" else "request", "parts": parts})
    return [chat | {"id": ID, "messages": messages}]


def _tau2(chat: Row) -> list[Row]:
    messages = []
    for message in chat["messages"]:
        made = {"role": message["role"], "content": message["content"]}
        if message["role"] == "tool":
            made |= {"id": message["tool_call_id"], "requestor": "assistant", "error": False}
        for call in message.get("tool_calls") or ():
            arguments = json.loads(call["function"]["arguments"])
            entry = {"id": call["id"], "name": call["function"]["name"], "arguments": arguments}
            made.setdefault("tool_calls", []).append(entry)
        messages.append(made)
    return [chat | {"id": ID, "messages": messages}]


def _requests(chat: Row) -> list[Row]:
    rows = [
        {
            "session_id": ID,
            "timestamp": work.time,
            "request": {"messages": work.input},
            "response": {"choices": [{"message": work.output}]},
        }
        for work in _work(chat["messages"])
        if not work.call
    ]
    return [rows[0] | _about(chat), *rows[1:]]


def _langsmith(chat: Row) -> list[Row]:
    rows: list[Row] = [
        {
            "id": f"{ID}-{work.number}",
            "trace_id": ID,
            "name": work.name,
            "run_type": "tool" if work.call else "llm",
            "start_time": work.time,
            "end_time": work.time,
            "inputs": work.input if work.call else {"messages": work.input},
            "outputs": {"output": work.output}
            if work.call
            else {"choices": [{"message": work.output}]},
            "extra": {"metadata": {"thread_id": ID}},
        }
        for work in _work(chat["messages"])
    ]
    rows[0]["extra"]["metadata"] |= _about(chat)
    return rows


def _langfuse(chat: Row) -> list[Row]:
    rows = [
        {
            "id": f"{ID}-{work.number}",
            "trace_id": ID,
            "session_id": ID,
            "name": work.name,
            "type": "TOOL" if work.call else "GENERATION",
            "start_time": work.time,
            "input": json.dumps(work.input),
            "output": work.output if work.call else json.dumps(work.output),
        }
        for work in _work(chat["messages"])
    ]
    return [rows[0] | {"metadata": _about(chat)}, *rows[1:]]


def _otlp(chat: Row) -> list[Row]:
    spans = []
    for work in _work(chat["messages"]):
        attributes = {"gen_ai.conversation.id": ID} | ({} if spans else _about(chat))
        if work.call:
            attributes |= {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": work.name,
                "gen_ai.tool.call.id": work.call["id"],
                "gen_ai.tool.call.arguments": json.dumps(work.input),
                "gen_ai.tool.call.result": work.output,
            }
        else:
            attributes |= {
                "gen_ai.operation.name": "chat",
                "gen_ai.input.messages": json.dumps(list(map(_in_parts, work.input))),
                "gen_ai.output.messages": json.dumps([_in_parts(work.output)]),
            }
        span = {
            "traceId": ID,
            "spanId": f"{work.number:016x}",
            "startTimeUnixNano": f"{SECOND}{work.number:03}000000",
            "attributes": _any_value(attributes)["kvlistValue"]["values"],
        }
        spans.append(span)
    return [{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}]


def _in_parts(message: Row) -> Row:
    content = message["content"]
    parts = [{"type": "text", "content": content}] if content else []
    if message["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": content}]
    for call in message.get("tool_calls") or ():
        parts.append({"type": "tool_call", "id": call["id"], **call["function"]})
    return {"role": message["role"], "parts": parts}


def _any_value(value: Any) -> Row:
    if isinstance(value, dict):
        pairs = [{"key": key, "value": _any_value(each)} for key, each in value.items()]
        return {"kvlistValue": {"values": pairs}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(_any_value, value))}}
    if type(value) is int:
        return {"intValue": str(value)}
    return {{bool: "boolValue", float: "doubleValue"}.get(type(value), "stringValue"): value}


FORMATS: dict[str, Callable[[Row], list[Row]]] = {
    "chat": _chat,
    "pydantic-ai": _pydantic_ai,
    "tau2": _tau2,
    "requests": _requests,
    "otlp": _otlp,
    "langfuse": _langfuse,
    "langsmith": _langsmith,
}
