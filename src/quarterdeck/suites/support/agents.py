"""The three specialists. Only `action` holds tools that write."""

from __future__ import annotations

import quarterdeck as qd
from quarterdeck.suites.support import examples, tools

lookup = qd.Agent(
    "lookup",
    "You look up a shop customer's orders. Use a tool, then repeat what it said.",
    description="answers questions about an order: its status, address, price or past refunds",
    tools=[tools.find_order, tools.list_orders],
    examples=examples.LOOKUP,
    max_repeats=3,
)

policy = qd.Agent(
    "policy",
    "You check refunds against a shop's returns policy. Use a tool, then repeat what it said. "
    "The amount is null unless the customer names one.",
    description="checks whether a refund is allowed, and knows the returns policy",
    tools=[tools.check_refund, tools.read_policy],
    examples=examples.POLICY,
    max_repeats=3,
)

action = qd.Agent(
    "action",
    "You change a shop customer's orders. Make each change that the customer asks for, then repeat "
    "what the tools said. Never guess an amount: check_refund gives it. "
    "If you do not know the order's number, give its item.",
    description="pays an allowed refund, cancels an order or changes its address",
    tools=[tools.check_refund, tools.refund, tools.cancel_order, tools.change_address],
    examples=examples.ACTION,
    max_repeats=3,
)
