"""Who may ask what. A path needs a token unless it is listed as open here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from quarterdeck.core.errors import QuarterdeckError
from quarterdeck.serve.oidc import METADATA
from quarterdeck.serve.people import People, path_of
from quarterdeck.serve.refusals import Forbidden, NotStarted, TooLarge, refusal
from quarterdeck.serve.tokens import ROLES, Token

_OPEN = (
    "",
    "/",
    "/healthz",
    "/readyz",
    "/sign-in",
    "/sign-in/provider",
    METADATA,
    f"{METADATA}/mcp",
)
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
        self, app: ASGIApp, people: People, max_body: int, is_started: Callable[[], bool]
    ) -> None:
        self.app = app
        self.people = people
        self.max_body = max_body
        self.is_started = is_started

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})

        request = HTTPConnection(scope)
        path = path_of(request)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if message["status"] == 401 and self.people.issuer is not None:
                    headers["WWW-Authenticate"] = self.people.issuer.challenge(path)
            await send(message)

        app = self.app
        try:
            if path != "/healthz" and not self.is_started():
                raise NotStarted(
                    "The server is not taking runs. If this application is mounted in another, "
                    "use quarterdeck.serve.mount, which starts it."
                )
            if path not in _OPEN and not path.startswith(_OPEN_FOLDER):
                request.state.token = await self.people.token_of(request)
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


def require(token: Token, roles: Sequence[str]) -> Token:
    if not any(role in token.roles for role in roles):
        raise Forbidden(
            f"This needs the role {' or '.join(roles)}, and '{token.person}' has "
            f"{', '.join(token.roles)}."
        )
    return token


async def _any_token(request: Request, _: object = Depends(_BEARER)) -> Token:
    token: Token = request.state.token
    return token


def needs(*roles: str) -> Any:
    """A route's dependency: the request's token, if it has any of these roles."""

    async def token(found: Token = Depends(_any_token)) -> Token:  # noqa: B008
        return require(found, roles)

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
AnyToken = Annotated[Token, Depends(_any_token)]
AnyRole = Annotated[Token, needs(*ROLES)]
Submitter = Annotated[Token, needs("submit")]
Overseer = Annotated[Token, needs_all_callers("view")]
Approver = Annotated[Token, needs("approve")]
Freezer = Annotated[Token, needs_all_callers("freeze")]
ViewerOrApprover = Annotated[Token, needs("view", "approve")]
SubmitterOrApprover = Annotated[Token, needs("submit", "approve")]
ToolCaller = Annotated[Token, needs("call")]
Requester = Annotated[Token, needs("submit", "call")]
RequesterOrApprover = Annotated[Token, needs("submit", "call", "approve")]
