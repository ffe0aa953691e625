"""Reading a response: whole, as a stream of events, or as an error and whether to try again."""

from __future__ import annotations

import asyncio
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import cast

import httpx2

from quarterdeck.core.errors import describe, says_too_long
from quarterdeck.values.codec import Json, dumps, loads

MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError)
"""What reading JSON of an unexpected shape raises."""
# Waiting cures none of these. OpenAI sends the first with status 429.
_PERMANENT = frozenset(
    {
        "insufficient_quota",
        "billing_error",
        "authentication_error",
        "permission_error",
        "invalid_api_key",
        "invalid_request_error",
        "invalid_prompt",
        "not_found_error",
        "model_not_found",
        "request_too_large",
        "context_length_exceeded",
        "data_residency_mismatch",
        "bio_policy",
        "misalignment_policy_violation",
    }
)
_ABOUT_FILES = re.compile(
    r"image|(\b|_)(file|pdf|document)|\bvision|multi-?modal"
    r"|content.{0,20}(type|string)|message format",
    re.IGNORECASE,
)


class Unusable(Exception):
    """A response of status 200 that holds no answer."""


class WindowFull(Exception):
    """A response of status 200 which shows that the request outgrew the model's window."""


class Assembly(ABC):
    """Builds in `data`, from a stream's events, the body that an unstreamed call would return.

    `complete` says that the reply is whole, and `closed` that not even its usage is still to come.
    """

    def __init__(self) -> None:
        self.data: dict[str, Json] = {}
        self.complete = False
        self.closed = False

    @abstractmethod
    def add(self, event: Json) -> str:
        """Take in an event, and return any text of the answer that it holds."""

    def end(self) -> None:
        """Take in the `[DONE]` marker."""
        self.closed = True


def parsed(response: httpx2.Response) -> Json:
    """The body as JSON, or else as text."""
    try:
        text = response.content.decode("utf-8-sig", errors="replace")
    except httpx2.ResponseNotRead:  # the connection broke after the status line
        return ""
    try:
        return loads(text)
    except ValueError:
        return text


async def follow(
    response: httpx2.Response, assembly: Assembly, on_text: Callable[[str], None]
) -> Json:
    """Read a stream to its end, and return the body that it adds up to."""
    if "text/event-stream" not in response.headers.get("content-type", "").lower():
        await response.aread()
        return parsed(response)
    source = aiter(httpx2.EventSource(response, max_event_size=None))
    async with aclosing(cast("AsyncGenerator[httpx2.ServerSentEvent, None]", source)) as events:
        async for event in events:
            payload = event.data.strip()
            if payload == "[DONE]":
                assembly.end()
            elif payload:
                try:
                    text = assembly.add(loads(payload))
                except MISSHAPEN as error:
                    raise Unusable(f"its stream is malformed ({describe(error)})") from None
                if text:
                    on_text(text)
            if assembly.data.get("error"):
                return assembly.data
            if assembly.closed:
                # Reading to the end lets the connection be used again.
                with suppress(TimeoutError, httpx2.HTTPError):
                    async with asyncio.timeout(0.1):
                        async for _ in events:
                            pass
                break
    if not assembly.complete:
        raise Unusable("its stream ended before the reply did")
    return assembly.data


@dataclass(frozen=True, slots=True)
class ServerFailure:
    """`status` is the HTTP status that the server gave or meant, and `error` its own account."""

    reason: str
    retryable: bool
    retry_after: float | None = None
    too_long: bool = False
    status: int | None = None
    error: Mapping[str, Json] = field(default_factory=dict)

    @property
    def is_refusal(self) -> bool:
        """Whether the server objects to something in the request, other than its length."""
        return self.status in (400, 404, 415, 422) and not self.too_long

    @property
    def is_about_a_file(self) -> bool:
        # llama.cpp and Ollama answer 500 when their model cannot see.
        refused = self.is_refusal or (self.status == 500 and "image input" in self.reason)
        return refused and _ABOUT_FILES.search(self.reason) is not None


def read_failure(status: int, headers: Mapping[str, str], body: Json) -> ServerFailure:
    """What an error response means. Its status is 200 if the error came in a body or a stream."""
    if body and isinstance(body, list):  # as Gemini sends it
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    if not isinstance(error, dict):
        error = {"message": error or "no reason given"}
    reason = _reason(error)
    labels = {str(error.get(key)) for key in ("code", "type", "status_code")}

    if status == 200:
        # vLLM and gateways put the status that they would have sent in `code`.
        status = next((int(code) for code in labels if code.isdecimal() and len(code) == 3), 500)
        retryable = _transient(status) and not labels & _PERMANENT
    else:
        retryable = _transient(status) and "insufficient_quota" not in labels
    if headers.get("x-should-retry") in ("true", "false"):
        retryable = headers["x-should-retry"] == "true"
    too_long = status == 413 or (status != 429 and any(map(says_too_long, (reason, *labels))))
    return ServerFailure(
        reason, retryable and not too_long, _wait(headers), too_long, status, error
    )


def _reason(error: Mapping[str, Json]) -> str:
    said = [error.get("message") or error.get("detail") or error]
    # OpenRouter's own message is "Provider returned error", and the provider's is here.
    if isinstance(metadata := error.get("metadata"), dict):
        said += [metadata[key] for key in ("provider_name", "raw", "reasons") if metadata.get(key)]
    return ": ".join(part if isinstance(part, str) else dumps(part) for part in said)


def _transient(status: int) -> bool:
    return status in (408, 409, 429) or (status >= 500 and status != 501)


def _wait(headers: Mapping[str, str]) -> float | None:
    for header, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers.get(header, "")) / per_second
        except ValueError:
            continue
        if math.isfinite(seconds) and seconds >= 0:
            return seconds
    until = _timestamp(headers.get("retry-after", ""))
    if until is None:
        return None
    # The server's own date, when it gives one, spares us any skew between the two clocks.
    return max(0.0, until - (_timestamp(headers.get("date", "")) or time.time()))


def _timestamp(http_date: str) -> float | None:
    try:
        moment = parsedate_to_datetime(http_date)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
