"""`MCPToolset`: turns what a server lists into tools."""

from __future__ import annotations

import asyncio
import atexit
import inspect
import logging
import os
import sys
import threading
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx2
from mcp import StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.shared.exceptions import MCPError

from quarterdeck.core.errors import BadTeam, NotDone, UsageError
from quarterdeck.core.model import ToolSpec
from quarterdeck.core.options import Flag, Seconds, check_option, checks_options
from quarterdeck.core.outages import OUTAGES
from quarterdeck.core.secrets import without_keys
from quarterdeck.integrations.mcp.arguments import BadSchema, Parameters, refuses, sendable
from quarterdeck.integrations.mcp.connection import Connection, over_http
from quarterdeck.integrations.mcp.listing import Listing, in_cache
from quarterdeck.integrations.mcp.results import MCPTool, journaled, why
from quarterdeck.integrations.outside import Address, RemoteError, cause_of, tool_name
from quarterdeck.tools.context import Context
from quarterdeck.tools.decorators import bind_rules, read_tool, write_tool
from quarterdeck.tools.tool import Accepted, Bound, Tool
from quarterdeck.values.codec import Json, encode, plain

T = TypeVar("T")
Supply = Mapping[str, Callable[[Context], Any]]
Interpret = Callable[[types.CallToolResult], Any]

IDEMPOTENCY_KEY = "quarterdeck/idempotency_key"
# The options that are checked against the names of a tool's arguments.
_RULES_OF_WRITES = tuple(inspect.signature(bind_rules).parameters)[2:]

_log = logging.getLogger("quarterdeck")


class MCPToolset:
    """One MCP server. It connects when a tool is first asked for, so it suits a module's top level.

    The connection has a thread of its own, serves any event loop, and is closed at exit.

    Connecting blocks until the server answers, and raises `RemoteError` if its tools cannot be
    listed. A write is preceded by a ping, to learn whether the server is there, unless an HTTP
    server has answered in the last second. A timeout cancels the request.

    The schema's defaults are filled in, and an argument that it does not name is refused unless it
    allows further properties. A top-level `oneOf`, `anyOf` or `allOf` is shown to the model as one
    flat object, and enforced whole.

    In names, characters that providers refuse become `_`, and one that is too long or would clash
    gets a short suffix. `name=` renames a tool, and methods always take the server's own name.

    A result is the structured content, or else the text, and is not checked against the output
    schema. A model also reads any text that the structured content does not repeat. Images, audio
    and binary files are journaled, and only named to a model.

    Args:
        server: A streamable HTTP address, or a command and its arguments to run over stdio.
        headers: Sent with each HTTP request.
        auth: An `httpx2.Auth`, such as one from `mcp.client.oauth`. It runs on the connection's
            thread, so give each toolset its own.
        env: The command's variables. It inherits only a few, such as PATH and HOME.
        prefix: Put before each tool's name, to tell two servers' tools apart.
        connect_timeout: Seconds for the server to start and answer.
        listing: The file that keeps the server's last list of tools, for `check` and `backtest`
            while it is down. By default it is in the user's cache folder.
    """

    @checks_options()
    def __init__(
        self,
        server: str | Sequence[str | os.PathLike[str]],
        *,
        headers: Mapping[str, str] | None = None,
        auth: httpx2.Auth | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        prefix: str = "",
        connect_timeout: Seconds = 30.0,
        listing: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(auth, httpx2.Auth | None):  # it may be a token, so it is not quoted
            raise UsageError("auth= must be an httpx2.Auth, such as the SDK's BearerAuth(token).")
        if isinstance(server, str) and "://" in server and env is None and cwd is None:
            address = Address.of(server, headers)
            self._connection = Connection(
                partial(over_http, address, auth),
                shown=address.origin,
                secrets=address.secrets,
                timeout=connect_timeout,
                trusted_for=1.0,
            )
            cached = in_cache(server)
        elif isinstance(server, list | tuple) and server and headers is None and auth is None:
            command, *args = map(os.fspath, server)
            process = StdioServerParameters(
                command=command, args=args, env=dict(env or {}), cwd=Path(cwd) if cwd else None
            )
            self._connection = Connection(
                partial(stdio_client, process, sys.__stderr__ or sys.stderr),
                shown=f"'{command}'",
                secrets=[value for value in (env or {}).values() if len(value) >= 12],
                timeout=connect_timeout,
                trusted_for=0.0,  # unlike HTTP, a pipe does not tell whether a call was sent
            )
            cached = in_cache([command, *args, os.path.abspath(cwd or ".")])
        else:
            raise UsageError(
                "An MCP server is an address such as 'http://localhost:8000/mcp' (with headers= "
                "and auth=), or a command as a list such as ['python', 'shop.py'] (with env= and "
                "cwd=)."
            )
        self._prefix = prefix
        self._listing_file = Path(listing).absolute() if listing else cached
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
        self._lock = threading.Lock()

    def read_tool(self, tool: str, /, *, supply: Supply | None = None, **options: Any) -> Tool:
        """A tool that you know to change nothing. It takes the options of `qd.read_tool`.

        `supply` maps arguments to functions of the context. They are kept from the model.
        """
        return self._build(read_tool, tool, supply or {}, options)

    def write_tool(
        self,
        tool: str,
        /,
        *,
        supply: Supply | None = None,
        interpret: Interpret | None = None,
        error_means_not_done: bool = False,
        **options: Any,
    ) -> Tool:
        """A tool that runs through the write gate. It takes the options of `qd.write_tool`.

        An error result leaves the write in doubt, unless `error_means_not_done`. A lost
        connection always does.

        `interpret` gets each `CallToolResult` first. It raises `qd.NotDone` if that says nothing
        happened, returns `qd.Accepted(result)` if the write is not final, and otherwise returns the
        result. If it fails, the write is in doubt.
        """
        check_option("error_means_not_done", error_means_not_done, Flag, BadTeam)
        if interpret is not None and not callable(interpret):
            raise BadTeam(f"interpret= of '{tool}' must be a function of the server's result.")
        return self._build(write_tool, tool, supply or {}, options, interpret, error_means_not_done)

    @checks_options(BadTeam)
    def tools(self, *, reads: Collection[str] = (), trust_hints: Flag = False) -> list[Tool]:
        """All the server's tools. Each is a write that needs approval, unless it is in `reads`.

        With `trust_hints`, one that the server marks as read-only is a read too. One whose
        definition cannot be used is left out with a warning in the log, unless it is in `reads`.
        """
        named = {self._find(name).name for name in ([reads] if isinstance(reads, str) else reads)}
        for name in self._listing.odd:
            _log.warning("%s", self._why_odd(name))
        tools = []
        for name, listed in self._listing.tools.items():
            is_hinted = listed.annotations and listed.annotations.read_only_hint
            is_read = name in named or (trust_hints and is_hinted)
            try:
                tools.append(self.read_tool(name) if is_read else self.write_tool(name))
            except BadSchema as error:
                if name in named:
                    raise
                _log.warning("%s", error)
        return tools

    async def call(self, tool: str, /, **args: Any) -> Any:
        """Call the server with no gate, from a policy, a `reconcile=` or a tool of your own.

        It is sent once, and returns the structured content, or else the text. Every failure raises
        `RemoteError` and never `NotDone`, since it says nothing of the write that your function
        carries out or asks about.
        """
        self._find(tool)
        sent = sendable({name: plain(encode(value, name)) for name, value in args.items()})
        try:
            result = await asyncio.wrap_future(self._submit(self._connection.write(tool, sent, {})))
        except Exception as error:
            raise RemoteError(cause_of(error, self._connection.secrets)) from None
        if result.is_error:
            raise RemoteError(self._error_in(result))
        kept = journaled(result)
        return kept if isinstance(kept, str) else kept.value

    def close(self) -> None:
        """Disconnect, and stop a server that was started. A later call connects again."""
        with self._lock:
            if self._running is not None:
                loop, thread = self._running
                self._running = None
                atexit.unregister(self.close)
                asyncio.run_coroutine_threadsafe(self._connection.close(), loop).result()
                loop.call_soon_threadsafe(loop.stop)
                thread.join()
                loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<MCPToolset {self._connection.shown}>"

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        with self._lock:
            if self._running is None:
                loop = asyncio.new_event_loop()
                thread = threading.Thread(
                    target=loop.run_forever, name="quarterdeck-mcp", daemon=True
                )
                thread.start()
                self._running = (loop, thread)
                atexit.register(self.close)
            return asyncio.run_coroutine_threadsafe(work, self._running[0])

    @cached_property
    def _listing(self) -> Listing:
        try:
            listing = self._submit(self._connection.list_tools()).result()
        except BaseException as error:
            self.close()
            if isinstance(error, RemoteError) and (outages := OUTAGES.get()) is not None:
                return self._last_listing(error, outages)
            raise
        try:
            listing.save(self._listing_file)
        except OSError as error:  # as on a read-only disk, where no run needs the file
            _log.info("The tools of %s were not kept: %s", self._connection.shown, error)
        return listing

    def _last_listing(self, failure: RemoteError, outages: list[str]) -> Listing:
        path = self._listing_file
        if not path.exists():
            raise RemoteError(
                f"{failure} No earlier list of its tools is kept here. To work without the server, "
                "give the toolset listing='FILE', load it once while it is up, and commit the file."
            )
        listing = Listing.load(path)
        outages.append(
            f"The MCP server {self._connection.shown} could not be used. Its tools were read from "
            f"{path}, and any change to them since was not checked."
        )
        return listing

    def _find(self, name: str) -> types.Tool:
        if name in self._listing.tools:
            return self._listing.tools[name]
        if name in self._listing.odd:
            raise BadTeam(self._why_odd(name))
        raise BadTeam(
            f"The MCP server {self._connection.shown} has no tool {name!r:.140}. "
            f"Its tools: {', '.join(self._listing.tools) or 'none':.1000}."
        )

    def _why_odd(self, name: str) -> str:
        return (
            f"The server's definition of {name!r:.140} is not valid MCP "
            f"({self._listing.odd[name]:.200}). Fix the server, or leave this tool out."
        )

    def _local_name(self, name: str) -> str:
        alike = [tool_name(self._prefix + other) for other in self._listing.tools]
        wanted = self._prefix + name
        return tool_name(wanted, unique=alike.count(tool_name(wanted)) > 1)

    def _build(
        self,
        kind: Callable[..., Tool],
        remote: str,
        supply: Supply,
        options: dict[str, Any],
        interpret: Interpret | None = None,
        error_means_not_done: bool = False,
    ) -> Tool:
        listed = self._find(remote)
        if not all(map(callable, supply.values())):
            raise BadTeam(
                f"supply= of '{remote}' must map each argument to a function of the context, "
                "as in {'customer': lambda ctx: ctx.caller['email']}."
            )
        parameters = Parameters(remote, listed.input_schema, supply)
        name = options.pop("name", None) or self._local_name(remote)
        named = _RULES_OF_WRITES if kind is write_tool else ("policy",)
        given = {rule: options.pop(rule) for rule in named if rule in options}
        rules = bind_rules(name, parameters.names, **given)

        async def body(ctx: Context, /, **args: Any) -> Json:
            try:
                args |= sendable({each: plain(encode(f(ctx), each)) for each, f in supply.items()})
            except Exception as error:
                raise NotDone(f"Its supply= failed: {cause_of(error, [])}") from None
            if kind is read_tool:
                return await self._read(remote, args)
            return await self._write(listed, args, ctx, interpret, error_means_not_done)

        checked = kind(lambda: None, name=name, **options)  # the name and the other options
        return replace(
            MCPTool(**{each.name: getattr(checked, each.name) for each in fields(Tool)}),
            definition=listed.model_copy(update={"name": name, "input_schema": parameters.whole}),
            spec=ToolSpec(name, listed.description or listed.title or "", parameters.shown),
            body=Bound(body, True, None, True),
            validate=parameters.validate,
            parameters=None,
            **rules,
        )

    async def _read(self, name: str, args: Json) -> Any:
        try:
            result = await asyncio.wrap_future(self._submit(self._connection.read(name, args)))
        except NotDone:
            raise
        except Exception as error:
            raise RemoteError(cause_of(error, self._connection.secrets)) from None
        if result.is_error:
            raise RemoteError(self._error_in(result))
        return journaled(result)

    async def _write(
        self,
        listed: types.Tool,
        args: Json,
        ctx: Context,
        interpret: Interpret | None,
        error_means_not_done: bool,
    ) -> Any:
        secrets = self._connection.secrets
        call = self._connection.write(listed.name, args, {IDEMPOTENCY_KEY: ctx.idempotency_key})
        result: types.CallToolResult | Accepted[Any]
        try:
            result = await asyncio.wrap_future(self._submit(call))
        except NotDone:
            raise
        except Exception as error:
            failure = cause_of(error, secrets)
            if not (isinstance(error, MCPError) and error.code == types.INVALID_PARAMS):
                raise RemoteError(failure) from None
        else:
            if interpret is not None:
                result = await _interpreted(interpret, result, secrets)
            if isinstance(result, Accepted):
                is_servers = isinstance(result.result, types.CallToolResult)
                return Accepted(journaled(result.result)) if is_servers else result
            if not result.is_error:
                return journaled(result)
            failure = self._error_in(result)
        if error_means_not_done or await self._is_outdated(listed, args):
            raise NotDone(failure)
        raise RemoteError(failure)

    async def _is_outdated(self, listed: types.Tool, args: Json) -> bool:
        """Whether the tool is gone, or no longer takes these arguments.

        A server refuses such a call with the same errors as a tool that failed halfway.
        """
        try:
            now = await asyncio.wrap_future(self._submit(self._connection.list_tools()))
        except RemoteError:
            return False
        if listed.name not in now.tools:
            return listed.name not in now.odd
        schema = now.tools[listed.name].input_schema
        return schema != listed.input_schema and refuses(listed.name, schema, args)

    def _error_in(self, result: types.CallToolResult) -> str:
        said = without_keys(why(result), self._connection.secrets)
        return f"an error from the MCP server: {said}"


async def _interpreted(
    interpret: Interpret, result: types.CallToolResult, secrets: list[str]
) -> Any:
    try:
        meaning = interpret(result)
        if inspect.isawaitable(meaning):
            meaning = await meaning
    except NotDone as error:  # which may quote the server
        raise NotDone(without_keys(str(error), secrets)) from None
    if not isinstance(meaning, types.CallToolResult | Accepted):
        raise UsageError(
            f"Its interpret= returned {type(meaning).__name__}. Have it return the result or "
            "qd.Accepted(result), or raise qd.NotDone."
        )
    return meaning
