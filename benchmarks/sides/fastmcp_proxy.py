"""FastMCP in front of an MCP server: `python -m benchmarks.sides.fastmcp_proxy HOW URL PORT`.

Its guide to proxies gives two ways to reuse a session, and both are here. The shared client is
held open, since it would otherwise disconnect between two calls that do not overlap.
"""

from __future__ import annotations

import asyncio
import contextlib
import sys

from fastmcp import Client
from fastmcp.server import create_proxy
from fastmcp.server.providers.proxy import FastMCPProxy, ProxyClient


async def serve(how: str, url: str, port: str) -> None:
    tuning = {} if how == "defaults" else {"stateless_http": True, "json_response": True}
    async with contextlib.AsyncExitStack() as stack:
        if how == "defaults":
            proxy = create_proxy(url)
        elif how == "connected":
            proxy = create_proxy(await stack.enter_async_context(Client(url, mode="auto")))
        else:
            shared = await stack.enter_async_context(ProxyClient(url, mode="auto").new())
            proxy = FastMCPProxy(client_factory=lambda: shared)
        await proxy.run_http_async(port=int(port), show_banner=False, log_level="error", **tuning)


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
