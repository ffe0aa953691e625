"""The loopback server at which a runner reaches the comparison's model, by Chat Completions.

Each trial has its own, which starts when its address is first asked for.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import secrets
import threading
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from quarterdeck.core.errors import QuarterdeckError, UsageError, describe
from quarterdeck.core.model import Message, ToolCall, ToolSpec
from quarterdeck.journal.conversation import reply_message
from quarterdeck.journal.payloads import ModelReply
from quarterdeck.kernel.model_calls import Prompt
from quarterdeck.values.codec import MAX_SIZE, Json
from quarterdeck.values.schema import explain

_PATH = "/v1/chat/completions"
_PATIENCE = 30  # seconds for the comparison's event loop to take a request up


class Endpoint:
    """The comparison's model, for any client of OpenAI's Chat Completions.

    Give the client `base_url` and `api_key`, and any model name. Both last for one trial.
    """

    def __init__(self, think: Callable[[Prompt, Sequence[Message]], Awaitable[ModelReply]]) -> None:
        self.api_key = secrets.token_urlsafe(24)
        self._think = think
        self._loop = asyncio.get_running_loop()
        self._replies: dict[tuple[str, ...], ModelReply] = {}
        self._server: _ChatServer | None = None
        self._starting = threading.Lock()
        self._is_closed = False

    @property
    def base_url(self) -> str:
        with self._starting:
            if self._is_closed:
                raise UsageError("This endpoint's trial is over. Use each task's own endpoint.")
            if self._server is None:
                self._server = _ChatServer(self)
                threading.Thread(
                    target=self._server.serve_forever, args=[0.05], daemon=True
                ).start()
            return f"http://127.0.0.1:{self._server.server_address[1]}/v1"

    async def close(self) -> None:
        with self._starting:
            self._is_closed = True
        if (server := self._server) is not None:
            with server:
                await asyncio.to_thread(server.shutdown)

    def complete(self, request: ChatRequest) -> ModelReply:
        """Answer a request, from the thread that serves it."""
        taken_up = threading.Event()

        async def think() -> ModelReply:
            taken_up.set()
            reply = await self._think(request.prompt(), request.transcript(self._replies))
            self._replies[ids_of(reply)] = reply
            return reply

        reply = asyncio.run_coroutine_threadsafe(think(), self._loop)
        if not taken_up.wait(_PATIENCE) and reply.cancel():
            raise UsageError(
                "The comparison's event loop is blocked. In a runner, await the client, or call "
                "it in asyncio.to_thread."
            )
        return reply.result()


class _ChatServer(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(("127.0.0.1", 0), _ChatHandler)
        self.endpoint = endpoint


class _ChatHandler(BaseHTTPRequestHandler):
    """No refusal has a status that clients retry, since the comparison does the retrying."""

    server: _ChatServer
    timeout = _PATIENCE

    def do_POST(self) -> None:
        endpoint = self.server.endpoint
        size = self.headers.get("content-length", "")
        if not size.isdecimal() or int(size) > MAX_SIZE:
            return self._refuse(413, f"Give a Content-Length of at most {MAX_SIZE // 2**20} MiB.")
        body = self.rfile.read(int(size))
        key = self.headers.get("authorization", "")
        if not secrets.compare_digest(key.encode(), f"Bearer {endpoint.api_key}".encode()):
            return self._refuse(401, "Give the client task.endpoint.api_key as its key.")
        if self.path.partition("?")[0] != _PATH:
            return self._refuse(404, f"Only {_PATH} is served. Use a Chat Completions client.")
        try:
            request = ChatRequest.model_validate_json(body)
            response = completion(endpoint.complete(request), bool(request.stream))
        except ValidationError as error:
            return self._refuse(400, f"Only text and function tools are served: {explain(error)}")
        except (QuarterdeckError, CancelledError) as error:
            return self._refuse(400, describe(error))
        if not request.stream:
            return self._send_json(200, response)
        events = f"data: {json.dumps(response)}\n\ndata: [DONE]\n\n"
        return self._send(200, "text/event-stream", events)

    def log_message(self, format: str, *args: Any) -> None:
        """The trial's journal is the log."""

    def _refuse(self, status: int, why: str) -> None:
        self._send_json(status, {"error": {"message": why, "type": "invalid_request_error"}})

    def _send_json(self, status: int, body: Json) -> None:
        self._send(status, "application/json", json.dumps(body))

    def _send(self, status: int, kind: str, body: str) -> None:
        with contextlib.suppress(ConnectionError):  # the runner was stopped meanwhile
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode("ascii"))


class _ChatText(BaseModel):
    type: Literal["text"]
    text: str


class _ChatCalled(BaseModel):
    name: str
    arguments: str = "{}"


class _ChatCall(BaseModel):
    id: str
    function: _ChatCalled


class _ChatTurn(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_ChatText] | None = None
    tool_calls: list[_ChatCall] | None = None
    tool_call_id: str = ""

    @property
    def text(self) -> str:
        content = self.content or ""
        return content if isinstance(content, str) else "\n".join(part.text for part in content)


class _ChatFunction(BaseModel):
    name: str
    description: str | None = None
    parameters: dict[str, Any] = {"type": "object", "properties": {}}


class _ChatTool(BaseModel):
    function: _ChatFunction


class _ChatFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: dict[str, Any] = {}


class ChatRequest(BaseModel):
    """The model and its settings are the comparison's, so those of a request are not read."""

    messages: list[_ChatTurn]
    tools: list[_ChatTool] | None = None
    tool_choice: Literal["none", "auto", "required"] | _ChatTool | None = None
    response_format: _ChatFormat | None = None
    stream: bool | None = None
    n: Literal[1] | None = None

    def prompt(self) -> Prompt:
        told = [turn.text for turn in self.messages if turn.role in ("system", "developer")]
        offered = [tool.function for tool in self.tools or ()]
        choice = self.tool_choice
        if isinstance(choice, _ChatTool):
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
    read = reply["input_tokens"]
    written = reply["output_tokens"]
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
