"""Errors as HTTP responses. Each has the body `{"error": NAME, "detail": SENTENCE}`."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from quarterdeck.core.errors import Conflict, NotAllowed, NotFound, QuarterdeckError, UsageError
from quarterdeck.values.codec import Json, dumps
from quarterdeck.values.schema import describe_problems

_log = logging.getLogger("quarterdeck")


class Unauthorized(QuarterdeckError):
    """The request has no valid token."""


class Forbidden(QuarterdeckError):
    """The token may not do this."""


class TooLarge(QuarterdeckError):
    """The request's body is over the limit."""


class QueueFull(QuarterdeckError):
    """Too many runs wait for their turn."""


class Unavailable(QuarterdeckError):
    """Something that the server needs is down. Anyone may read the message."""


class NotStarted(Unavailable):
    """The application's lifespan has not begun, or is over."""


_STATUSES = {
    Unauthorized: 401,
    Forbidden: 403,
    NotAllowed: 403,
    NotFound: 404,
    Conflict: 409,
    TooLarge: 413,
    UsageError: 422,
    QueueFull: 429,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class JsonResponse(JSONResponse):
    """Can send every string that the journal can hold."""

    def render(self, content: Json) -> bytes:
        return dumps(content).encode()


def explained(error: Exception) -> tuple[int, str]:
    """An error's HTTP status, and what a client may be told of it."""
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 503)
    detail = str(error)
    if status == 503 and not isinstance(error, Unavailable):
        # Its message names files and hosts, which are for the operator to know.
        _log.error("%s", error)
        detail = "The server cannot use its store. Its log says why. Try again later."
    return status, detail


def refusal(error: Exception) -> JsonResponse:
    status, detail = explained(error)
    body = {"error": type(error).__name__, "detail": detail}
    return JsonResponse(body, status, _HEADERS.get(status))


def explain_errors(app: FastAPI) -> None:
    @app.exception_handler(QuarterdeckError)
    async def ours(_: Request, error: QuarterdeckError) -> JsonResponse:
        return refusal(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JsonResponse:
        return refusal(UsageError(f"{_describe(error.errors())}."))

    @app.exception_handler(HTTPException)
    async def other(_: Request, error: HTTPException) -> JsonResponse:
        name = HTTPStatus(error.status_code).phrase.replace(" ", "")
        body = {"error": name, "detail": error.detail}
        return JsonResponse(body, error.status_code, error.headers)


def _describe(problems: Sequence[Json]) -> str:
    """Without the values, which may be secrets."""
    if any(each["type"] == "json_invalid" or tuple(each["loc"]) == ("body",) for each in problems):
        return "The body must be a JSON object, sent with Content-Type: application/json"
    return describe_problems([each | {"loc": each["loc"][1:]} for each in problems])
