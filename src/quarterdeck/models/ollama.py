"""Ollama, through its OpenAI-compatible endpoint."""

from __future__ import annotations

from dataclasses import replace
from urllib.parse import urlsplit

import openai

from quarterdeck.core.codec import Json
from quarterdeck.core.model import Request, ToolSpec
from quarterdeck.models.endpoint import Endpoint, find_endpoint, setting
from quarterdeck.models.hosted import CALL_A_TOOL, instructions_of
from quarterdeck.models.openai.chat import OpenAIChat
from quarterdeck.models.schemas import AnswerFormat, in_basic_keywords


class Ollama(OpenAIChat):
    """A model that Ollama serves: `ollama:NAME`.

    `base_url` defaults to OLLAMA_HOST, and then to this machine. `api_key` defaults to
    OLLAMA_API_KEY, which only Ollama's cloud needs.
    """

    _prefix = "ollama"

    @staticmethod
    def _find_endpoint(base_url: str | None, api_key: str | None) -> Endpoint:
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
        sent["function"]["parameters"] = in_basic_keywords(tool.parameters)
        return sent

    def _advice(self, status: int | None, reason: str) -> str:
        if status is None:
            return "Start it with `ollama serve`, or set OLLAMA_HOST."
        if status == 404:
            return f"Download the model with `ollama pull {self._model}`."
        return super()._advice(status, reason)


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
