"""One conversation's view of the retail database, and the rules of policy.md that it can settle.

Upstream leaves those rules to the agent's good conduct. Here the gate holds them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any, Literal

import quarterdeck as qd
from quarterdeck.errors import UsageError
from quarterdeck.suites.tau2_retail.dataset import RetailDatabase, RetailRecord

Table = Literal["orders", "users"]


class Retailer:
    """The tools' `deps`: a database that is shared and never changed, under this one's changes.

    So a fresh world costs two empty dicts, not a copy of 1,550 records. `customers` holds, for
    each run, the first user that a look-up by email or by name and zip code found.
    """

    def __init__(self, database: RetailDatabase) -> None:
        self._base = database
        self._changed: RetailDatabase = {"orders": {}, "users": {}}
        self.customers: dict[str, str] = {}

    @staticmethod
    def of(ctx: qd.Context) -> Retailer:
        if not isinstance(ctx.deps, Retailer):
            raise UsageError(
                "The retail tools have no data. Pass Runtime(store, deps=world(folder))."
            )
        return ctx.deps

    def copy(self) -> Retailer:
        twin = Retailer(self._base)
        twin._changed = {table: dict(records) for table, records in self._changed.items()}
        return twin

    def order(self, order_id: str) -> RetailRecord:
        """A copy to edit and `save`, so that a check that fails half way changes nothing."""
        return deepcopy(self._find("orders", order_id, "Order"))

    def user(self, user_id: str) -> RetailRecord:
        """A copy, as for `order`."""
        return deepcopy(self._find("users", user_id, "User"))

    def product(self, product_id: str) -> RetailRecord:
        return deepcopy(self._find("products", product_id, "Product"))

    def users(self) -> Iterator[tuple[str, RetailRecord]]:
        return iter((self._base["users"] | self._changed["users"]).items())

    def products(self) -> Iterator[RetailRecord]:
        return iter(self._base["products"].values())

    def save(self, table: Table, key: str, record: RetailRecord) -> RetailRecord:
        self._changed[table][key] = record
        return deepcopy(record)

    def state(self) -> RetailDatabase:
        """The orders and users that differ from db.json. Equal states mean equal databases."""
        return {
            table: {k: deepcopy(v) for k, v in records.items() if v != self._base[table][k]}
            for table, records in self._changed.items()
        }

    def _find(self, table: str, key: str, noun: str) -> RetailRecord:
        record = self._changed.get(table, {}).get(key) or self._base[table].get(key)
        if record is None:
            raise qd.NotDone(f"{noun} not found")
        return record


def customer_of(ctx: qd.Context) -> str | None:
    """The user whom the application signed in, or else the first whom a look-up found."""
    signed_in = ctx.caller.get("user_id") if isinstance(ctx.caller, Mapping) else None
    return signed_in or Retailer.of(ctx).customers.get(ctx.run_id)


def own_records(ctx: qd.Context, user_id: str = "", order_id: str = "") -> qd.Verdict:
    """The customer is authenticated first, and is the only one served."""
    if (customer := customer_of(ctx)) is None:
        return qd.deny("Authenticate the customer first, by email or by name and zip code.")
    try:
        owner = Retailer.of(ctx).order(order_id)["user_id"] if order_id else user_id
    except qd.NotDone:
        return qd.allow("a mistyped order id is for the tool to report")
    if owner and owner != customer:
        return qd.deny(f"This conversation serves {customer} alone, and that record is not theirs.")
    return qd.allow("the customer's own record")


def write_policy(write: Callable[..., object], allowed: qd.Verdict) -> Callable[..., qd.Verdict]:
    """The policy of one write: ownership, the rules that it lacks, and then its own checks.

    Those are run by rehearsing it on a copy, so status, stock, product type, refund method and gift
    card balance are each written once, and a call that breaks one is refused before sign-off.
    A call that breaks none gets the verdict `allowed`.
    """

    def policy(ctx: qd.Context, **args: Any) -> qd.Verdict:
        verdict = own_records(ctx, args.get("user_id", ""), args.get("order_id", ""))
        if verdict.action == "deny":
            return verdict
        retailer = Retailer.of(ctx)
        try:
            broken = _broken_rule(retailer, args)
            write(replace(ctx, deps=retailer.copy()), **args)
        except qd.NotDone as error:
            return qd.deny(str(error))
        return qd.deny(broken) if broken else allowed

    return policy


def _broken_rule(retailer: Retailer, args: Mapping[str, Any]) -> str | None:
    if "order_id" in args and "modified" in retailer.order(args["order_id"])["status"]:
        return "Once its items are modified, an order can be neither modified nor cancelled."
    if args.get("item_ids") == []:
        return "Name at least one item."
    pairs = zip(args.get("item_ids", ()), args.get("new_item_ids", ()), strict=False)
    if any(old == new for old, new in pairs):
        return "An item can be swapped only for a different option of the same product."
    return None
