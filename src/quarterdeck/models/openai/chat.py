"""OpenAI's Chat Completions API, and the servers that are compatible with it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import openai

from quarterdeck.core.attachments import PDF, File
from quarterdeck.core.model import Message, Reply, Request, ToolCall, ToolSpec
from quarterdeck.models import remedies
from quarterdeck.models.endpoint import Key
from quarterdeck.models.hosted import Failed
from quarterdeck.models.openai.base import OpenAIHosted, openai_endpoint
from quarterdeck.models.openai.responses import OpenAIResponses
from quarterdeck.models.prices import Pricing
from quarterdeck.models.receiving import FILTER_NOTE, Assembly, Stop, Unusable, read_stop
from quarterdeck.models.remedies import Remedy
from quarterdeck.models.schemas import AnswerFormat, with_items
from quarterdeck.models.wire import (
    api_name,
    arguments_text,
    checksum,
    data_url,
    instructions_of,
    named_pdf,
    output_cap,
    read_call,
    read_tokens,
)
from quarterdeck.values.codec import Json, dumps

_OPENAI_REASONER = re.compile(r"(openai/)?(ft:)?(gpt-([5-9]|daybreak|rosalind)|o\d|codex)")
# How OpenAI, Azure and gateways turn away a model that only the Responses API serves.
_NOT_FOR_CHAT = re.compile(
    r"v1/responses|not a chat model|chatCompletion operation does not work"
    r"|not accessible via the /chat/completions"
)
_SNOWFLAKE = re.compile(r"https://[^/]+\.snowflakecomputing\.com(/|$)")
_MISTRAL = re.compile(r"[sx]tral", re.IGNORECASE)
# Where compatible servers put the reasoning that they want back with a turn's tool calls.
_REASONING = (
    "reasoning_content",
    "reasoning",
    "reasoning_details",
    "thinking_blocks",
    "extra_content",
)
_CALL_FIELDS = ("id", "type", "index", "function")


class OpenAIChat(OpenAIHosted):
    """A model behind Chat Completions: `openai:NAME`.

    `base_url` and `api_key` default to OPENAI_BASE_URL and OPENAI_API_KEY; only OpenAI's own API
    needs a key. `api_key` may be a function, and `client` your own SDK client in place of both.
    `price` replaces the list price. A turn of tool calls with no text is sent back with `""` as its
    content, or with null if `null_content` is set. Once the server says that the model needs the
    Responses API, calls go there.
    """

    _prefix = "openai"
    _path = "/chat/completions"
    _takes_seed = True

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: Key | None = None,
        client: openai.AsyncOpenAI | None = None,
        price: Pricing | None = None,
        null_content: bool = False,
    ) -> None:
        super().__init__(model, self._find_endpoint(base_url, api_key, client), price)
        self._responses: OpenAIResponses | None = None
        self._no_text = None if null_content else ""
        self._is_mistral = _MISTRAL.search(model) is not None
        # OpenAI's reasoning models refuse the old name, and Ollama ignores the new one.
        modern = self._endpoint.official or ".azure.com" in self._endpoint.shown
        modern = modern or _OPENAI_REASONER.match(model) is not None
        self._cap_field = "max_completion_tokens" if modern else "max_tokens"

    _find_endpoint = staticmethod(openai_endpoint)

    async def complete(self, request: Request) -> Reply:
        """Make one attempt. Raises ModelError."""
        if self._responses is not None:
            return await self._responses.complete(request)
        try:
            return await super().complete(request)
        except Failed as error:
            if not (error.failure.is_refusal and _NOT_FOR_CHAT.search(error.failure.reason)):
                raise
        responses = _Redirected(self)
        reply = await responses.complete(request)
        self._responses = responses
        return reply

    def _remedy_table(self) -> Sequence[Remedy]:
        return (
            remedies.SEED,
            remedies.STREAM_OPTIONS,
            remedies.MAX_TOKENS,
            remedies.TOOL_CHOICE,
            remedies.JSON_SCHEMA,
            Remedy(
                "reasoning_content", "reasoning_content", partial(_with_reasoning, self._provider)
            ),
        )

    def _body(self, request: Request, answer: AnswerFormat) -> dict[str, Json]:
        body: dict[str, Json] = {"model": self._model}
        if request.tools:
            body["tools"] = [self._tool(tool) for tool in request.tools]
            if request.must_call:
                body["tool_choice"] = "required"
        if answer.schema is not None:
            shape = {"name": "answer", "schema": answer.schema, "strict": answer.strict}
            body["response_format"] = {"type": "json_schema", "json_schema": shape}
        body["messages"] = self._messages(request, self._instructions(request, answer))
        body[self._cap_field] = output_cap(request)
        if request.settings.seed is not None:
            body["seed"] = request.settings.seed
        if request.on_text:
            body["stream_options"] = {"include_usage": True}
        return body

    def _instructions(self, request: Request, answer: AnswerFormat) -> str:
        return instructions_of(request, answer.note)

    def _tool(self, tool: ToolSpec) -> Json:
        function = {
            "name": api_name(tool.name),
            "description": tool.description,
            "parameters": with_items(tool.parameters),
        }
        return {"type": "function", "function": function}

    def _messages(self, request: Request, instructions: str) -> list[Json]:
        turns: list[Json] = [{"role": "system", "content": instructions}] if instructions else []
        for message in chain(request.examples, request.messages):
            if message.role == "tool":
                call_id = self._id(message.call_id)
                turns.append({"role": "tool", "tool_call_id": call_id, "content": message.text})
            elif message.calls:
                turns.append(self._calling_turn(message))
            elif turns and turns[-1]["role"] == message.role and "tool_calls" not in turns[-1]:
                # Many chat templates insist that roles alternate.
                turns[-1]["content"] = _joined(turns[-1]["content"], _content(message))
            else:
                after_tool = bool(turns) and turns[-1]["role"] == "tool"
                if self._is_mistral and after_tool and message.role == "user":  # it refuses that
                    turns.append({"role": "assistant", "content": "(empty)"})
                turns.append({"role": message.role, "content": _content(message)})
            if message.opaque and message.provider == self._provider:
                turns[-1] |= message.opaque
        return turns

    def _calling_turn(self, message: Message) -> Json:
        ours = message.provider == self._provider
        return {
            "role": "assistant",
            "content": message.text or self._no_text,
            "tool_calls": [self._call(call, ours) for call in message.calls],
        }

    def _call(self, call: ToolCall, ours: bool) -> Json:
        function = {"name": api_name(call.name), "arguments": arguments_text(call)}
        sent = {"id": self._id(call.id), "type": "function", "function": function}
        return sent | call.opaque if ours and call.opaque else sent

    def _id(self, call_id: str) -> str:
        # Mistral's models, wherever they are served, take only nine letters and digits.
        return f"c{checksum(call_id):08x}" if self._is_mistral else call_id

    def _assembly(self) -> Assembly:
        return _Chunks()

    def _read(self, data: Json, request: Request, answer: AnswerFormat) -> Reply:
        if not data.get("choices"):
            raise Unusable(f"the response has no choices: {dumps(data)}")
        choice = data["choices"][0]
        if choice.get("error"):
            raise Unusable(f"generation failed: {dumps(choice['error'])}")
        finish = choice.get("finish_reason")
        # Snowflake never gives a reason. Its count of tokens comes last, and shows a cut.
        if not finish and data.get("usage") and _SNOWFLAKE.match(self._endpoint.shown):
            finish = "stop"
        stop = read_stop(finish)
        message = choice.get("message")
        if message is None and stop is Stop.WHOLE:
            raise Unusable("the response has no message")
        message = message or {}
        text = _text_of(message.get("content"))
        calls = tuple(_read_call(request, call) for call in message.get("tool_calls") or ())
        refusal = _text_of(message.get("refusal")) or None
        if stop is Stop.FILTERED:
            refusal = refusal or FILTER_NOTE
        reasoning = {key: message[key] for key in _REASONING if message.get(key) is not None}
        return Reply(
            text=text,
            calls=calls,
            tokens=read_tokens(data.get("usage")),
            model=str(data.get("model") or self._model),
            refusal=refusal,
            truncated=stop is Stop.CUT,
            opaque=reasoning if calls and reasoning else None,
            provider=self._provider,
        )


class _Redirected(OpenAIResponses):
    """A chat model's own server, key and connections, through the other API."""

    def __init__(self, chat: OpenAIChat) -> None:
        OpenAIHosted.__init__(self, chat._model, chat._endpoint, None)
        self._clients = chat._clients


def _with_reasoning(provider: str, request: Request) -> Request:
    """DeepSeek wants reasoning even with turns that it did not write, and takes it empty."""

    def filled(turn: Message) -> Message:
        if turn.role != "assistant":
            return turn
        if turn.provider != provider:
            calls = tuple(replace(call, opaque=None) for call in turn.calls)
            turn = Message("assistant", turn.text, calls, provider=provider)
        return replace(turn, opaque={"reasoning_content": ""} | (turn.opaque or {}))

    examples = map(filled, request.examples)
    messages = map(filled, request.messages)
    return replace(request, examples=tuple(examples), messages=tuple(messages))


def _content(message: Message) -> Json:
    if not message.files:
        return message.text
    return [*map(_file_part, message.files), *_parts(message.text)]


def _file_part(file: File) -> Json:
    if file.media_type == PDF:
        return {"type": "file", "file": named_pdf(file)}
    return {"type": "image_url", "image_url": {"url": data_url(file)}}


def _parts(content: Json) -> Json:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _joined(first: Json, second: Json) -> Json:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    return _parts(first) + _parts(second)


def _read_call(request: Request, call: Json) -> ToolCall:
    function = call["function"]
    return read_call(
        request, function.get("name"), function.get("arguments"), _extras_of(call) or None
    )


def _text_of(content: Json) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content or () if part.get("type") == "text")


def _extras_of(call: Json) -> dict[str, Json]:
    return {k: v for k, v in call.items() if k not in _CALL_FIELDS and v is not None}


class _Chunks(Assembly):
    """Adds up a stream, in each of the forms that compatible servers send."""

    def __init__(self) -> None:
        super().__init__()
        self._message: dict[str, Json] = {"tool_calls": []}
        self._choice: dict[str, Json] = {"message": self._message}
        self._open_calls: dict[Json, Json] = {}
        self._open_reasoning: dict[Json, Json] = {}

    def add(self, event: Json) -> str:
        # Usage is a running total wherever it comes more than once, so the last one stands.
        self.data |= {key: event[key] for key in ("model", "usage", "error") if event.get(key)}
        if usage := (event.get("x_groq") or {}).get("usage"):
            self.data.setdefault("usage", usage)
        if event.get("object") == "error":
            self.data["error"] = event
        choice = next((c for c in event.get("choices") or () if not c.get("index")), None)
        if choice is None:
            return ""
        self.data["choices"] = [self._choice]
        self._choice |= {key: choice[key] for key in ("finish_reason", "error") if choice.get(key)}
        self.complete = "finish_reason" in self._choice

        delta = choice.get("delta") or {}
        text = _text_of(delta.get("content"))
        self._extend("content", text)
        for key in ("refusal", *_REASONING):
            if key != "reasoning_details":
                self._extend(key, delta.get(key))
        for piece in delta.get("reasoning_details") or ():
            self._add_reasoning(piece)
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece)
        return text

    def end(self) -> None:
        self.complete = self.closed = True

    def _extend(self, key: str, more: Json) -> None:
        if more is not None:
            so_far = self._message.get(key)
            self._message[key] = so_far + more if isinstance(so_far, str | list) else more

    def _add_reasoning(self, piece: Json) -> None:
        """A signature covers its whole block, so the pieces of a block must go back as one."""
        place = piece.get("index"), piece.get("type")
        block = self._open_reasoning.get(place)
        if block is None or "data" in piece:  # an encrypted block comes whole
            block = self._open_reasoning[place] = {}
            self._message.setdefault("reasoning_details", []).append(block)
        for key, value in piece.items():
            if key in ("text", "summary"):
                block[key] = block.get(key, "") + (value or "")
            elif value or key not in block:
                block[key] = value

    def _add_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        call = self._open_calls.get(piece.get("index"))
        # Some servers give every call index 0, or none: there a name under a new id starts a call.
        if call is None or (function.get("name") and piece.get("id") not in (None, "", call["id"])):
            call = {"id": piece.get("id"), "function": {"name": "", "arguments": ""}}
            self._open_calls[piece.get("index")] = call
            self._message["tool_calls"].append(call)
        call |= _extras_of(piece)
        call["function"]["name"] = function.get("name") or call["function"]["name"]
        more = function.get("arguments") or ""
        call["function"]["arguments"] += more if isinstance(more, str) else dumps(more)
