"""Plays everyone outside the desk for a day: the help desk, a partner's agent and the bank."""

import asyncio
import sys

import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client
from payments import sql
from script import TICKETS

from quarterdeck.serve import Tokens

URL = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000"
tokens = Tokens("quarterdeck-tokens.db")


def signed_in(name: str, role: str) -> httpx2.AsyncClient:
    headers = {"Authorization": f"Bearer {tokens.create(name, [role])}"}
    return httpx2.AsyncClient(base_url=URL, headers=headers, timeout=60)


async def send_tickets() -> None:
    async with signed_in("helpdesk", "submit") as http:
        for ticket in TICKETS:
            body = {"input": ticket.text, "caller": {"email": ticket.email}}
            started = (await http.post("/api/runs", json=body)).raise_for_status().json()
            await http.get(f"/api/runs/{started['run_id']}/events")  # until it ends or pauses
            run = (await http.get(f"/api/runs/{started['run_id']}")).json()
            print(f"{ticket.email}: {ticket.text}\n  {run['notice'] or run['output']}")


async def call_as_a_partner() -> None:
    async def user_says_yes(context, question) -> types.ElicitResult:
        return types.ElicitResult(action="accept", content={})

    async with signed_in("partner", "call") as http:
        transport = streamable_http_client(f"{URL}/mcp", http_client=http)
        async with Client(transport, elicitation_callback=user_says_yes) as client:
            meta = {
                "quarterdeck/caller": {"email": "chie@example.com"},
                "quarterdeck/conversation": "partner-chat-1",
            }
            await client.call_tool("get_account", {}, meta=meta)
            args = {"charge_id": "ch_4", "amount_minor": 9800, "currency": "JPY"}
            result = await client.call_tool("refund", args, meta=meta)
            print(f"A partner's agent refunds Chie's other charge.\n  {result.content[0].text}")


async def end_refunds() -> None:
    [paid] = sql("SELECT key FROM refunds WHERE charge_id = 'ch_1'")
    async with signed_in("bank", "settle") as http:  # as your handler of the bank's webhook would
        told = await http.post(f"/api/writes/{paid['key']}/settle", json={"happened": True})
        told.raise_for_status()
    sql("UPDATE refunds SET status = 'paid' WHERE charge_id = 'ch_1'")
    sql("UPDATE refunds SET status = 'failed' WHERE charge_id = 'ch_3'")
    print("The bank pays Ada, and says so. It fails to pay Chie, and says nothing until asked.")


async def main() -> None:
    await send_tickets()
    await call_as_a_partner()
    await end_refunds()
    tokens.create("maria", ["view", "approve"], approver_roles=["finance"])
    print("Decide as Maria, of finance:", tokens.link("maria", URL))


asyncio.run(main())
