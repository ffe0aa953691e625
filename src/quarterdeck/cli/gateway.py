"""`quarterdeck mcp`: a list of tools, behind the gate, for a client that starts it."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import sys
from typing import Annotated

import typer

from quarterdeck.cli.loading import load_team_or_tools
from quarterdeck.cli.options import DEFAULT_STORE, StoreOption, VersionOption
from quarterdeck.core.callers import parse_caller
from quarterdeck.core.errors import UsageError
from quarterdeck.core.text import check_name


def mcp(
    target: Annotated[
        str, typer.Argument(metavar="MODULE:TOOLS", help="A list of tools, such as shop:tools.")
    ],
    store: StoreOption = DEFAULT_STORE,
    version: VersionOption = "",
    caller: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Whom all calls act for. Repeatable, or JSON."),
    ] = None,
    owner: Annotated[
        str, typer.Option(metavar="NAME", help="Whose calls they are. They cannot approve them.")
    ] = "stdio",
) -> None:
    """Serve a list of tools to one MCP client, over standard input and output.

    Each call passes the gate. People decide on those that wait with `quarterdeck approvals`, or in
    the console of `quarterdeck serve`, on the same store.
    """
    from quarterdeck.serve.gateway.stdio import serve_stdio

    check_name(owner, "--owner")
    with contextlib.redirect_stdout(sys.stderr):  # standard output is the protocol's
        loaded = load_team_or_tools(target)
        runtime = loaded.runtime(store, version=version)
    if not isinstance(loaded.team, list):
        raise UsageError(f"{target} is a team. Name a list of tools, as in tools = [refund].")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    asyncio.run(serve_stdio(loaded.team, runtime, owner, parse_caller(caller, "--caller")))
