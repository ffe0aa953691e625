"""A shop's support desk: the reference application.

Run a team with `Runtime(store, deps=Shop.sample())` and `caller={"email": "ada@example.com"}`.
The command line uses this module's `deps`, which keeps the shop in a file.
"""

from quarterdeck.suites.support.returns import Order, ReturnsPolicy
from quarterdeck.suites.support.shop import Refund, Shop, ShopFiles
from quarterdeck.suites.support.teams import (
    action,
    graph,
    handoffs,
    lookup,
    policy,
    single,
    supervisor,
)
from quarterdeck.suites.support.tools import (
    cancel_order,
    change_address,
    check_refund,
    find_order,
    list_orders,
    read_policy,
    refund,
)

deps = ShopFiles()

__all__ = [
    "Order",
    "Refund",
    "ReturnsPolicy",
    "Shop",
    "ShopFiles",
    "action",
    "cancel_order",
    "change_address",
    "check_refund",
    "deps",
    "find_order",
    "graph",
    "handoffs",
    "list_orders",
    "lookup",
    "policy",
    "read_policy",
    "refund",
    "single",
    "supervisor",
]
