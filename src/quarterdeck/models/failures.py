"""Reading a server's error: its reason, whether to try again, and when."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC
from email.utils import parsedate_to_datetime

from quarterdeck.core.errors import says_too_long
from quarterdeck.values.codec import Json, dumps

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


@dataclass(frozen=True, slots=True)
class Failure:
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


def read_failure(status: int, headers: Mapping[str, str], body: Json) -> Failure:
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
    return Failure(reason, retryable and not too_long, _wait(headers), too_long, status, error)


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
