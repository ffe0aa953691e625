"""One attempt at one call to a model behind an HTTP API. Providers supply the dialect."""

from __future__ import annotations

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import httpx2

from quarterdeck.core.errors import ModelError, UsageError, describe
from quarterdeck.core.model import Reply, Request
from quarterdeck.core.replies import AnswerStream, answer_in
from quarterdeck.core.text import check_name, one_line
from quarterdeck.models.endpoint import ModelEndpoint
from quarterdeck.models.prices import Pricing, list_price
from quarterdeck.models.receiving import (
    MISSHAPEN,
    Assembly,
    ServerFailure,
    Unusable,
    WindowFull,
    follow,
    parsed,
    read_failure,
)
from quarterdeck.models.remedies import Remedies, Remedy, mended
from quarterdeck.models.schemas import AnswerFormat, unwrap
from quarterdeck.models.wire import add_options, read_tokens, serialised
from quarterdeck.values.codec import Json, dumps, loads

NO_FORMAT = AnswerFormat()

# Options that the SDKs take for the request itself, and their names in `client.post`.
_TRANSPORT_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}
_KEY_ATTRIBUTES = ("api_key", "auth_token", "access_token")  # of the SDKs' clients
_CAP_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_MAKE_ROOM = "Raise ModelSettings(max_output_tokens=) above the thinking budget, or lower that."
_SHORTEN = "Lower ModelSettings(max_output_tokens=), or shorten the input."
_NO_FILES = "The conversation holds a file. Use a model that takes its type and size."

_log = logging.getLogger("quarterdeck")


class Failed(ModelError):
    """A ModelError with the server's own account of it."""

    failure: ServerFailure


class _Encoded(NamedTuple):
    """A request's body, the SDK's options for sending it, and the output caps that it states."""

    content: bytes
    options: dict[str, Json]
    caps: list[int]

    def is_capped_at(self, written: int) -> bool:
        """Options may state a second cap under another name, and servers differ on which holds."""
        return bool(self.caps) and (written in self.caps or written > max(self.caps))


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
    _takes_seed: ClassVar[bool] = False
    # Whether a refused request is mended within the attempt, or by the kernel's next one.
    _resends: ClassVar[bool] = True
    _can_stream = True

    def __init__(self, model: str, endpoint: ModelEndpoint, price: Pricing | None) -> None:
        if price is not None and not callable(price):
            raise UsageError(f"price must be a Price(input=, output=), not {price!r:.60}.")
        self._model = check_name(model, "A model's name").strip()
        self._endpoint = endpoint
        self._price = price
        self._provider = f"{self._prefix}@{endpoint.shown}"
        self._clients: dict[asyncio.AbstractEventLoop, tuple[Any, AsyncGenerator[Any, None]]] = {}
        self._remedies = Remedies(self._remedy_table())
        # Whether replies begin inside reasoning that only a closing tag reveals. None: not known.
        self._begins_reasoning: bool | None = False if endpoint.official else None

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
        known = self._remedies.known(request)
        tried: list[Remedy] = []
        while True:
            sent = mended(request, [*known, *tried])
            try:
                reply = await self._answered(sent)
                break
            except Failed as error:
                reason = error.failure.reason if error.failure.is_refusal else ""
                further = self._remedies.suggested(reason, sent, [*known, *tried])
                if not further:
                    raise
                tried += further
                if not self._resends:
                    self._learn(tried, request)
                    error.retryable = True
                    error.retry_after = 0.0
                    raise
        # Only now, since an error that quotes a customer may name a parameter by chance.
        self._learn(tried, request)
        if request.settings.seed is not None and (
            sent.settings.seed is None or not self._takes_seed
        ):
            reply = replace(reply, dropped=("seed",))
        return reply

    def _learn(self, remedies: Sequence[Remedy], request: Request) -> None:
        for remedy in remedies:
            _log.info(
                "%s refused a request over %s, so it is reworded.", self.name, remedy.parameter
            )
        self._remedies.remember(remedies, request)

    async def _answered(self, request: Request) -> Reply:
        """One request's reply, whose answer and nothing else has gone to `on_text`."""
        answer = self._answer_format(request) if request.output else NO_FORMAT
        names = [tool.name for tool in request.tools]
        stream = AnswerStream(request.on_text, names) if request.on_text else None
        if not self._can_stream:
            request = replace(request, on_text=None)
        held: list[str] = []
        live = self._begins_reasoning is False and not answer.wrapped
        reply = await self._reply(request, answer, stream.add if stream and live else held.append)
        unopened = answer_in(reply.text).unopened
        if unopened or not (self._begins_reasoning or reply.truncated):
            self._begins_reasoning = unopened and not self._endpoint.official
        if answer.wrapped and not reply.calls:
            reply = replace(reply, text=unwrap(reply.text))
        # Reasoning that was cut off before its closing tag looks like an answer.
        if stream and not (reply.truncated and self._begins_reasoning is not False):
            for piece in () if unopened or answer.wrapped else held:
                stream.add(piece)
            stream.end(reply.text)
        return reply

    async def _reply(
        self, request: Request, answer: AnswerFormat, on_piece: Callable[[str], None]
    ) -> Reply:
        encoded = self._encode(request, answer)
        try:
            data = await self._exchange(request, encoded, on_piece)
        except Failed as error:
            if (rejected := self._rejected_reply(request, error.failure)) is None:
                raise
            return rejected
        try:
            reply = self._read(data, request, answer)
        except WindowFull as error:
            failure = ServerFailure(str(error), False, too_long=True)
            raise self._error(failure, "ran out of room", data, self._advice(failure)) from None
        except Unusable as error:
            raise self._error(ServerFailure(str(error), True), "gave no answer", data) from None
        except MISSHAPEN as error:
            failure = ServerFailure(describe(error), True)
            raise self._error(failure, "sent a malformed response", data) from None
        # vLLM says "tool_calls" of a call that the cap cut short, so only the count shows it.
        if reply.tokens and encoded.is_capped_at(reply.tokens.output):
            reply = replace(reply, truncated=True)
        if reply.calls and (reply.truncated or reply.refusal is not None):
            # What is left of a call that was cut short may still parse.
            reply = replace(reply, calls=(), opaque=None)
        return reply

    @abstractmethod
    def _remedy_table(self) -> Sequence[Remedy]:
        """The plainer ways to ask that this wire format has."""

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

    def _rejected_reply(self, request: Request, failure: ServerFailure) -> Reply | None:
        """The model's reply, if the failure is only that the server found fault with it."""
        return None

    def _translate_options(self, body: dict[str, Json]) -> None:
        """Rename the options that the user gave under another API's names."""
        return

    def _with_key(self, client: Any, key: str) -> Any:
        return client.with_options(api_key=key)

    def _advice(self, failure: ServerFailure) -> str:
        """What the user can do about a failure. Its status is None when nothing answered."""
        status = failure.status
        reason = failure.reason
        if status == 400 and "max_tokens" in reason and "budget_tokens" in reason:
            return _MAKE_ROOM
        if failure.too_long or (status == 400 and "max_tokens" in reason):
            return _SHORTEN
        if status is None:
            return "Check the address, and that the server is up."
        if status in (401, 403) and self._endpoint.client:
            return "Check the client's credentials."
        if status in (401, 403):
            return f"Check {self._endpoint.key_variable}, or the model's api_key=."
        if status == 404:
            return "Check the model's name and the server's address."
        if status == 400 and "temperature" in reason:
            return "Leave temperature out of ModelSettings: many recent models refuse it."
        return ""

    def _reported(
        self, request: Request, response: httpx2.Response, body: Json, client: Any
    ) -> Failed:
        """The error that a response reports, by its status or in its body."""
        status = response.status_code
        failure = read_failure(status, response.headers, body)
        keys = [str(getattr(client, name, None) or "") for name in _KEY_ATTRIBUTES]
        failure = replace(failure, reason=self._endpoint.scrub(failure.reason, *keys))
        what = "sent an error" if status == 200 else f"answered HTTP {status}"
        if failure.is_about_a_file and any(message.files for message in request.messages):
            error = self._error(failure, what, body, _NO_FILES)
            error.retryable = False
            error.file_refused = True
        else:
            error = self._error(failure, what, body, self._advice(failure))
        if status != 200:
            error.received = 0
        return error

    def _error(self, failure: ServerFailure, what: str, data: Json, advice: str = "") -> Failed:
        reason = one_line(self._endpoint.scrub(failure.reason), 500).rstrip(".")
        error = Failed(
            f"{self._endpoint.shown} {what}: {reason}. {advice}".rstrip(),
            retryable=failure.retryable,
            retry_after=failure.retry_after,
            tokens=read_tokens(data.get("usage")) if isinstance(data, dict) else None,
            received=len(dumps(data)) if data else 0,
            too_long=failure.too_long,
        )
        error.failure = failure
        return error

    async def _exchange(
        self, request: Request, encoded: _Encoded, on_piece: Callable[[str], None]
    ) -> Json:
        """Send the request, and return the body of a response that reports no error."""
        content, options, _ = encoded
        assembly = self._assembly() if request.on_text else None
        data = assembly.data if assembly else None
        # No SDK error is chained: its text and its request may hold the key.
        try:
            client = await self._signed_client()
            # The clouds' clients read the body, to move the model's name into the path.
            body = (
                {"body": loads(content.decode())} if self._endpoint.client else {"content": content}
            )
            response = await client.post(
                self._path,
                cast_to=httpx2.Response,
                options=options,
                stream=assembly is not None,
                **body,
            )
            if assembly is None:
                data = parsed(response)
            else:
                async with aclosing(response):
                    data = await follow(response, assembly, on_piece)
        except self._sdk.APIStatusError as error:
            raise self._reported(request, error.response, parsed(error.response), client) from None
        except (self._sdk.APIConnectionError, httpx2.HTTPError, OSError) as error:
            failure = ServerFailure(describe(error.__cause__ or error), True)
            raise self._error(failure, "did not answer", data, self._advice(failure)) from None
        except Unusable as error:
            raise self._error(ServerFailure(str(error), True), "gave no answer", data) from None
        except Exception as error:
            failure = ServerFailure(describe(error), False)
            raise self._error(failure, "could not be called", data) from None

        if not isinstance(data, dict):
            failure = ServerFailure(str(data) or "an empty body", True)
            raise self._error(failure, "sent no JSON object", None, self._advice(failure))
        if data.get("error") or data.get("object") == "error":
            raise self._reported(request, response, data, client)
        return data

    def _transport_options(self, request: Request) -> dict[str, Json]:
        given = request.settings.options
        named = {ours: given[name] for name, ours in _TRANSPORT_OPTIONS.items() if name in given}
        return {**self._post_options, **named}

    def _encode(self, request: Request, answer: AnswerFormat) -> _Encoded:
        body = self._body(request, answer)
        if request.on_text:
            body["stream"] = True
        if request.settings.temperature is not None:
            body["temperature"] = request.settings.temperature
        options = self._transport_options(request)
        try:
            if chosen := request.settings.options:
                given: dict[str, Json] = {
                    name: chosen[name] for name in chosen if name not in _TRANSPORT_OPTIONS
                }
                extra = given.pop("extra_body", None) or {}
                add_options(body, {**given, **extra})
                self._translate_options(body)
            caps = [body[name] for name in _CAP_FIELDS if isinstance(body.get(name), int)]
            return _Encoded(serialised(body), options, [cap for cap in caps if cap > 0])
        except (ValueError, TypeError) as error:
            failure = ServerFailure(describe(error), False)
            advice = "ModelSettings(options=) takes JSON values."
            raise self._error(failure, "could not be called", None, advice) from None

    async def _signed_client(self) -> Any:
        client = self._endpoint.client or await self._client()
        if self._endpoint.key_function:
            return self._with_key(client, await self._endpoint.fresh_key())
        return client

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
