"""Anthropic's Messages API."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import anthropic

from quarterdeck.core.attachments import PDF, File
from quarterdeck.core.model import Message, Reply, Request, ToolCall
from quarterdeck.models import remedies
from quarterdeck.models.endpoint import Key, ModelEndpoint, client_endpoint, find_endpoint, setting
from quarterdeck.models.hosted import Hosted
from quarterdeck.models.prices import Pricing
from quarterdeck.models.receiving import Assembly, Stop, read_stop
from quarterdeck.models.remedies import Remedy
from quarterdeck.models.schemas import (
    AnswerFormat,
    as_object,
    asking_for,
    is_closed,
    is_recursive,
    parts,
)
from quarterdeck.models.wire import (
    CALL_A_TOOL,
    api_name,
    arguments_of,
    checksum,
    in_base64,
    instructions_of,
    output_cap,
    read_call,
    read_tokens,
)
from quarterdeck.values.codec import Json, dumps, loads

_BREAKPOINT = {"type": "ephemeral"}
_THINKING = ("thinking", "redacted_thinking")
_NEVER_FORCED = re.compile(r"fable|mythos")
_NO_FORMATS = re.compile(r"claude-3|claude-(opus|sonnet)-4(-[01]\b|[-@]20|$)")
# The most optional and union-typed properties that the API compiles into a grammar.
_MAX_OPTIONAL = 24
_MAX_UNIONS = 16


class Anthropic(Hosted):
    """A model behind the Messages API: `anthropic:NAME`.

    `base_url` defaults to ANTHROPIC_BASE_URL, and `api_key` to ANTHROPIC_API_KEY or else the bearer
    token in ANTHROPIC_AUTH_TOKEN. `api_key` may be a function, and `client` your own SDK client,
    such as one for Bedrock or Vertex, in place of both. `price` replaces the list price.
    `cache=False` turns off prompt caching. Thinking blocks are journaled and sent back with their
    turn.
    """

    _prefix = "anthropic"
    _path = "/v1/messages"
    _sdk = anthropic
    _resends = False

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: Key | None = None,
        client: Any = None,
        price: Pricing | None = None,
        cache: bool = True,
    ) -> None:
        super().__init__(model, _find_endpoint(base_url, api_key, client), price)
        self._cache = cache
        self._can_force = _NEVER_FORCED.search(model) is None
        # This client's streams are in AWS's binary framing, not server-sent events.
        self._can_stream = not isinstance(client, anthropic.AsyncAnthropicBedrock)

    def _remedy_table(self) -> Sequence[Remedy]:
        return remedies.TOOL_CHOICE, remedies.JSON_SCHEMA

    def _connect(self) -> anthropic.AsyncAnthropic:
        return anthropic.AsyncAnthropic(
            base_url=self._endpoint.url.removesuffix("/v1"),
            api_key=self._endpoint.key or "none",
            max_retries=0,
        )

    def _answer_format(self, request: Request) -> AnswerFormat:
        assert request.output is not None
        schema = dumps(request.output.parameters)
        return _format(schema, not _NO_FORMATS.search(self._model))

    def _body(self, request: Request, answer: AnswerFormat) -> dict[str, Json]:
        body: dict[str, Json] = {"model": self._model, "max_tokens": output_cap(request)}
        if request.tools:
            body["tools"] = [
                {
                    "name": api_name(tool.name),
                    "description": tool.description,
                    "input_schema": tool.parameters,
                }
                for tool in request.tools
            ]
            if self._forces(request):
                body["tool_choice"] = {"type": "any"}
        if system := self._system(request, answer):
            body["system"] = [{"type": "text", "text": system}]
        if answer.schema is not None:
            body["output_config"] = {"format": {"type": "json_schema", "schema": answer.schema}}
        self._mark(body.get("system") or body.get("tools"))

        turns: list[Json] = []
        for example in request.examples:
            _append(turns, example, _blocks(example))
        if turns:
            self._mark(turns[-1]["content"])
        thought = any(m.opaque and m.provider == self._provider for m in request.messages)
        prefixes = self._prefixes(request, answer) if thought else None
        for position, message in enumerate(request.messages):
            blocks = None
            if prefixes and message.opaque and message.provider == self._provider:
                blocks = _with_thinking(message, prefixes[position])
            _append(turns, message, blocks or _blocks(message))
        # The API wants the user to speak first, and current models want the user to speak last.
        if not turns or turns[0]["role"] != "user":
            turns.insert(0, {"role": "user", "content": [_text("Begin.")]})
        if turns[-1]["role"] != "user":
            turns.append({"role": "user", "content": [_text("Continue.")]})
        # A write to the cache costs extra, so a call that will have no sequel is not marked.
        if request.tools or len(request.messages) > 1:
            self._mark(turns[-1]["content"])
        body["messages"] = turns
        return body

    def _forces(self, request: Request) -> bool:
        thinking: Json = request.settings.options.get("thinking")
        thinks = isinstance(thinking, dict) and thinking.get("type") != "disabled"
        return request.must_call and self._can_force and not thinks

    def _system(self, request: Request, answer: AnswerFormat) -> str:
        # Asked in words whether or not it is forced, so that the prompt is the same either way.
        return instructions_of(request, answer.note, CALL_A_TOOL if request.must_call else "")

    def _mark(self, blocks: list[Json] | None) -> None:
        if self._cache and blocks:
            blocks[-1]["cache_control"] = _BREAKPOINT

    def _prefixes(self, request: Request, answer: AnswerFormat) -> list[int]:
        """A checksum of all that comes before each message, and last of the whole request.

        A thinking block is signed for the prompt that led to it. After a handoff, a history filter
        or an edit to the instructions, the API would refuse it, so it is left out.
        """
        tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
        sums = [checksum(dumps([self._model, self._system(request, answer), tools]))]
        for message in (*request.examples, *request.messages):
            calls = "".join(call.name + call.arguments for call in message.calls)
            files = "".join(file.digest for file in message.files)
            sums.append(checksum(message.role + message.text + calls + files, sums[-1]))
        return sums[len(request.examples) :]

    def _assembly(self) -> Assembly:
        return _MessageEvents()

    def _read(self, data: Json, request: Request, answer: AnswerFormat) -> Reply:
        stop = read_stop(data.get("stop_reason"))
        content = data.get("content") or []
        text = "".join(block["text"] for block in content if block["type"] == "text")
        refusal = None
        if stop is Stop.FILTERED:
            explanation = (data.get("stop_details") or {}).get("explanation")
            refusal = str(explanation or text or "The model declined to answer.")
        opaque = None
        if any(block["type"] in _THINKING for block in content):
            outline = [block if block["type"] in _THINKING else block["type"] for block in content]
            opaque = {"prefix": self._prefixes(request, answer)[-1], "blocks": outline}
        return Reply(
            text=text,
            calls=tuple(
                read_call(request, block["name"], block.get("partial_json") or block.get("input"))
                for block in content
                if block["type"] == "tool_use"
            ),
            tokens=read_tokens(data.get("usage")),
            model=str(data.get("model") or self._model),
            refusal=refusal,
            truncated=stop is Stop.CUT,
            opaque=opaque,
            provider=self._provider,
        )


def _find_endpoint(base_url: str | None, api_key: Key | None, client: object) -> ModelEndpoint:
    if client is not None:
        return client_endpoint(
            client,
            also_given=bool(base_url or api_key),
            resource="messages",
            example="anthropic.AsyncAnthropic",
            official_host="api.anthropic.com",
        )
    by_token = setting("ANTHROPIC_AUTH_TOKEN") and not setting("ANTHROPIC_API_KEY")
    return find_endpoint(
        base_url=base_url,
        api_key=api_key,
        usual_url=setting("ANTHROPIC_BASE_URL") or "https://api.anthropic.com",
        url_variable="ANTHROPIC_BASE_URL",
        key_variable="ANTHROPIC_AUTH_TOKEN" if by_token else "ANTHROPIC_API_KEY",
        official_host="api.anthropic.com",
    )


@lru_cache(maxsize=256)
def _format(schema_text: str, supported: bool) -> AnswerFormat:
    schema = loads(schema_text)
    root, wrapped = as_object(schema)
    found = list(parts(root))
    optional = sum(len(p.get("properties", ())) - len(p.get("required", ())) for p in found)
    unions = sum("anyOf" in part or "oneOf" in part for part in found)
    small = optional <= _MAX_OPTIONAL and unions <= _MAX_UNIONS
    if supported and small and is_closed(root) and not is_recursive(root):
        with suppress(ValueError):
            return AnswerFormat(anthropic.transform_schema(root), True, wrapped)
    return AnswerFormat(note=asking_for(schema))


def _text(text: str) -> Json:
    return {"type": "text", "text": text if text.strip() else "(empty)"}


def _file(file: File) -> Json:
    source = {"type": "base64", "media_type": file.media_type, "data": in_base64(file)}
    return {"type": "document" if file.media_type == PDF else "image", "source": source}


def _tool_use(call: ToolCall) -> Json:
    name = api_name(call.name)
    return {"type": "tool_use", "id": call.id, "name": name, "input": arguments_of(call)}


def _blocks(message: Message) -> list[Json]:
    if message.role == "tool":
        content = _text(message.text)["text"]
        result = {"type": "tool_result", "tool_use_id": message.call_id, "content": content}
        return [result | {"is_error": True} if message.is_error else result]
    files = map(_file, message.files)
    calls = map(_tool_use, message.calls)
    said = [_text(message.text)] if message.text.strip() else []
    return [*files, *said, *calls] or [_text("")]


def _with_thinking(message: Message, prefix: int) -> list[Json] | None:
    """The turn's blocks in their first order, or None if its thinking no longer applies."""
    outline = message.opaque["blocks"]
    if message.opaque["prefix"] != prefix or outline.count("tool_use") != len(message.calls):
        return None
    calls = iter(message.calls)
    unsaid = message.text.strip()
    blocks = []
    for entry in outline:
        if entry == "tool_use":
            blocks.append(_tool_use(next(calls)))
        elif entry == "text" and unsaid:
            blocks.append(_text(message.text))
            unsaid = ""
        elif isinstance(entry, dict):
            blocks.append(entry)
    return None if blocks[-1]["type"] in _THINKING else blocks


def _append(turns: list[Json], message: Message, blocks: list[Json]) -> None:
    role = "assistant" if message.role == "assistant" else "user"
    if turns and turns[-1]["role"] == role:
        turns[-1]["content"] += blocks
    else:
        turns.append({"role": role, "content": blocks})


class _MessageEvents(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Json] = {}

    def add(self, event: Json) -> str:
        match event.get("type"):
            case "message_start":
                self.data |= event["message"]
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
                return str(event["content_block"].get("text") or "")
            case "content_block_delta":
                block = self._blocks[event["index"]]
                delta = event["delta"]
                for key in ("text", "thinking", "signature", "partial_json"):
                    if key in delta:
                        block[key] = (block.get(key) or "") + delta[key]
                return str(delta.get("text", ""))
            case "message_delta":
                # Its counts are running totals, and null where the first event's still stand.
                counts = {k: v for k, v in (event.get("usage") or {}).items() if v is not None}
                self.data["usage"] = (self.data.get("usage") or {}) | counts
                self.data |= event["delta"] | {"content": list(self._blocks.values())}
                self.complete = bool(self.data.get("stop_reason"))
            case "message_stop":
                self.closed = True
            case "error":
                self.data["error"] = event.get("error") or event
        return ""
