"""The connection to one MCP server, made again when it is lost. It lives on one event loop."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import httpx2
from mcp import Client, types
from mcp.client.oauth import OAuthError
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from quarterdeck.core.errors import NotDone, describe
from quarterdeck.integrations.mcp.listing import Listing, sift
from quarterdeck.integrations.outside import TURNED_AWAY, Address, RemoteError, cause_of
from quarterdeck.values.codec import MAX_SIZE, Json

Transport = Callable[[], AbstractAsyncContextManager[Any]]

_MOST_PAGES = 1000
_TO_FAIL = 5.0  # seconds

# Errors that come before a tool starts. INVALID_PARAMS is not one: the SDKs also give it when a
# tool's own code, or its result, fails a validation. Nor are PARSE_ERROR and INVALID_REQUEST, which
# the client makes of an answer that it cannot read.
_NOT_STARTED = (
    types.METHOD_NOT_FOUND,
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
    types.URL_ELICITATION_REQUIRED,
)
_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)


@contextlib.asynccontextmanager
async def over_http(address: Address, auth: httpx2.Auth | None) -> AsyncIterator[Any]:
    timeout = httpx2.Timeout(30, read=None)  # each tool has a timeout of its own
    async with (
        _HttpClient(headers=address.headers, auth=auth, timeout=timeout) as http,
        streamable_http_client(
            address.url,
            http_client=http,
            max_sse_event_size=4 * MAX_SIZE,
            keep_open_on_network_error=True,  # one call's failure must not cut the others short
        ) as streams,
    ):
        yield streams


class TurnedAway(httpx2.TransportError):
    """A POST did not reach a tool.

    The SDK reports a transport error's class, but of a bad status only "an error response".
    """


class CredentialsRefused(TurnedAway):
    """The status was 401 or 403, or `auth` could not get a token."""


class ServerNotReached(TurnedAway):
    """There was no connection to send it on, or its session has ended."""


class _HttpClient(httpx2.AsyncClient):
    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """Unlike an event hook, this sees only the response that `auth` has no answer to."""
        if request.method != "POST":  # a GET may be fetching the result of a write that ran
            return await super().send(request, **options)
        try:
            response = await super().send(request, **options)
        except _NOT_SENT as error:
            raise ServerNotReached(type(error).__name__) from error
        except OAuthError as error:
            raise CredentialsRefused(str(error)) from error
        status = response.status_code
        refusal: type[TurnedAway]
        if status in (401, 403):
            refusal = CredentialsRefused
        elif status in (400, 404) and MCP_SESSION_ID in request.headers:
            refusal = ServerNotReached  # many servers answer 400 to a session that they have lost
        elif status in TURNED_AWAY and status != 404:  # the SDK needs a 404 to find the version
            refusal = TurnedAway
        else:
            return response
        await response.aclose()
        raise refusal(f"HTTP {status}")


class _ClientSession:
    """The SDK's client must be entered and left by one task, so a task of its own holds it."""

    def __init__(self, transport: Transport, timeout: float) -> None:
        self.client: asyncio.Future[Client | Exception] = asyncio.Future()
        self.is_retired = False
        self.answered_at = -math.inf
        self.odd: dict[str, str] = {}
        self._calls = 0
        self.over = asyncio.Event()
        self.task = asyncio.create_task(self._hold(transport, timeout))

    async def _hold(self, transport: Transport, timeout: float) -> None:
        failure: Exception = ConnectionError("the connection was closed")
        try:
            async with (
                asyncio.timeout(timeout) as clock,
                Client(
                    transport(),
                    cache=None,
                    middleware=[self._middleware],
                    # A write that happened must not fail over the shape of its receipt.
                    validate_tool_results=False,
                ) as client,
            ):
                clock.reschedule(None)
                self.client.set_result(client)
                await self.over.wait()
        except Exception as error:
            failure = TimeoutError(f"no answer in {timeout:g} s") if clock.expired() else error
        finally:
            self.is_retired = True
            if not self.client.done():
                self.client.set_result(failure)

    async def _middleware(self, message: Any, call_next: Any) -> Any:
        try:
            answer = await call_next(message)
        except MCPError as error:
            if "requestState" in message.params:  # the tool began in an earlier round of this call
                raise RemoteError(f"the call broke off: {error.message}") from None
            raise
        if message.method == "tools/list":
            return sift(answer, message.context.protocol_version, self.odd)
        return answer

    @contextlib.asynccontextmanager
    async def used(self) -> AsyncIterator[Client]:
        self._calls += 1
        try:
            client = await asyncio.shield(self.client)
            if isinstance(client, Exception):
                raise client
            yield client
            self.answered_at = time.monotonic()
        except BaseException:
            self.answered_at = -math.inf
            raise
        finally:
            self._calls -= 1
            if self.is_retired:
                self.retire()

    def retire(self) -> None:
        """Take no more calls, and close after those in flight."""
        self.is_retired = True
        if not self._calls:
            self.over.set()


class Connection:
    """A server that has answered in the last `trusted_for` seconds counts as still there."""

    def __init__(
        self,
        transport: Transport,
        *,
        shown: str,
        secrets: list[str],
        timeout: float,
        trusted_for: float,
    ) -> None:
        self.shown = shown
        self.secrets = secrets
        self._transport = transport
        self._timeout = timeout
        self._trusted_for = trusted_for
        self._sessions: list[_ClientSession] = []
        self._calls: set[asyncio.Task[Any]] = set()
        self._is_closing = False

    async def list_tools(self) -> Listing:
        found: dict[str, types.Tool] = {}
        cursor = None
        followed = set()
        try:
            session = self._current()
            async with session.used() as client, asyncio.timeout(self._timeout):
                for _ in range(_MOST_PAGES):
                    page = await client.list_tools(cursor=cursor)
                    before = len(found)
                    cursor = page.next_cursor
                    found |= {tool.name: tool for tool in page.tools}
                    # An empty cursor is still a cursor, but some servers end their list with one
                    # and take it for the start.
                    if cursor is None or (cursor in followed and len(found) == before):
                        return Listing(found, dict(session.odd))
                    followed.add(cursor)
            raise RemoteError(f"its list of tools is over {_MOST_PAGES:,} pages long")
        except Exception as error:
            raise RemoteError(self._unreachable(error)) from None

    async def read(self, name: str, args: Json) -> types.CallToolResult:
        session = self._current()
        try:
            async with session.used() as client:
                return await client.call_tool(name, args)
        except Exception as error:
            answered = isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)
            if answered and await self._answering() is session:
                raise  # the server is there, and this is its answer
        async with (await self._answering()).used() as client:
            return await client.call_tool(name, args)

    async def write(self, name: str, args: Json, meta: Json) -> types.CallToolResult:
        """Sent only to a server that has just answered. Raises `NotDone` if no tool was started.

        A call on a dead connection fails just like one that was cut short, and would be in doubt.
        """
        for is_last_try in (False, True):
            session = await self._answering()
            try:
                async with session.used() as client:
                    return await client.call_tool(name, args, meta=meta)
            except MCPError as error:
                if isinstance(error.__cause__, ServerNotReached) and not is_last_try:
                    session.retire()
                    continue
                if isinstance(error.__cause__, TurnedAway):
                    why = cause_of(error.__cause__, self.secrets)
                elif error.code in _NOT_STARTED:
                    why = describe(error, self.secrets)
                else:
                    raise
            break
        raise NotDone(f"The MCP server {self.shown} did not take the call: {why}")

    async def close(self) -> None:
        """End the sessions, and wait for the calls that this cuts short to fail."""
        sessions = self._sessions
        self._sessions = []
        self._is_closing = True
        for session in sessions:
            session.over.set()
            if not session.client.done():
                session.task.cancel()
        await asyncio.gather(*(session.task for session in sessions), return_exceptions=True)
        if self._calls:
            await asyncio.wait(self._calls, timeout=_TO_FAIL)
        self._is_closing = False

    def _current(self) -> _ClientSession:
        """The session for the calling task, which `close` then waits for."""
        if self._is_closing:
            raise NotDone(f"The connection to the MCP server {self.shown} was closed.")
        if (call := asyncio.current_task()) and call not in self._calls:
            self._calls.add(call)
            call.add_done_callback(self._calls.discard)
        if not self._sessions or self._sessions[-1].is_retired:
            self._sessions = [session for session in self._sessions if not session.task.done()]
            self._sessions.append(_ClientSession(self._transport, self._timeout))
        return self._sessions[-1]

    async def _answering(self) -> _ClientSession:
        """The session if it still answers, or else a new one. Raises `NotDone`."""
        for _ in range(2):
            session = self._current()
            if time.monotonic() - session.answered_at < self._trusted_for:
                return session
            is_new = not session.client.done()
            try:
                async with session.used() as client, asyncio.timeout(self._timeout):
                    await _probe(client)
                return session
            except Exception as error:
                why = self._unreachable(error)
                session.retire()
                if is_new:
                    break
        raise NotDone(why)

    def _unreachable(self, error: Exception) -> str:
        cause = error.__cause__ if isinstance(error.__cause__, TurnedAway) else error
        return (
            f"Cannot use the MCP server {self.shown}: {cause_of(cause, self.secrets)}. "
            "Check its command or address, and its credentials."
        )


async def _probe(client: Client) -> None:
    """The cheapest request that the server's version has. A listing may be large."""
    try:
        if client.protocol_version in MODERN_PROTOCOL_VERSIONS:
            await client.session.send_discover(client.protocol_version)
        else:
            await client.session.send_ping()
    except MCPError as error:
        if error.code != types.METHOD_NOT_FOUND:  # which is an answer too
            raise
