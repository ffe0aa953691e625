"""What OpenAI's two APIs, and the servers that imitate them, have in common."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import openai

from quarterdeck.core.model import Reply, Request
from quarterdeck.models.endpoint import Key, ModelEndpoint, client_endpoint, find_endpoint, setting
from quarterdeck.models.hosted import Hosted
from quarterdeck.models.receiving import MISSHAPEN, ServerFailure
from quarterdeck.models.schemas import AnswerFormat, asking_for, openai_format
from quarterdeck.models.wire import read_call
from quarterdeck.values.codec import Json, dumps, loads

# Groq checks what the model wrote, and answers 400 with one of these if it does not fit.
_BAD_REPLY = ("tool_use_failed", "json_validate_failed", "output_parse_failed")


class OpenAIHosted(Hosted):
    _sdk = openai
    # Left to choose, the SDK could send an admin key from the environment.
    _post_options = {"security": {"bearer_auth": True}}  # noqa: RUF012

    def _connect(self) -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(
            base_url=self._endpoint.url, api_key=self._endpoint.key or "none", max_retries=0
        )

    def _with_key(self, client: Any, key: str) -> Any:
        return client.with_options(api_key=key, default_headers={"Authorization": f"Bearer {key}"})

    def _rejected_reply(self, request: Request, failure: ServerFailure) -> Reply | None:
        """A call goes on to our own validation, which tells the model what to mend. Anything
        else becomes an empty reply, for which the kernel asks again."""
        if failure.error.get("code") not in _BAD_REPLY:
            return None
        try:
            written: Json = loads(failure.error["failed_generation"])
            calls = [read_call(request, written["name"], written["arguments"])]
        except MISSHAPEN:
            calls = []
        return Reply(calls=tuple(calls), model=self._model, provider=self._provider)

    def _answer_format(self, request: Request) -> AnswerFormat:
        assert request.output is not None
        schema = dumps(request.output.parameters)
        fine_tuned = self._model.startswith("ft:")
        return _format(schema, self._endpoint.official, bool(request.tools), fine_tuned)


def openai_endpoint(base_url: str | None, api_key: Key | None, client: object) -> ModelEndpoint:
    if client is not None:
        return client_endpoint(
            client,
            also_given=bool(base_url or api_key),
            resource="responses",
            example="openai.AsyncOpenAI",
            official_host="api.openai.com",
        )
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
