"""A gateway over standard input and output, for the one client that started the process."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any

from mcp.server.stdio import stdio_server

from quarterdeck.runtime import Runtime
from quarterdeck.serve.gateway.calls import Gateway
from quarterdeck.serve.gateway.protocol import mcp_server
from quarterdeck.serve.tokens import Token
from quarterdeck.tools.tool import Tool

_MOST_RUNNING = 100
_MOST_QUEUED = 1000
_GRACE = 10.0  # seconds


async def serve_stdio(tools: Sequence[Tool], runtime: Runtime, owner: str, caller: Any) -> None:
    """Serve until the input ends. The client is treated as a token with the role `call`."""
    token = Token(name=owner, roles=("call",), caller=caller, any_caller=caller is None)
    gateway = Gateway(tools, runtime, _MOST_RUNNING, _MOST_QUEUED)
    server = mcp_server(gateway, lambda _: token)
    async with runtime, stdio_server() as (incoming, outgoing):
        await gateway.scheduler.start()
        reconciling = asyncio.create_task(runtime.reconcile(gateway.team, forever=True))
        try:
            await server.run(incoming, outgoing, server.create_initialization_options())
        finally:
            reconciling.cancel()
            await asyncio.wait([reconciling])
            await gateway.scheduler.stop(_GRACE)
