"""Reading a server's error: its reason, whether to try again, and when."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime

from quarterdeck.core.codec import Json, dumps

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


@dataclass(frozen=True, slots=True)
class Failure:
    reason: str
    retryable: bool
    retry_after: float | None = None


def read_failure(status: int, headers: Mapping[str, str], body: Json) -> Failure:
    """What an error response means. Its status is 200 if the error came in a body or a stream."""
    error = (body.get("error") or body) if isinstance(body, dict) else body
    if isinstance(error, dict):
        reason = error.get("message") or error.get("detail") or error
        labels = {str(error.get("code")), str(error.get("type"))}
    else:
        reason, labels = error or "no reason given", set()

    if status == 200:
        # vLLM and gateways put the status that they would have sent in `code`.
        status = next((int(code) for code in labels if code.isdecimal() and len(code) == 3), 500)
        retryable = _transient(status) and not labels & _PERMANENT
    else:
        retryable = _transient(status) and "insufficient_quota" not in labels
    if headers.get("x-should-retry") in ("true", "false"):
        retryable = headers["x-should-retry"] == "true"
    return Failure(reason if isinstance(reason, str) else dumps(reason), retryable, _wait(headers))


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
