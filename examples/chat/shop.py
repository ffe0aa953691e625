"""A small shop, its agent, and a scripted model for when there is no real one."""

import asyncio
import re
import sqlite3
import time

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call

PRICES = {"1001": 240, "1002": 180, "1003": 20, "1004": 35}
ORDERS_OF = {"Ada": list(PRICES)}
CLOSED_CARD = "1004"  # the bank accepts this order's refund, and then fails to pay it


class Bank:
    """Stands for your payment provider, which remembers each refund whatever becomes of a chat."""

    def __init__(self, delay: float = 3) -> None:
        self.delay = delay
        self.db = sqlite3.connect("bank.db", isolation_level=None)
        self.db.execute("CREATE TABLE IF NOT EXISTS refunds (key, order_id, end, ends_at)")

    async def refund(self, key: str, order: str) -> None:
        end = "failed" if order == CLOSED_CARD else "paid"
        row = (key, order, end, time.time() + 2 * self.delay)
        self.db.execute("INSERT INTO refunds VALUES (?, ?, ?, ?)", row)
        await asyncio.sleep(self.delay)  # time enough to close the tab, or to kill the server

    async def refunds(self, order: str) -> dict[str, str]:
        """For each key, whether its refund is pending, paid or failed."""
        rows = self.db.execute("SELECT key, end, ends_at FROM refunds WHERE order_id = ?", [order])
        return {key: end if ends_at <= time.time() else "pending" for key, end, ends_at in rows}


async def refund_policy(ctx: qd.Context, order: str) -> qd.Verdict:
    if order not in ORDERS_OF[ctx.caller["name"]]:
        return qd.deny("this account has no such order")
    # The bank is asked, because `ctx.writes` has only this conversation's refunds.
    if {"pending", "paid"} & set((await ctx.deps.refunds(order)).values()):
        return qd.deny("it has been refunded already")
    return qd.ask(f"${PRICES[order]} is over $100") if PRICES[order] > 100 else qd.allow()


async def look_up(ctx: qd.Context, order: str) -> str | qd.Accepted:
    """Is asked after a crash, and from time to time until an accepted refund has ended."""
    state = (await ctx.deps.refunds(order)).get(ctx.idempotency_key, "failed")
    if state == "failed":
        raise qd.NotDone("the bank did not pay it")
    if state == "pending":
        return qd.Accepted(f"I have asked the bank to refund order {order}.")
    return f"Order {order} is refunded."


@qd.write_tool(policy=refund_policy, subject=["order"], reconcile=look_up)
async def refund(ctx: qd.Context, order: str) -> qd.Accepted:
    """Refund an order in full."""
    await ctx.deps.refund(ctx.idempotency_key, order)
    return qd.Accepted(f"I have asked the bank to refund order {order}.")


def address_policy(ctx: qd.Context, order: str, address: str) -> qd.Verdict:
    if order not in ORDERS_OF[ctx.caller["name"]]:
        return qd.deny("this account has no such order")
    return qd.confirm(f"Send order {order} to {address}?")


@qd.write_tool(policy=address_policy, repeatable=True)
def change_address(order: str, address: str) -> str:
    """Change where an order is sent."""
    return f"Order {order} will go to {address}."  # yours would store it


def instructions(ctx: qd.Context) -> str:
    orders = ", ".join(f"{order} (${PRICES[order]})" for order in ORDERS_OF[ctx.caller["name"]])
    return f"You help {ctx.caller['name']}, whose orders are {orders}. Be brief. We open 9 to 5."


agent = qd.Agent("desk", instructions, tools=[refund, change_address])


def reply(request):
    last = request.messages[-1]
    if last.role == "tool":
        return "That has not been done." if last.is_error else last.text.splitlines()[-1]
    if found := re.search(r"send (?:order )?(\d+) to (.+?)\.?$", last.text, re.IGNORECASE):
        return call("change_address", order=found[1], address=found[2])
    if found := re.search(r"refund (?:order )?(\d+)", last.text, re.IGNORECASE):
        return call("refund", order=found[1])
    if last.files:
        return "Thank you for the photo. I am a script, so I cannot look at it."
    return "We are open from 9 to 5. Try “refund 1001” or “send 1002 to 5 Quay Street”."


SCRIPTED = ScriptedModel({"desk": reply}, keep_requests=False)
