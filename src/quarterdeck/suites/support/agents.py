"""The three specialists. Only `action` holds tools that write."""

from __future__ import annotations

import quarterdeck as qd
from quarterdeck.suites.support import examples, tools

lookup = qd.Agent(
    "lookup",
    "You look up a shop customer's orders. Use one tool, then answer with what it said.",
    description="answers questions about orders, and finds an order that has no number",
    tools=[tools.find_order, tools.list_orders],
    examples=list(examples.for_worker("lookup")),
)

policy = qd.Agent(
    "policy",
    "You check refunds against a shop's returns policy. Use one tool, then answer with what it "
    "said, citing the clause. The amount is null unless the customer names one.",
    description="checks whether a refund is allowed, and knows the returns policy",
    tools=[tools.check_refund, tools.read_policy],
    examples=list(examples.for_worker("policy")),
)

action = qd.Agent(
    "action",
    "You change a shop customer's orders. Use one tool, then answer with what it said. "
    "If it is denied, say so and do not try again.",
    description="pays an allowed refund, cancels an order or changes its address",
    tools=[tools.refund, tools.cancel_order, tools.change_address],
    examples=list(examples.for_worker("action")),
)
