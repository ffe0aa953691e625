"""A small shop, its agent, and a scripted model for when there is no real one."""

import asyncio
import re
from decimal import Decimal

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call

PRICES = {"1001": Decimal(240), "1002": Decimal(180), "1003": Decimal(20)}
ORDERS_OF = {"Ada": ["1001", "1002", "1003"]}


class Shop:
    """Stands for your own systems. `done` lists every change that was really made."""

    def __init__(self) -> None:
        self.done: list[str] = []

    async def pay(self, order: str) -> None:
        await asyncio.sleep(3)  # time enough to close the tab
        self.done.append(f"Refunded ${PRICES[order]} for order {order}")


def refund_policy(ctx: qd.Context, order: str) -> qd.Verdict:
    if order not in ORDERS_OF[ctx.caller["name"]]:
        return qd.deny("this customer has no such order")
    if any(write.tool == "refund" and write.args["order"] == order for write in ctx.writes):
        return qd.deny("it has been refunded already")
    return qd.ask(f"${PRICES[order]} is over $100") if PRICES[order] > 100 else qd.allow()


def address_policy(ctx: qd.Context, order: str, address: str) -> qd.Verdict:
    if order not in ORDERS_OF[ctx.caller["name"]]:
        return qd.deny("this customer has no such order")
    return qd.confirm(f"Send order {order} to {address}?")


@qd.write_tool(policy=refund_policy, subject=["order"])
async def refund(ctx: qd.Context, order: str) -> str:
    """Refund an order in full."""
    await ctx.deps.pay(order)
    return f"Order {order} is refunded: ${PRICES[order]}."


@qd.write_tool(policy=address_policy, repeatable=True)
def change_address(ctx: qd.Context, order: str, address: str) -> str:
    """Change where an order is sent."""
    ctx.deps.done.append(f"Sent order {order} to {address}")
    return f"Order {order} will go to {address}."


def instructions(ctx: qd.Context) -> str:
    orders = ", ".join(f"{order} (${PRICES[order]})" for order in ORDERS_OF[ctx.caller["name"]])
    return f"You help {ctx.caller['name']}, whose orders are {orders}. Be brief. We open 9 to 5."


agent = qd.Agent("desk", instructions, tools=[refund, change_address])


def reply(request):
    last = request.messages[-1]
    if last.role == "tool":
        return "That has not been done." if last.is_error else last.text
    if found := re.search(r"send (?:order )?(\d+) to (.+?)\.?$", last.text, re.IGNORECASE):
        return call("change_address", order=found[1], address=found[2])
    if found := re.search(r"refund (?:order )?(\d+)", last.text, re.IGNORECASE):
        return call("refund", order=found[1])
    if last.files:
        return "Thank you for the photo. I am a script, so I cannot look at it."
    return "We are open from 9 to 5. Try “refund 1001” or “send 1002 to 5 Quay Street”."


SCRIPTED = ScriptedModel({"desk": reply}, keep_requests=False)
