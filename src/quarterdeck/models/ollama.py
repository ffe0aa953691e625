"""Ollama, through its OpenAI-compatible endpoint."""

from __future__ import annotations

import re
from dataclasses import replace
from urllib.parse import urlsplit

import httpx2
import openai

from quarterdeck.core.attachments import PDF
from quarterdeck.core.errors import ModelError
from quarterdeck.core.model import Reply, Request, ToolSpec
from quarterdeck.models.endpoint import Key, ModelEndpoint, find_endpoint, setting
from quarterdeck.models.openai.base import openai_endpoint
from quarterdeck.models.openai.chat import OpenAIChat
from quarterdeck.models.receiving import ServerFailure, WindowFull, parsed
from quarterdeck.models.schemas import AnswerFormat, in_basic_keywords
from quarterdeck.models.wire import CALL_A_TOOL, instructions_of
from quarterdeck.values.codec import Json

# A word, or up to three digits. Tokenizers split at least here, so these undercount tokens.
_WORD = re.compile(r"[^\s!-@\[-`{-~]{1,20}|\d{1,3}")
_ALWAYS_FITS = 1000  # words: Ollama's smallest default window is 2,048 tokens
# The compatible endpoint sets these two to 1 when a request leaves them out.
_SAMPLING = re.compile(r"^(temperature|top_p) +(\d+(?:\.\d+)?(?:e-\d+)?)$", re.MULTILINE)
_SECONDS_TO_SHOW = 10


class Ollama(OpenAIChat):
    """A model that Ollama serves: `ollama:NAME`.

    `base_url` defaults to OLLAMA_HOST, and then to this machine. `api_key` defaults to
    OLLAMA_API_KEY, which only Ollama's cloud needs.

    The model's own `temperature` and `top_p` are read once from the server, and sent unless you
    set them. A reply is refused as `too_long` when Ollama read fewer tokens than the prompt has
    words. It takes `null_content`, as `OpenAIChat` does.
    """

    _prefix = "ollama"
    _sampling: dict[str, float] | None = None

    async def complete(self, request: Request) -> Reply:
        """Make one attempt. Raises ModelError."""
        sampling = self._sampling
        if sampling is None:
            sampling = await self._own_sampling(request)
        settings = request.settings
        if settings.temperature is not None:
            sampling = {name: value for name, value in sampling.items() if name != "temperature"}
        settings = replace(settings, options={**sampling, **settings.options})
        return await super().complete(replace(request, settings=settings))

    async def _own_sampling(self, request: Request) -> dict[str, float]:
        """The settings in the model's file. They are remembered once the server has given them."""
        try:
            client = await self._signed_client()
            root = str(client.base_url).rstrip("/").removesuffix("/v1")
            response = await client.post(
                f"{root}/api/show",
                cast_to=httpx2.Response,
                body={"model": self._model},
                options={"timeout": _SECONDS_TO_SHOW, **self._transport_options(request)},
            )
        except Exception:
            # A proxy may pass on only /v1. Any other cause, the call itself is about to report.
            return {}
        shown = parsed(response)
        parameters = str(shown.get("parameters")) if isinstance(shown, dict) else ""
        self._sampling = {name: float(value) for name, value in _SAMPLING.findall(parameters)}
        return self._sampling

    @staticmethod
    def _find_endpoint(base_url: str | None, api_key: Key | None, client: object) -> ModelEndpoint:
        if client is not None:
            return openai_endpoint(base_url, api_key, client)
        endpoint = find_endpoint(
            base_url=_api_url(base_url) if base_url else None,
            api_key=api_key,
            usual_url=_api_url(setting("OLLAMA_HOST") or "localhost"),
            url_variable="OLLAMA_HOST",
            key_variable="OLLAMA_API_KEY",
            official_host="ollama.com",
        )
        return replace(endpoint, official=False)  # its cloud is no more OpenAI than its server is

    def _connect(self) -> openai.AsyncOpenAI:
        # The SDK would add the headers that the environment holds for OpenAI.
        key = self._endpoint.key or "none"
        custom = [line.partition(":")[0] for line in setting("OPENAI_CUSTOM_HEADERS").splitlines()]
        names = ("OpenAI-Organization", "OpenAI-Project", *map(str.strip, custom))
        headers: Json = {name: openai.omit for name in names if name.lower() != "authorization"}
        headers["Authorization"] = f"Bearer {key}"
        return openai.AsyncOpenAI(
            base_url=self._endpoint.url, api_key=key, default_headers=headers, max_retries=0
        )

    def _instructions(self, request: Request, answer: AnswerFormat) -> str:
        # Ollama ignores tool_choice.
        return instructions_of(request, answer.note, CALL_A_TOOL if request.must_call else "")

    def _tool(self, tool: ToolSpec) -> Json:
        # Of a property, Ollama keeps type, anyOf, enum, items, properties and description.
        sent = super()._tool(tool)
        sent["function"]["parameters"] = in_basic_keywords(sent["function"]["parameters"])
        return sent

    def _body(self, request: Request, answer: AnswerFormat) -> dict[str, Json]:
        if any(file.media_type == PDF for message in request.messages for file in message.files):
            raise ModelError(
                "Ollama cannot read a PDF. Send its pages as images, or use another model.",
                file_refused=True,
            )
        return super()._body(request, answer)

    def _read(self, data: Json, request: Request, answer: AnswerFormat) -> Reply:
        # Past its window, Ollama drops the oldest messages. The only sign is the count it gives.
        reply = super()._read(data, request, answer)
        texts = (request.instructions, *(m.text for m in (*request.examples, *request.messages)))
        words = sum(len(_WORD.findall(text)) for text in texts)
        if reply.tokens and words > _ALWAYS_FITS and reply.tokens.input < 0.95 * words:
            raise WindowFull(
                f"it read {reply.tokens.input:,} tokens of a prompt of {words:,} words, "
                "so it dropped part of the conversation to fit its context length"
            )
        return reply

    def _advice(self, failure: ServerFailure) -> str:
        if failure.too_long:
            return "Raise OLLAMA_CONTEXT_LENGTH on the server, or shorten the input."
        if failure.status is None:
            return "Start it with `ollama serve`, or set OLLAMA_HOST."
        if failure.status == 404:
            return f"Download the model with `ollama pull {self._model}`."
        return super()._advice(failure)


def _api_url(host: str) -> str:
    """The compatible endpoint of a host written in any of the forms that OLLAMA_HOST takes."""
    host = host.strip().rstrip("/")
    if "://" not in host:
        try:
            parts = urlsplit(f"//{host}")
            name = parts.hostname or "localhost"
            # The server's own setting is often "listen everywhere", which is not an address.
            name = "localhost" if name in ("0.0.0.0", "::") else name
            name = f"[{name}]" if ":" in name else name
            host = f"http://{name}:{parts.port or 11434}{parts.path}"
        except ValueError:
            return host  # refused, with the fix, when the endpoint is checked
    return host if host.endswith("/v1") else f"{host}/v1"
