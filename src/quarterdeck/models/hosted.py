"""One attempt at one call to a model behind an HTTP API. Providers supply the dialect."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import httpx2

from quarterdeck.core.codec import Json, dumps
from quarterdeck.core.errors import ModelError, UsageError, describe
from quarterdeck.core.model import Reply, Request
from quarterdeck.core.text import check_name, one_line
from quarterdeck.models.endpoint import Endpoint
from quarterdeck.models.failures import Failure, read_failure
from quarterdeck.models.prices import Pricing, list_price
from quarterdeck.models.receiving import MISSHAPEN, Assembly, Unusable, follow, parsed
from quarterdeck.models.schemas import AnswerFormat, unwrap
from quarterdeck.models.wire import add_options, read_tokens, serialised

NO_FORMAT = AnswerFormat()
CALL_A_TOOL = "Reply by calling one of your tools, not with text alone."

# Options that the SDKs take for the request itself, and their names in `client.post`.
_TRANSPORT_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}


class Hosted(ABC):
    """The base of the hosted providers.

    The SDK carries the request: address, credentials, headers, proxies and connection pool. Bodies
    are plain JSON, through its `post`. That skips its walk over typed parameters, whose cost grows
    with the transcript, and keeps the fields and forms that compatible servers add.
    """

    _prefix: ClassVar[str]
    _path: ClassVar[str]
    _sdk: Any
    _post_options: ClassVar[Mapping[str, Json]] = {}

    def __init__(self, model: str, endpoint: Endpoint, price: Pricing | None) -> None:
        if price is not None and not callable(price):
            raise UsageError(f"price must be a Price(input=, output=), not {price!r:.60}.")
        self._model = check_name(model, "A model's name").strip()
        self._endpoint = endpoint
        self._price = price
        self._provider = f"{self._prefix}@{endpoint.shown}"
        self._clients: dict[asyncio.AbstractEventLoop, tuple[Any, AsyncGenerator[Any, None]]] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._model!r}, base_url={self._endpoint.shown!r})"

    @property
    def name(self) -> str:
        return f"{self._prefix}:{self._model}"

    @cached_property
    def price(self) -> Pricing | None:
        """Dollars for a call's tokens, or None when the price is unknown."""
        if self._price is None and self._endpoint.shown.startswith("https:"):
            return list_price(self._model, self._endpoint.shown)
        return self._price

    async def prepare(self) -> None:
        """Load the price list off the event loop."""
        if "price" not in vars(self):
            await asyncio.to_thread(getattr, self, "price")

    async def aclose(self) -> None:
        """Close this event loop's connections. A later call opens new ones."""
        if held := self._clients.pop(asyncio.get_running_loop(), None):
            await held[1].aclose()

    async def complete(self, request: Request) -> Reply:
        """Make one attempt. Raises ModelError."""
        answer = self._answer_format(request) if request.output else NO_FORMAT
        data = await self._exchange(request, answer)
        try:
            reply = self._read(data, request, answer)
        except Unusable as error:
            raise self._error(Failure(str(error), True), "gave no answer", data) from None
        except MISSHAPEN as error:
            failure = Failure(describe(error), True)
            raise self._error(failure, "sent a malformed response", data) from None
        if reply.calls and (reply.truncated or reply.refusal is not None):
            # What is left of a call that was cut short may still parse.
            reply = replace(reply, calls=(), opaque=None)
        if answer.wrapped and not reply.calls:
            reply = replace(reply, text=unwrap(reply.text))
        if answer.wrapped and request.on_text and reply.text:
            request.on_text(reply.text)
        return reply

    @abstractmethod
    def _connect(self) -> Any:
        """A new SDK client, with its retries off."""

    @abstractmethod
    def _answer_format(self, request: Request) -> AnswerFormat: ...

    @abstractmethod
    def _body(self, request: Request, answer: AnswerFormat) -> dict[str, Json]: ...

    @abstractmethod
    def _assembly(self) -> Assembly: ...

    @abstractmethod
    def _read(self, data: Json, request: Request, answer: AnswerFormat) -> Reply: ...

    def _advice(self, status: int | None, reason: str) -> str:
        """What the user can do about a failure. `status` is None when nothing answered."""
        if status is None:
            return "Check the address, and that the server is up."
        if status in (401, 403):
            return f"Check {self._endpoint.key_variable}, or the model's api_key=."
        if status == 404:
            return "Check the model's name and the server's address."
        if status == 400 and "temperature" in reason:
            return "Leave temperature out of ModelSettings: many recent models refuse it."
        if status == 400 and ("max_tokens" in reason or "context length" in reason):
            return "Lower ModelSettings(max_output_tokens=), or shorten the input."
        return ""

    def _rejected(self, request: Request, response: httpx2.Response) -> ModelError:
        status = response.status_code
        body = parsed(response)
        failure = read_failure(status, response.headers, body)
        advice = self._advice(status, failure.reason)
        error = self._error(failure, f"answered HTTP {status}", body, advice)
        error.received = 0
        return error

    def _error(self, failure: Failure, what: str, data: Json, advice: str = "") -> ModelError:
        reason = one_line(self._endpoint.scrub(failure.reason), 500).rstrip(".")
        return ModelError(
            f"{self._endpoint.shown} {what}: {reason}. {advice}".rstrip(),
            retryable=failure.retryable,
            retry_after=failure.retry_after,
            tokens=read_tokens(data.get("usage")) if isinstance(data, dict) else None,
            received=len(dumps(data)) if data else 0,
        )

    async def _exchange(self, request: Request, answer: AnswerFormat) -> Json:
        """Send the request, and return the body of a response that reports no error."""
        content, options = self._encode(request, answer)
        assembly = self._assembly() if request.on_text else None
        data = assembly.data if assembly else None
        # No SDK error is chained: its text and its request may hold the key.
        try:
            client = await self._client()
            response = await client.post(
                self._path,
                cast_to=httpx2.Response,
                content=content,
                options=options,
                stream=assembly is not None,
            )
            if assembly is None:
                data = parsed(response)
            else:
                on_text = None if answer.wrapped else request.on_text
                async with aclosing(response):
                    data = await follow(response, assembly, on_text)
        except self._sdk.APIStatusError as error:
            raise self._rejected(request, error.response) from None
        except (self._sdk.APIConnectionError, httpx2.HTTPError, OSError) as error:
            failure = Failure(describe(error.__cause__ or error), True)
            raise self._error(failure, "did not answer", data, self._advice(None, "")) from None
        except Unusable as error:
            raise self._error(Failure(str(error), True), "gave no answer", data) from None
        except Exception as error:
            failure = Failure(describe(error), False)
            raise self._error(failure, "could not be called", data) from None

        if not isinstance(data, dict):
            failure = Failure(str(data) or "an empty body", True)
            raise self._error(failure, "sent no JSON object", None, self._advice(None, ""))
        if data.get("error") or data.get("object") == "error":
            raise self._error(read_failure(200, response.headers, data), "sent an error", data)
        return data

    def _encode(self, request: Request, answer: AnswerFormat) -> tuple[bytes, dict[str, Json]]:
        body = self._body(request, answer)
        if request.on_text:
            body["stream"] = True
        if request.settings.temperature is not None:
            body["temperature"] = request.settings.temperature
        options = dict(self._post_options)
        try:
            if request.settings.options:
                given: dict[str, Json] = dict(request.settings.options)
                for option in given.keys() & _TRANSPORT_OPTIONS:
                    options[_TRANSPORT_OPTIONS[option]] = given.pop(option)
                extra = given.pop("extra_body", None) or {}
                add_options(body, {**given, **extra})
            return serialised(body), options
        except (ValueError, TypeError) as error:
            failure = Failure(describe(error), False)
            advice = "ModelSettings(options=) takes JSON values."
            raise self._error(failure, "could not be called", None, advice) from None

    async def _client(self) -> Any:
        """This event loop's client: a connection cannot be used from another loop."""
        loop = asyncio.get_running_loop()
        held = self._clients.get(loop)
        if held is None or held[0].is_closed():
            for other in list(self._clients):
                if other.is_closed():
                    self._clients.pop(other, None)
            lifetime = _lifetime(self._connect())
            held = self._clients[loop] = await anext(lifetime), lifetime
        return held[0]


async def _lifetime(client: Any) -> AsyncGenerator[Any, None]:
    """A loop closes an async generator when it is dropped or at shutdown, and so this client."""
    try:
        yield client
    finally:
        await client.close()


def instructions_of(request: Request, *notes: str) -> str:
    return "\n\n".join(part for part in (request.instructions, *notes) if part.strip())


def output_cap(request: Request) -> int:
    cap = request.max_output_tokens
    return min(cap, request.settings.max_output_tokens or cap)
