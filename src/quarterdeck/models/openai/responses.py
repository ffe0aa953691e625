"""OpenAI's Responses API, used without state: OpenAI is asked to store nothing."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import chain

import openai

from quarterdeck.core.attachments import PDF, File
from quarterdeck.core.model import Message, Reply, Request, ToolCall
from quarterdeck.models import remedies
from quarterdeck.models.endpoint import Key
from quarterdeck.models.openai.base import OpenAIHosted, openai_endpoint
from quarterdeck.models.prices import Pricing
from quarterdeck.models.receiving import FILTER_NOTE, Assembly, Stop, Unusable, read_stop
from quarterdeck.models.remedies import Remedy
from quarterdeck.models.schemas import AnswerFormat, with_items
from quarterdeck.models.wire import (
    api_name,
    arguments_text,
    data_url,
    instructions_of,
    named_pdf,
    output_cap,
    read_call,
    read_tokens,
)
from quarterdeck.values.codec import Json, dumps

_LEAST_OUTPUT = 16  # the API refuses a lower cap
_NO_REASONING = re.compile(r"(ft:)?(chat)?gpt-[34]|.*-chat")
_CHAT_OPTIONS = {"reasoning_effort": ("reasoning", "effort"), "verbosity": ("text", "verbosity")}


class OpenAIResponses(OpenAIHosted):
    """A model behind the Responses API: `openai-responses:NAME`.

    `base_url` and `api_key` default to OPENAI_BASE_URL and OPENAI_API_KEY. `api_key` may be a
    function, and `client` your own SDK client in place of both. `price` replaces the list price.
    The model's encrypted reasoning is journaled and sent back with its turn.
    """

    _prefix = "openai-responses"
    _path = "/responses"

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: Key | None = None,
        client: openai.AsyncOpenAI | None = None,
        price: Pricing | None = None,
    ) -> None:
        super().__init__(model, openai_endpoint(base_url, api_key, client), price)

    @property
    def _reasons(self) -> bool:
        return _NO_REASONING.match(self._model) is None

    def _remedy_table(self) -> Sequence[Remedy]:
        return remedies.TOOL_CHOICE, remedies.JSON_SCHEMA

    def _translate_options(self, body: dict[str, Json]) -> None:
        for option, (group, name) in _CHAT_OPTIONS.items():
            if option in body:
                body[group] = {name: body.pop(option), **body.get(group, {})}
        if "max_completion_tokens" in body:
            body["max_output_tokens"] = body.pop("max_completion_tokens")

    def _body(self, request: Request, answer: AnswerFormat) -> dict[str, Json]:
        body: dict[str, Json] = {"model": self._model, "store": False}
        if self._reasons:
            body["include"] = ["reasoning.encrypted_content"]
        if instructions := instructions_of(request, answer.note):
            body["instructions"] = instructions
        if request.tools:
            # This API's default is strict, which would make every optional argument required.
            body["tools"] = [
                {
                    "type": "function",
                    "name": api_name(tool.name),
                    "description": tool.description,
                    "parameters": with_items(tool.parameters),
                    "strict": False,
                }
                for tool in request.tools
            ]
            if request.must_call:
                body["tool_choice"] = "required"
        if answer.schema is not None:
            shape = {"name": "answer", "schema": answer.schema, "strict": answer.strict}
            body["text"] = {"format": {"type": "json_schema", **shape}}
        messages = chain(request.examples, request.messages)
        body["input"] = [item for message in messages for item in self._items(message)]
        body["max_output_tokens"] = max(output_cap(request), _LEAST_OUTPUT)
        return body

    def _items(self, message: Message) -> list[Json]:
        if message.role == "tool":
            call_id = message.call_id
            return [{"type": "function_call_output", "call_id": call_id, "output": message.text}]
        if message.opaque and message.provider == self._provider and self._reasons:
            items = _refilled(message)
            if items is not None:
                return items
        if message.files:
            text = [{"type": "input_text", "text": message.text}] if message.text else []
            return [{"role": "user", "content": [*map(_file_part, message.files), *text]}]
        said = [{"role": message.role, "content": message.text}]
        return (said if message.text or not message.calls else []) + [
            _call(call) for call in message.calls
        ]

    def _assembly(self) -> Assembly:
        return _ResponseEvents()

    def _read(self, data: Json, request: Request, answer: AnswerFormat) -> Reply:
        stop = read_stop(data.get("status"))
        output = data.get("output") or []
        if stop is Stop.WHOLE and not output:
            raise Unusable(f"the response has no output: {dumps(data)}")
        is_cut = stop is Stop.CUT or any(item.get("status") == "incomplete" for item in output)
        messages = [item for item in output if item["type"] == "message"]
        # Commentary ahead of a final answer is not part of it.
        final = [item for item in messages if item.get("phase") == "final_answer"] or messages
        content = [part for item in final for part in item.get("content") or ()]
        refusal = "".join(part.get("refusal") or "" for part in content) or None
        if (data.get("incomplete_details") or {}).get("reason") == "content_filter":
            refusal = refusal or FILTER_NOTE
        return Reply(
            text="".join(part["text"] for part in content if part["type"] == "output_text"),
            calls=tuple(
                read_call(request, item["name"], item.get("arguments"))
                for item in output
                if item["type"] == "function_call"
            ),
            tokens=read_tokens(data.get("usage")),
            model=str(data.get("model") or self._model),
            refusal=refusal,
            truncated=is_cut and refusal is None,
            opaque=_outline(output, final),
            provider=self._provider,
        )


def _file_part(file: File) -> Json:
    if file.media_type == PDF:
        return {"type": "input_file", **named_pdf(file)}
    return {"type": "input_image", "image_url": data_url(file), "detail": "auto"}


def _call(call: ToolCall) -> dict[str, Json]:
    return {
        "type": "function_call",
        "call_id": call.id,
        "name": api_name(call.name),
        "arguments": arguments_text(call),
    }


def _outline(output: list[Json], final: list[Json]) -> Json:
    """A turn's items in order, less the text and calls that the transcript already holds.

    The API wants each reasoning item back in front of the item that followed it, under its id.
    """
    outline: list[Json] = []
    for item in output:
        kind = item["type"]
        if kind == "function_call" or (final and item is final[0]):
            outline.append({key: item[key] for key in ("type", "id", "phase") if item.get(key)})
        elif (kind == "message" and item not in final) or item.get("encrypted_content"):
            outline.append({key: value for key, value in item.items() if value is not None})
    while outline and outline[-1]["type"] == "reasoning":
        outline.pop()
    return (
        outline if any(item["type"] == "reasoning" or "phase" in item for item in outline) else None
    )


def _refilled(message: Message) -> list[Json] | None:
    """The turn that `_outline` describes, or None if its calls have since been filtered."""
    if sum(item["type"] == "function_call" for item in message.opaque) != len(message.calls):
        return None
    calls = iter(message.calls)
    items = []
    for item in message.opaque:
        if item["type"] == "function_call":
            item = item | _call(next(calls))
        elif item["type"] == "message" and "content" not in item:
            content = [{"type": "output_text", "text": message.text, "annotations": []}]
            item = item | {"role": "assistant", "status": "completed", "content": content}
        items.append(item)
    return items


class _ResponseEvents(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []
        self._in_commentary = False

    def add(self, event: Json) -> str:
        match event.get("type"):
            case "response.output_item.added":
                self._in_commentary = event["item"].get("phase") == "commentary"
            case "response.output_text.delta" if not self._in_commentary:
                return str(event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self.data |= event["response"]
                self.data["output"] = self.data.get("output") or self._items
                self.complete = self.closed = True
            case "error":
                self.data["error"] = event.get("error") or event
            case None:
                self.data["error"] = event.get("error")
        return ""
