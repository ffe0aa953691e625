"""Chat Completions from the server's side: a request as a prompt, and a reply as a response."""

from __future__ import annotations

import secrets
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel

from quarterdeck.core.model import Message, ToolCall, ToolSpec
from quarterdeck.journal.payloads import ModelReply
from quarterdeck.journal.transcript import reply_message
from quarterdeck.kernel.model_calls import Prompt
from quarterdeck.values.codec import Json


class _Text(BaseModel):
    type: Literal["text"]
    text: str


class _Called(BaseModel):
    name: str
    arguments: str = "{}"


class _Call(BaseModel):
    id: str
    function: _Called


class _Turn(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Text] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str = ""

    @property
    def text(self) -> str:
        content = self.content or ""
        return content if isinstance(content, str) else "\n".join(part.text for part in content)


class _Function(BaseModel):
    name: str
    description: str | None = None
    parameters: dict[str, Any] = {"type": "object", "properties": {}}


class _Tool(BaseModel):
    function: _Function


class _Format(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: dict[str, Any] = {}


class ChatRequest(BaseModel):
    """The model and its settings are the comparison's, so those of a request are not read."""

    messages: list[_Turn]
    tools: list[_Tool] | None = None
    tool_choice: Literal["none", "auto", "required"] | _Tool | None = None
    response_format: _Format | None = None
    stream: bool | None = None
    n: Literal[1] | None = None

    def prompt(self) -> Prompt:
        told = [turn.text for turn in self.messages if turn.role in ("system", "developer")]
        offered, choice = [tool.function for tool in self.tools or ()], self.tool_choice
        if isinstance(choice, _Tool):
            offered = [each for each in offered if each.name == choice.function.name]
        tools = [ToolSpec(each.name, each.description or "", each.parameters) for each in offered]
        output = None
        if (wanted := self.response_format) and wanted.type != "text":
            schema = wanted.json_schema.get("schema", {"type": "object"})
            output = ToolSpec(str(wanted.json_schema.get("name", "answer")), "", schema)
        must_call = choice not in (None, "none", "auto")
        return Prompt("\n\n".join(told), () if choice == "none" else tools, output, (), must_call)

    def transcript(self, replies: Mapping[tuple[str, ...], ModelReply]) -> list[Message]:
        """`replies` are the earlier ones, by `ids_of`. They hold what a provider wants back."""
        messages: list[Message] = []
        names: dict[str, str] = {}
        for turn in self.messages:
            if turn.role == "user":
                messages.append(Message("user", turn.text))
            elif turn.role == "tool":
                name = names.get(turn.tool_call_id, "")
                messages.append(Message("tool", turn.text, (), turn.tool_call_id, name))
            elif turn.role == "assistant":
                made = turn.tool_calls or ()
                calls = tuple(ToolCall(c.function.name, c.function.arguments, c.id) for c in made)
                names.update((call.id, call.name) for call in calls)
                message = Message("assistant", turn.text, calls)
                if calls and (reply := replies.get(tuple(call.id for call in calls))):
                    message = replace(reply_message(reply), text=turn.text)
                messages.append(message)
        return messages


def ids_of(reply: ModelReply) -> tuple[str, ...]:
    return tuple(call["id"] for call in reply.get("calls", ()))


def completion(reply: ModelReply, streamed: bool) -> Json:
    """The response, or the one chunk of a stream."""
    message: dict[str, Any] = {"role": "assistant", "content": reply["text"]}
    for index, call in enumerate(reply.get("calls", ())):
        function = {"name": call["name"], "arguments": call["arguments"]}
        made = {"index": index, "id": call["id"], "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(made)
    reason = "tool_calls" if "tool_calls" in message else "stop"
    read, written = reply["input_tokens"], reply["output_tokens"]
    return {
        "id": f"chatcmpl-{secrets.token_hex(8)}",
        "object": "chat.completion.chunk" if streamed else "chat.completion",
        "created": int(time.time()),
        "model": reply["model"],
        "choices": [
            {"index": 0, "delta" if streamed else "message": message, "finish_reason": reason}
        ],
        "usage": {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        },
    }
