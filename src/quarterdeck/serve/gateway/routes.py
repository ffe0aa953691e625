"""A gateway's routes: MCP at /mcp, and a guard's two methods as plain HTTP."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import BaseModel, ConfigDict, Field
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from quarterdeck.serve import shapes
from quarterdeck.serve.access import ToolCaller, require
from quarterdeck.serve.gateway.calls import Gateway, note_on_caller
from quarterdeck.serve.gateway.protocol import Context, mcp_server
from quarterdeck.serve.refusals import JsonResponse
from quarterdeck.serve.tokens import Token
from quarterdeck.serve.views import SubmitterView
from quarterdeck.values.codec import loads, shown


class _InConversation(BaseModel):
    model_config = ConfigDict(extra="forbid")

    caller: Any = Field(
        None,
        description="Whom the conversation is for, if the token is bound to no caller. It is the "
        "token's name by default, and must be the same each time.",
    )


class GuardMessage(_InConversation):
    text: str = Field(description="The user's own words, and never a model's.")
    id: str | None = Field(None, description="A message with a known id is ignored.")


class GuardCall(_InConversation):
    tool: str
    args: dict[str, Any] | str = Field({}, description="An object, or the model's JSON text.")
    call_id: str | None = Field(None, description="The model's id for the call.")


class GuardOutcome(BaseModel):
    status: str = Field(description="`ok`, `pending`, `denied`, or another outcome of a call.")
    text: str = Field(description="What to give the model as the tool's result.")
    result: Any = Field(description="All that the tool returned.")
    pending: shapes.OwnItem | None = Field(description="What a pending call waits for.")


def gateway_routes(gateway: Gateway, max_body: int) -> APIRouter:
    endpoint = _McpEndpoint(gateway, max_body)
    mcp = Route("/mcp", endpoint, methods=["GET", "POST", "DELETE"], include_in_schema=False)
    router = APIRouter(tags=["gateway"], lifespan=endpoint.lifespan)
    router.routes.append(mcp)

    @router.post("/api/guards/{run_id:path}/messages", status_code=204)
    async def record_message(token: ToolCaller, run_id: str, body: GuardMessage) -> None:
        """Record what the user said. The first message or call begins the conversation.

        It belongs to this token and caller from then on, and is 409 for any other.
        """
        await gateway.guard(token, run_id, body.caller).user_said(body.text, body.id)

    @router.post("/api/guards/{run_id:path}/calls", response_model=GuardOutcome)
    async def make_call(token: ToolCaller, run_id: str, body: GuardCall) -> Response:
        """Take a call through the gate. One that waits is run by the server, once it is allowed.

        The same call again gives its outcome. The user's yes to a confirmation goes to
        `/api/pending/{item_id}/approve`.
        """
        guard = gateway.guard(token, run_id, body.caller)
        outcome = await guard.call(body.tool, body.args, call_id=body.call_id)
        item = outcome.pending
        note = note_on_caller(token, body.caller, outcome)
        return JsonResponse(
            {
                "status": outcome.status,
                "text": f"{outcome.text}\n{note}" if note else outcome.text,
                "result": shown(outcome.result),
                "pending": item and SubmitterView(token.person).item(item),
            }
        )

    return router


class _McpEndpoint:
    """Any server can take any request, since none is part of a session.

    The exception is a client from before 2026-07-28 that can ask its user. Its answers must find
    their way back to the call that waits for them, so it is given a session.
    """

    _sessionless: StreamableHTTPSessionManager
    _with_sessions: StreamableHTTPSessionManager

    def __init__(self, gateway: Gateway, max_body: int) -> None:
        self._server = mcp_server(gateway, _token_of)
        self._max_body = max_body

    @asynccontextmanager
    async def lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        self._sessionless = StreamableHTTPSessionManager(
            self._server, json_response=True, stateless=True, max_request_body_size=self._max_body
        )
        self._with_sessions = StreamableHTTPSessionManager(
            self._server, max_request_body_size=self._max_body
        )
        async with self._sessionless.run(), self._with_sessions.run():
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        token = require(request.state.token, ["call"])
        body = await request.body()
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        manager = self._sessionless
        if MCP_SESSION_ID_HEADER in request.headers or _needs_session(body):
            manager = self._with_sessions
            # The SDK lets only the one who opened a session use it.
            owner = AccessToken(token="", client_id=token.name, scopes=[])
            scope = {**scope, "user": AuthenticatedUser(owner)}
        await manager.handle_request(scope, receive_again, send)


def _token_of(ctx: Context) -> Token:
    assert ctx.request is not None
    token: Token = ctx.request.state.token
    return token


def _needs_session(body: bytes) -> bool:
    if b'"initialize"' not in body:
        return False
    try:
        message = loads(body.decode())
    except (ValueError, RecursionError):
        return False  # the SDK says what is wrong with it
    match message:
        case {"method": "initialize", "params": {"capabilities": {"elicitation": dict()}}}:
            return True
    return False
