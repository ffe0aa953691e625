"""The connection to one MCP server, made again when it is lost. It lives on one event loop."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from quarterdeck.core.errors import NotDone
from quarterdeck.integrations.outside import Address, RemoteError, cause_of
from quarterdeck.values.codec import MAX_SIZE, Json

Transport = Callable[[], AbstractAsyncContextManager[Any]]

_MOST_PAGES = 1000
_TO_FAIL = 5.0  # seconds


@contextlib.asynccontextmanager
async def over_http(address: Address) -> AsyncIterator[Any]:
    timeout = httpx2.Timeout(30, read=None)  # each tool has a timeout of its own
    async with (
        httpx2.AsyncClient(
            headers=address.headers, timeout=timeout, event_hooks={"response": [_name_a_refusal]}
        ) as http,
        streamable_http_client(
            address.url,
            http_client=http,
            max_sse_event_size=4 * MAX_SIZE,
            keep_open_on_network_error=True,  # one call's failure must not cut the others short
        ) as streams,
    ):
        yield streams


class CredentialsRefused(httpx2.TransportError):
    """The SDK reports a transport error's class, but of a bad status only "an error response"."""


async def _name_a_refusal(response: httpx2.Response) -> None:
    if response.status_code in (401, 403) and response.request.method == "POST":
        raise CredentialsRefused(f"HTTP {response.status_code}")


class _ClientSession:
    """The SDK's client must be entered and left by one task, so a task of its own holds it."""

    def __init__(self, transport: Transport, timeout: float) -> None:
        self.client: asyncio.Future[Client | Exception] = asyncio.Future()
        self.is_retired = False
        self._calls = 0
        self.over = asyncio.Event()
        self.task = asyncio.create_task(self._hold(transport, timeout))

    async def _hold(self, transport: Transport, timeout: float) -> None:
        failure: Exception = ConnectionError("the connection was closed")
        try:
            async with (
                asyncio.timeout(timeout) as clock,
                # A write that happened must not fail over the shape of its receipt.
                Client(transport(), cache=None, validate_tool_results=False) as client,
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

    @contextlib.asynccontextmanager
    async def used(self) -> AsyncIterator[Client]:
        self._calls += 1
        try:
            client = await asyncio.shield(self.client)
            if isinstance(client, Exception):
                raise client
            yield client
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
    def __init__(self, transport: Transport, shown: str, secrets: list[str], timeout: float):
        self.shown = shown
        self.secrets = secrets
        self._transport = transport
        self._timeout = timeout
        self._sessions: list[_ClientSession] = []
        self._calls: set[asyncio.Task[Any]] = set()
        self._is_closing = False

    async def list_tools(self) -> list[types.Tool]:
        found: dict[str, types.Tool] = {}
        cursor = None
        followed = set()
        try:
            async with self._current().used() as client, asyncio.timeout(self._timeout):
                for _ in range(_MOST_PAGES):
                    page = await client.list_tools(cursor=cursor)
                    before = len(found)
                    cursor = page.next_cursor
                    found |= {tool.name: tool for tool in page.tools}
                    # An empty cursor is still a cursor, but some servers end their list with one
                    # and take it for the start.
                    if cursor is None or (cursor in followed and len(found) == before):
                        return list(found.values())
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
        """Sent once, and only to a server that has just answered.

        A call on a dead connection fails just like one that was cut short, and would be in doubt.
        """
        async with (await self._answering()).used() as client:
            return await client.call_tool(name, args, meta=meta)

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
            is_new = not session.client.done()
            try:
                async with session.used() as client, asyncio.timeout(self._timeout):
                    await client.list_tools()  # the protocol no longer has a ping
                return session
            except Exception as error:
                why = self._unreachable(error)
                session.retire()
                if is_new:
                    break
        raise NotDone(why)

    def _unreachable(self, error: Exception) -> str:
        return (
            f"Cannot use the MCP server {self.shown}: {cause_of(error, self.secrets)}. "
            "Check its command or address, and its credentials."
        )
