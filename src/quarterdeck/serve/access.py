"""Who may ask what. A path needs a token unless it is listed as open here."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from quarterdeck.core.errors import QuarterdeckError
from quarterdeck.serve.refusals import Forbidden, NotStarted, TooLarge, Unauthorized, refusal
from quarterdeck.serve.tokens import ROLES, Credentials, Token

CSRF_HEADER = "X-CSRF-Token"

_OPEN = ("", "/", "/healthz", "/readyz", "/sign-in")
_OPEN_FOLDER = "/console/"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_BEARER = HTTPBearer(auto_error=False, scheme_name="token")  # only to say so in OpenAPI


class AccessCheck:
    """Checks the token, then the body's size, before anything is parsed.

    A route finds the token as `request.state.token`.
    """

    def __init__(
        self, app: ASGIApp, tokens: Credentials, max_body: int, is_started: Callable[[], bool]
    ) -> None:
        self.app = app
        self.tokens = tokens
        self.max_body = max_body
        self.is_started = is_started

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = HTTPConnection(scope)
        app = self.app
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        try:
            if path not in _OPEN and not path.startswith(_OPEN_FOLDER):
                request.state.token = authenticate(request, self.tokens)
            if path != "/healthz" and not self.is_started():
                raise NotStarted(
                    "The server is not taking runs. If this application is mounted in another, "
                    "use quarterdeck.serve.mount, which starts it."
                )
            if scope["method"] not in ("GET", "HEAD"):
                receive = await self._with_body_read(request, receive)
        except QuarterdeckError as error:
            app = refusal(error)
        return await app(scope, receive, send_with_headers)

    async def _with_body_read(self, request: HTTPConnection, receive: Receive) -> Receive:
        declared = request.headers.get("content-length", "")
        too_large = declared.isdecimal() and int(declared) > self.max_body
        body = bytearray()
        message: Message = {"more_body": True}
        while not too_large and message.get("more_body"):
            message = await receive()
            body += message.get("body", b"")
            too_large = len(body) > self.max_body
        if too_large:
            raise TooLarge(f"The body is over the limit of {self.max_body:,} bytes. Send less.")
        unread: list[Message] = [{**message, "body": bytes(body)}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return replay


def authenticate(request: HTTPConnection, tokens: Credentials) -> Token:
    """The request's bearer token, or else that of its console session."""
    if header := request.headers.get("authorization"):
        scheme, _, secret = header.partition(" ")
        if scheme.lower() == "bearer":
            if token := tokens.by_secret(secret.strip()):
                return token
            raise Unauthorized("This token is unknown or was revoked.")
    cookie = request.cookies.get(cookie_name(request), "")
    token = tokens.by_session(cookie) if cookie else None
    if token is None:
        raise Unauthorized("Send a token, as `Authorization: Bearer TOKEN`.")
    if request.scope["method"] not in ("GET", "HEAD"):
        refuse_other_sites(request)
        if tokens.by_session(cookie, request.headers.get(CSRF_HEADER, "")) is None:
            raise Forbidden(f"A change made with a session needs its {CSRF_HEADER}. Sign in again.")
    return token


def refuse_other_sites(request: HTTPConnection) -> None:
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise Forbidden("This request came from another site's page, and was not carried out.")


def cookie_name(request: HTTPConnection) -> str:
    """Browsers share cookies between ports, so each server on a host names its own."""
    place = request.headers.get("host", "") + request.scope.get("root_path", "")
    return f"quarterdeck_{hashlib.sha256(place.encode()).hexdigest()[:8]}"


def require(token: Token, roles: Sequence[str]) -> Token:
    if not any(role in token.roles for role in roles):
        raise Forbidden(
            f"This needs the role {' or '.join(roles)}, and the token '{token.name}' has "
            f"{', '.join(token.roles)}."
        )
    return token


def needs(*roles: str) -> Any:
    """A route's dependency: the request's token, if it has any of these roles."""

    async def token(request: Request, _: object = Depends(_BEARER)) -> Token:
        return require(request.state.token, roles)

    return Depends(token)


def needs_all_callers(role: str) -> Any:
    """The same, for a route that reads or changes things for every caller at once."""

    async def token(found: Token = needs(role)) -> Token:  # noqa: B008
        if found.caller is not None:
            raise Forbidden(
                f"The token '{found.name}' acts for one caller, and this is about all of them. "
                "Nothing was done. Use a token that is bound to no caller."
            )
        return found

    return Depends(token)


# Who may use a route. `Service.find` then decides which runs the token sees.
AnyRole = Annotated[Token, needs(*ROLES)]
Submitter = Annotated[Token, needs("submit")]
Overseer = Annotated[Token, needs_all_callers("view")]
Approver = Annotated[Token, needs("approve")]
Freezer = Annotated[Token, needs_all_callers("freeze")]
ViewerOrApprover = Annotated[Token, needs("view", "approve")]
SubmitterOrApprover = Annotated[Token, needs("submit", "approve")]
