"""A small scripted desk to serve. A ticket is a command, such as "refund 500"."""

import asyncio
import os
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import quarterdeck as qd
from quarterdeck.models import Price
from quarterdeck.testing import ScriptedModel, call, delegate, sign_off

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
CLERK = "<i>clerk</i>"


@dataclass
class Shop:
    ledger: list = field(default_factory=list)
    opened: asyncio.Event = field(default_factory=asyncio.Event)


@qd.read_tool
async def find_order(ctx: qd.Context, order_id: str) -> str:
    """Read an order."""
    if order_id == "slow":
        await ctx.deps.opened.wait()
    return f"Order {order_id} of {ctx.caller} was delivered. {MARKUP}"


def over_100(amount: Decimal) -> qd.Verdict:
    return qd.allow() if amount <= 100 else qd.ask("Refunds over 100 need a person")


@qd.write_tool(policy=over_100)
async def refund(ctx: qd.Context, order_id: str, amount: Decimal) -> str:
    """Pay money back."""
    ctx.deps.ledger.append((order_id, amount, ctx.approved_by))
    if path := os.environ.get("DESK_LEDGER"):
        with Path(path).open("a") as file:
            file.write(f"{order_id} {amount} {ctx.approved_by}\n")
    if order_id == "flaky":
        raise ConnectionError("the bank hung up")
    return f"Refunded {amount}."


def _clerk(request):
    last = request.messages[-1]
    if last.role == "tool" and last.name == "refund":
        return f"Outcome: {last.text}"
    words = next(m.text for m in reversed(request.messages) if m.role == "user").split()
    order_id = next((word for word in words if word in ("slow", "flaky")), "4417")
    if last.role != "tool":
        return call("find_order", order_id=order_id)
    if "refund" in words:
        return call("refund", order_id=order_id, amount=words[words.index("refund") + 1])
    return "It was delivered."


def _supervisor(request):
    last = request.messages[-1]
    if any(tool.name == "sign_off" for tool in request.tools):
        return sign_off(True, "The order was delivered and is the customer's own")
    return "All done." if last.role == "tool" else delegate(CLERK, last.text, "It can look this up")


class Desk:
    """A supervisor, but "ask" puts a question to a person and "escalate" escalates."""

    name = "desk"

    def __init__(self):
        clerk = qd.Agent(CLERK, "Settle the ticket.", tools=[find_order, refund])
        self.agents = [qd.Supervisor([clerk])]

    async def lead(self, run, input):
        if input == "ask":
            return f"They said {await run.ask('Which colour?')}."
        if input == "escalate":
            run.escalate("This needs a manager")
            return "A manager looked."
        return await run.delegate(self.agents[0], input)


team = Desk()
model = ScriptedModel(
    {"supervisor": _supervisor, CLERK: _clerk},
    price=Price(Decimal(3), Decimal(15)),
    keep_requests=False,
)


def deps():
    return Shop()
