"""The team that `benchmarks.interfaces` times. It is apart, so that a command imports only it."""

from __future__ import annotations

import re
from typing import Any

import quarterdeck as qd
from quarterdeck.models import Request
from quarterdeck.testing import ScriptedModel

ANSWER = "That is all in hand."


@qd.read_tool
def find_order(order_id: str, lines: int) -> dict[str, Any]:
    """Look up an order."""
    items = [
        {"sku": f"SKU-{7000 + n}", "name": f"Stoneware mug, glaze {n}", "price": 12.5 + n}
        for n in range(lines)
    ]
    return {"order_id": order_id, "status": "delivered", "items": items}


def refund_policy(amount: float) -> qd.Verdict:
    return qd.allow() if amount <= 100 else qd.ask("over 100")


def refund(order_id: str, amount: float, note: str) -> str:
    """Refund an order."""
    return f"Refunded {order_id}."


def reply(request: Request) -> Any:
    """Read the ticket's order, refund it if the ticket names an amount, and answer."""
    said = max(at for at, message in enumerate(request.messages) if message.role == "user")
    ticket = request.messages[said].text
    found = re.search(r"Order (\w+) has (\d+) lines\.(?: Refund (\d+)\.)?", ticket)
    assert found is not None
    steps: list[Any] = [qd.call("find_order", order_id=found[1], lines=int(found[2]))]
    if found[3]:
        steps.append(qd.call("refund", order_id=found[1], amount=int(found[3]), note=ticket))
    done = sum(message.role == "tool" for message in request.messages[said:])
    return [*steps, ANSWER][done]


model = ScriptedModel({"desk": reply}, keep_requests=False)
tools = [find_order, qd.write_tool(refund, policy=refund_policy)]
team = qd.Agent("desk", "Help with orders.", tools=tools)
# MCP does not carry the user's words, so there is nothing for a judge to read.
gateway = [find_order, qd.write_tool(refund, policy=refund_policy, asked_for=False)]
