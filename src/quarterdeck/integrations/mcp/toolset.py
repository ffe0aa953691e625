"""`MCPToolset`: turns what a server lists into tools."""

from __future__ import annotations

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypeVar

from mcp import StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.shared.exceptions import MCPError

from quarterdeck.core.errors import BadTeam, NotDone, UsageError, describe
from quarterdeck.core.model import ToolSpec
from quarterdeck.core.options import Flag, Seconds, check_option, checks_options
from quarterdeck.core.secrets import without_keys
from quarterdeck.integrations.mcp.arguments import Parameters, sendable
from quarterdeck.integrations.mcp.connection import Connection, over_http
from quarterdeck.integrations.mcp.results import MCPTool, journaled, why
from quarterdeck.integrations.outside import Address, RemoteError, cause_of, tool_name
from quarterdeck.tools.context import Context
from quarterdeck.tools.decorators import bind_rules, read_tool, write_tool
from quarterdeck.tools.tool import Bound, Tool
from quarterdeck.values.codec import Json, encode, plain

T = TypeVar("T")
Supply = Mapping[str, Callable[[Context], Any]]

IDEMPOTENCY_KEY = "quarterdeck/idempotency_key"
_REFUSALS = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)


class MCPToolset:
    """One MCP server. It connects when a tool is first asked for, so it suits a module's top level.

    The connection has a thread of its own, serves any event loop, and is closed at exit.

    Connecting blocks until the server answers, and raises `RemoteError` if its tools cannot be
    listed. Each write is preceded by a `tools/list`, to learn whether it can be reached. A timeout
    cancels the request.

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
        env: The command's variables. It inherits only a few, such as PATH and HOME.
        prefix: Put before each tool's name, to tell two servers' tools apart.
        connect_timeout: Seconds for the server to start and answer.
    """

    @checks_options()
    def __init__(
        self,
        server: str | Sequence[str | os.PathLike[str]],
        *,
        headers: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        prefix: str = "",
        connect_timeout: Seconds = 30.0,
    ) -> None:
        if isinstance(server, str) and "://" in server and env is None and cwd is None:
            address = Address.of(server, headers)
            self._connection = Connection(
                partial(over_http, address), address.origin, address.secrets, connect_timeout
            )
        elif isinstance(server, list | tuple) and server and headers is None:
            command, *args = map(os.fspath, server)
            process = StdioServerParameters(
                command=command, args=args, env=dict(env or {}), cwd=Path(cwd) if cwd else None
            )
            start = partial(stdio_client, process, sys.__stderr__ or sys.stderr)
            secrets = [value for value in (env or {}).values() if len(value) >= 12]
            self._connection = Connection(start, f"'{command}'", secrets, connect_timeout)
        else:
            raise UsageError(
                "An MCP server is an address such as 'http://localhost:8000/mcp' (with headers=), "
                "or a command as a list such as ['python', 'shop.py'] (with env= and cwd=)."
            )
        self._prefix = prefix
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
        self._lock = threading.Lock()

    def read_tool(self, tool: str, /, *, supply: Supply | None = None, **options: Any) -> Tool:
        """A tool that you know to change nothing. It takes the options of `qd.read_tool`.

        `supply` maps arguments to functions of the context. They are kept from the model.
        """
        return self._build(read_tool, tool, supply or {}, False, options)

    def write_tool(
        self,
        tool: str,
        /,
        *,
        supply: Supply | None = None,
        error_means_not_done: bool = False,
        **options: Any,
    ) -> Tool:
        """A tool that runs through the write gate. It takes the options of `qd.write_tool`.

        An error result leaves the write in doubt, unless `error_means_not_done`. A lost
        connection always does.
        """
        check_option("error_means_not_done", error_means_not_done, Flag, BadTeam)
        return self._build(write_tool, tool, supply or {}, error_means_not_done, options)

    @checks_options(BadTeam)
    def tools(self, *, reads: Collection[str] = (), trust_hints: Flag = False) -> list[Tool]:
        """All the server's tools. Each is a write that needs approval, unless it is in `reads`.

        With `trust_hints`, one that the server marks as read-only is a read too.
        """
        reading = {self._find(name).name for name in ([reads] if isinstance(reads, str) else reads)}
        for name, listed in self._listed.items():
            if trust_hints and listed.annotations and listed.annotations.read_only_hint:
                reading.add(name)
        return [(self.read_tool if n in reading else self.write_tool)(n) for n in self._listed]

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
    def _listed(self) -> dict[str, types.Tool]:
        try:
            listed = self._submit(self._connection.list_tools()).result()
        except BaseException:
            self.close()
            raise
        return {tool.name: tool for tool in listed}

    def _find(self, name: str) -> types.Tool:
        if name not in self._listed:
            raise BadTeam(
                f"The MCP server {self._connection.shown} has no tool {name!r:.140}. "
                f"Its tools: {', '.join(self._listed) or 'none':.1000}."
            )
        return self._listed[name]

    def _local_name(self, name: str) -> str:
        alike = [tool_name(self._prefix + other) for other in self._listed]
        wanted = self._prefix + name
        return tool_name(wanted, unique=alike.count(tool_name(wanted)) > 1)

    def _build(
        self,
        kind: Callable[..., Tool],
        remote: str,
        supply: Supply,
        error_means_not_done: bool,
        options: dict[str, Any],
    ) -> Tool:
        listed = self._find(remote)
        if not all(map(callable, supply.values())):
            raise BadTeam(
                f"supply= of '{remote}' must map each argument to a function of the context, "
                "as in {'customer': lambda ctx: ctx.caller['email']}."
            )
        parameters = Parameters(remote, listed.input_schema, supply)
        name = options.pop("name", None) or self._local_name(remote)
        named = (
            ("policy", "key", "from_user", "confirmation", "allowances", "subject")
            if kind is write_tool
            else ("policy",)
        )
        given = {rule: options.pop(rule) for rule in named if rule in options}
        rules = bind_rules(name, parameters.names, **given)

        async def body(ctx: Context, /, **args: Any) -> Json:
            try:
                args |= sendable({each: plain(encode(f(ctx), each)) for each, f in supply.items()})
            except Exception as error:
                raise NotDone(f"Its supply= failed: {cause_of(error, [])}") from None
            if kind is read_tool:
                return await self._call(self._connection.read(remote, args), RemoteError)
            sent = self._connection.write(remote, args, {IDEMPOTENCY_KEY: ctx.idempotency_key})
            return await self._call(sent, NotDone if error_means_not_done else RemoteError)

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

    async def _call(
        self, call: Coroutine[Any, Any, types.CallToolResult], refusal: type[Exception]
    ) -> Json:
        secrets = self._connection.secrets
        try:
            result = await asyncio.wrap_future(self._submit(call))
        except NotDone:
            raise
        except Exception as error:
            if isinstance(error, MCPError) and error.code in _REFUSALS:
                raise refusal(describe(error, secrets)) from None
            raise RemoteError(cause_of(error, secrets)) from None
        if result.is_error:
            raise refusal(f"an error from the MCP server: {without_keys(why(result), secrets)}")
        return journaled(result)
