"""A gateway over standard input and output, for the one client that started the process."""

from __future__ import annotations

import asyncio
import contextlib
import signal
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
    """Serve until the input ends, or SIGTERM or SIGINT. Neither cuts a write short.

    The client is treated as a token with the role `call`.
    """
    token = Token(name=owner, roles=("call",), caller=caller, any_caller=caller is None)
    gateway = Gateway(tools, runtime, _MOST_RUNNING, _MOST_QUEUED)
    server = mcp_server(gateway, lambda _: token)
    loop = asyncio.get_running_loop()
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        loop.call_soon_threadsafe(serving.cancel)

    async with contextlib.AsyncExitStack() as streams:
        async with runtime:
            incoming, outgoing = await streams.enter_async_context(stdio_server())
            await gateway.scheduler.start()
            reconciling = asyncio.create_task(runtime.reconcile(gateway.team, forever=True))
            options = server.create_initialization_options()
            serving = asyncio.create_task(server.run(incoming, outgoing, options))
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, stop)
            try:
                await asyncio.wait([serving])
            finally:
                reconciling.cancel()
                await asyncio.wait([reconciling])
                await gateway.scheduler.stop(_GRACE)
        if received:  # the SDK's reader would wait for a line that may never come
            signal.signal(received[0], signal.SIG_DFL)
            signal.raise_signal(received[0])
        serving.result()
