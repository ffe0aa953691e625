"""What OpenAI's two APIs, and the servers that imitate them, have in common."""

from __future__ import annotations

from functools import lru_cache

import openai

from quarterdeck.core.codec import dumps, loads
from quarterdeck.core.model import Request
from quarterdeck.models.endpoint import Endpoint, find_endpoint, setting
from quarterdeck.models.hosted import Hosted
from quarterdeck.models.schemas import AnswerFormat, asking_for, openai_format


class OpenAIHosted(Hosted):
    _sdk = openai
    # Left to choose, the SDK could send an admin key from the environment.
    _post_options = {"security": {"bearer_auth": True}}  # noqa: RUF012

    def _connect(self) -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(
            base_url=self._endpoint.url, api_key=self._endpoint.key or "none", max_retries=0
        )

    def _answer_format(self, request: Request) -> AnswerFormat:
        assert request.output is not None
        schema = dumps(request.output.parameters)
        fine_tuned = self._model.startswith("ft:")
        return _format(schema, self._endpoint.official, bool(request.tools), fine_tuned)


def openai_endpoint(base_url: str | None, api_key: str | None) -> Endpoint:
    return find_endpoint(
        base_url=base_url,
        api_key=api_key,
        usual_url=setting("OPENAI_BASE_URL") or "https://api.openai.com/v1",
        url_variable="OPENAI_BASE_URL",
        key_variable="OPENAI_API_KEY",
        official_host="api.openai.com",
    )


@lru_cache(maxsize=256)
def _format(schema_text: str, official: bool, with_tools: bool, fine_tuned: bool) -> AnswerFormat:
    schema = loads(schema_text)
    if official:
        return openai_format(schema, fine_tuned)
    # vLLM and Ollama enforce a format with a grammar. The model is never shown it, and under it
    # cannot write a tool call.
    if with_tools:
        return AnswerFormat(note=asking_for(schema))
    fitted = openai_format(schema)
    return AnswerFormat(fitted.schema, fitted.strict, fitted.wrapped, asking_for(fitted.schema))
