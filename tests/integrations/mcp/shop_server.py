"""MCP servers on the official SDK: `shop_server.py shop|odd LEDGER [PORT]`."""

import asyncio
import json
import os
import sys
from pathlib import Path

import uvicorn
from mcp import types
from mcp.server import Server
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.stdio import stdio_server
from pydantic import BaseModel

kind, ledger, *port = sys.argv[1:]
shop = MCPServer("shop", log_level="CRITICAL")


def note(**entry):
    with Path(ledger).open("a") as file:
        file.write(json.dumps(entry) + "\n")


class Order(BaseModel):
    order_id: str
    total: float


@shop.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def find_order(order_id: str) -> Order:
    """Look an order up."""
    if order_id != "A1":
        raise LookupError("no such order")
    return Order(order_id=order_id, total=25.0)


@shop.tool()
def process() -> dict[str, object]:
    return {"pid": os.getpid(), "variables": sorted(os.environ)}


@shop.tool()
async def refund(
    ctx: Context, order_id: str, amount: float, customer: str = "nobody", then: str = "answer"
) -> str:
    key = ctx.request_context.meta["quarterdeck/idempotency_key"]
    is_first = not Path(ledger).exists()
    note(order_id=order_id, amount=amount, customer=customer, key=key)
    if then == "fail":
        raise RuntimeError("the bank is down")
    if then == "die" and is_first:
        os._exit(1)
    if then == "hang":
        try:
            await asyncio.sleep(100)
        finally:
            note(cancelled=True)
    return "refunded"


ANY = {"type": "object"}
ODD = {
    "orders.find": ANY,
    "orders_find": ANY,
    "billing/charge": ANY,
    "x" * 100: ANY,
    "picture": ANY,
    "quoting": ANY,
    "dangling": {"type": "object", "properties": {"order": {"$ref": "#/$defs/Order"}}},
    "either": {
        "type": "object",
        "oneOf": [
            {"properties": {"id": {"type": "integer"}}, "required": ["id"]},
            {"properties": {"e-mail": {"type": "string"}}, "required": ["e-mail"]},
        ],
    },
}


async def list_odd(ctx, params):
    """Two a page. The second page's cursor is the empty string."""
    if os.environ.get("SHOP_PAGES") == "endless":
        every = [types.Tool(name=n, input_schema=s) for n, s in ODD.items()]
        return types.ListToolsResult(tools=every, next_cursor="")
    cursor = params.cursor if params else None
    start = 0 if cursor is None else int(cursor or 2)
    page = [types.Tool(name=n, input_schema=s) for n, s in list(ODD.items())[start : start + 2]]
    after = None if start + 2 >= len(ODD) else str(start + 2) if start else ""
    return types.ListToolsResult(tools=page, next_cursor=after)


async def call_odd(ctx, params):
    if params.name == "quoting":
        said = types.TextContent(text=f"refused {os.environ['SHOP_PASS']}")
        return types.CallToolResult(content=[said], is_error=True)
    content = [types.TextContent(text=f"called {params.name}")]
    if params.name == "picture":
        content.append(types.ImageContent(data="AAAA", mime_type="image/png"))
    structured = (params.arguments or {}).get("structured")
    return types.CallToolResult(content=content, structured_content=structured)


async def serve_odd():
    odd = Server("odd", on_list_tools=list_odd, on_call_tool=call_odd)
    async with stdio_server() as streams:
        await odd.run(*streams, odd.create_initialization_options())


def guarded(app):
    async def check(scope, receive, send):
        if scope["type"] == "http" and (b"x-shop", b"let-me-in") not in scope["headers"]:
            await send({"type": "http.response.start", "status": 401})
            return await send({"type": "http.response.body"})
        return await app(scope, receive, send)

    return check


if kind == "odd":
    asyncio.run(serve_odd())
elif port:
    uvicorn.run(guarded(shop.streamable_http_app()), port=int(port[0]), log_level="critical")
else:
    shop.run()
