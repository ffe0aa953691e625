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
from enum import Enum, auto
from typing import cast

import httpx2

from quarterdeck.core.errors import describe, says_too_long
from quarterdeck.values.codec import Json, dumps, loads

MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError)
"""What reading JSON of an unexpected shape raises."""
# A spent quota often comes with the status of a rate limit, but waiting does not cure it.
_NO_QUOTA = re.compile(
    r"insufficient_quota|exceeded_current_quota|credit_balance|^billing_|budget_exceeded"
    r"|(spend|usage)_limit_(reached|exceeded)"
)
# Nor does it cure these, which are read when an error comes with status 200.
_PERMANENT = frozenset(
    {
        "authentication_error",
        "permission_error",
        "invalid_api_key",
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
_BAD_FILE = re.compile(r"(^|_)image(_|$)")  # as in the Responses API's fourteen codes
_ABOUT_FILES = re.compile(
    r"image|(\b|_)(file|pdf|document)|\bvision|multi-?modal"
    r"|content.{0,20}(type|string)|message format",
    re.IGNORECASE,
)


class Unusable(Exception):
    """A response of status 200 that holds no answer."""


class WindowFull(Exception):
    """A response of status 200 which shows that the request outgrew the model's window."""


class Stop(Enum):
    """Why a model stopped writing."""

    WHOLE = auto()
    CUT = auto()
    FILTERED = auto()
    WINDOW_FULL = auto()


# One table serves every wire format, since gateways pass on the words of the server behind them.
_STOPS = {
    **dict.fromkeys(("stop", "end_turn", "stop_sequence"), Stop.WHOLE),
    **dict.fromkeys(("completed", "complete", "eos", "eos_token"), Stop.WHOLE),
    **dict.fromkeys(("tool_calls", "tool_call", "tool_use", "function_call"), Stop.WHOLE),
    **dict.fromkeys(("length", "max_tokens", "incomplete", "pause_turn"), Stop.CUT),
    **dict.fromkeys(("content_filter", "refusal", "sensitive", "safety"), Stop.FILTERED),
    **dict.fromkeys(("model_length", "model_context_window_exceeded"), Stop.WINDOW_FULL),
}
FILTER_NOTE = "The provider's content filter stopped the reply."


def read_stop(reason: Json) -> Stop:
    """What a stop reason means. One that is missing or not known may hide a broken reply."""
    stop = _STOPS.get(str(reason).lower())
    if stop is None:
        raise Unusable(f"its stop reason is {dumps(reason)}, which does not say that it finished")
    if stop is Stop.WINDOW_FULL:
        raise WindowFull("the model's window filled before the reply ended")
    return stop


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
        return (
            refused and _ABOUT_FILES.search(f"{self.reason} {self.error.get('code')}") is not None
        )


def read_failure(status: int, headers: Mapping[str, str], body: Json) -> ServerFailure:
    """What an error response means. Its status is 200 if the error came in a body or a stream."""
    if body and isinstance(body, list):  # as Gemini sends it
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    if not isinstance(error, dict):
        error = {"message": error or "no reason given"}
    reason = _reason(error)
    labels = {str(error.get(key)) for key in ("code", "type", "status_code")}
    if isinstance(details := error.get("details"), dict):
        labels.add(str(details.get("error_code")))

    if status == 200:
        status = _meant_status(labels)
        retryable = _transient(status) and not labels & _PERMANENT
    else:
        retryable = _transient(status)
    if headers.get("x-should-retry") in ("true", "false"):
        retryable = headers["x-should-retry"] == "true"
    if any(map(_NO_QUOTA.search, labels)):
        retryable = False
    too_long = status == 413 or (status != 429 and any(map(says_too_long, (reason, *labels))))
    return ServerFailure(
        reason, retryable and not too_long, _wait(headers), too_long, status, error
    )


def _meant_status(labels: set[str]) -> int:
    """The status of an error that came with 200. vLLM and gateways give it as the error's code."""
    for label in labels:
        if label.isdecimal() and len(label) == 3:
            return int(label)
    is_refusal = "invalid_request_error" in labels or any(map(_BAD_FILE.search, labels))
    return 400 if is_refusal else 500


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
