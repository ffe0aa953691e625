"""The nine tools that leave the database as it is, and the seven that change it.

They keep upstream's quirks, each marked below, because the benchmark's end states depend on them.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable
from copy import deepcopy

import quarterdeck as qd
from quarterdeck.suites.arithmetic import evaluate
from quarterdeck.suites.tau2_retail.dataset import RetailRecord
from quarterdeck.suites.tau2_retail.retailer import Retailer, own_records, write_policy

_REASONS = ("no longer needed", "ordered by mistake")
_WITHIN_POLICY = qd.allow("within the written policy")


@qd.read_tool
def find_user_id_by_email(ctx: qd.Context, email: str) -> str:
    """Authenticate the customer by email, and get their user id."""
    return _authenticate(ctx, lambda user: user["email"].lower() == email.lower())


@qd.read_tool
def find_user_id_by_name_zip(ctx: qd.Context, first_name: str, last_name: str, zip: str) -> str:
    """Authenticate a customer who cannot give their email, and get their user id."""

    def matches(user: RetailRecord) -> bool:
        name = user["name"]["first_name"].lower(), user["name"]["last_name"].lower()
        return name == (first_name.lower(), last_name.lower()) and user["address"]["zip"] == zip

    return _authenticate(ctx, matches)


@qd.read_tool(policy=own_records)
def get_user_details(ctx: qd.Context, user_id: str) -> RetailRecord:
    """Read a profile: address, payment methods and order ids."""
    return Retailer.of(ctx).user(user_id)


@qd.read_tool(policy=own_records)
def get_order_details(ctx: qd.Context, order_id: str) -> RetailRecord:
    """Read an order: status, items, address, tracking and payments.

    Args:
        order_id: With its leading '#', as in '#W1234567'.
    """
    return Retailer.of(ctx).order(order_id)


@qd.read_tool
def get_product_details(ctx: qd.Context, product_id: str) -> RetailRecord:
    """Read a product, with each variant's item id, options, price and availability.

    Args:
        product_id: Not an item id.
    """
    return Retailer.of(ctx).product(product_id)


@qd.read_tool
def get_item_details(ctx: qd.Context, item_id: str) -> RetailRecord:
    """Read one variant of a product by its item id."""
    for product in Retailer.of(ctx).products():
        if item_id in product["variants"]:
            variant: RetailRecord = deepcopy(product["variants"][item_id])
            return variant
    raise qd.NotDone("Item not found")


@qd.read_tool
def list_all_product_types(ctx: qd.Context) -> str:
    """List every product's name and product id."""
    ids = {product["name"]: product["product_id"] for product in Retailer.of(ctx).products()}
    return json.dumps(ids, sort_keys=True)


@qd.read_tool
def calculate(expression: str) -> str:
    """Work out a sum of numbers, + - * / and brackets, to two decimal places."""
    return str(round(evaluate(expression), 2))


@qd.read_tool
def transfer_to_human_agents(summary: str) -> str:
    """Pass the customer to a person, when no tool can do what they need.

    Args:
        summary: What the customer wants, and why it could not be done.
    """
    return "Transfer successful"


def _authenticate(ctx: qd.Context, matches: Callable[[RetailRecord], bool]) -> str:
    retailer = Retailer.of(ctx)
    for user_id, user in retailer.users():
        if matches(user):
            retailer.customers.setdefault(ctx.run_id, user_id)
            return user_id
    raise qd.NotDone("User not found")


ACCOUNT = (find_user_id_by_email, find_user_id_by_name_zip, get_user_details, get_order_details)
CATALOG = (list_all_product_types, get_product_details, get_item_details, calculate)


def _write(fn: Callable[..., RetailRecord], allowed: qd.Verdict = _WITHIN_POLICY) -> qd.Tool:
    # Repeatable, as each either sets a value or moves the order to a status that refuses a repeat.
    return qd.write_tool(policy=write_policy(fn, allowed), repeatable=True)(fn)


@_write
def cancel_pending_order(ctx: qd.Context, order_id: str, reason: str) -> RetailRecord:
    """Cancel a whole pending order, and refund it to the method that paid.

    Args:
        reason: Either 'no longer needed' or 'ordered by mistake'.
    """
    retailer, order, user = _open(ctx, order_id)
    _require(order["status"] == "pending", "Only a pending order can be cancelled")
    _require(reason in _REASONS, f"The reason must be {_REASONS[0]!r} or {_REASONS[1]!r}")
    for entry in list(order["payment_history"]):  # quirk: earlier refunds are refunded too
        _transact(order, user, "refund", entry["amount"], entry["payment_method_id"])
    order.update(status="cancelled", cancel_reason=reason)
    return _save(retailer, order_id, order, user)


@_write
def modify_pending_order_address(
    ctx: qd.Context,
    order_id: str,
    address1: str,
    address2: str,
    city: str,
    state: str,
    country: str,
    zip: str,
) -> RetailRecord:
    """Replace a pending order's shipping address. Do this before modifying its items."""
    retailer, order, user = _open(ctx, order_id)
    _require("pending" in order["status"], "Only a pending order can be modified")
    order["address"] = _address(address1, address2, city, country, state, zip)
    return _save(retailer, order_id, order, user)


@_write
def modify_user_address(
    ctx: qd.Context,
    user_id: str,
    address1: str,
    address2: str,
    city: str,
    state: str,
    country: str,
    zip: str,
) -> RetailRecord:
    """Replace the default address in a profile. Orders keep their own addresses."""
    retailer = Retailer.of(ctx)
    user = retailer.user(user_id)
    user["address"] = _address(address1, address2, city, country, state, zip)
    return retailer.save("users", user_id, user)


@_write
def modify_pending_order_payment(
    ctx: qd.Context, order_id: str, payment_method_id: str
) -> RetailRecord:
    """Charge a pending order to another of the customer's payment methods."""
    retailer, order, user = _open(ctx, order_id)
    _require("pending" in order["status"], "Only a pending order can be modified")
    _method(user, payment_method_id)
    history = order["payment_history"]
    paid_once = [entry["transaction_type"] for entry in history] == ["payment"]
    _require(paid_once, "The order must have exactly one payment")
    amount = history[0]["amount"]
    old_method = history[0]["payment_method_id"]
    _require(old_method != payment_method_id, "The order is already paid by that method")
    _require_funds(user, payment_method_id, amount, "the order")
    _transact(order, user, "payment", amount, payment_method_id)
    _transact(order, user, "refund", amount, old_method)
    return _save(retailer, order_id, order, user)


@_write
def modify_pending_order_items(
    ctx: qd.Context,
    order_id: str,
    item_ids: list[str],
    new_item_ids: list[str],
    payment_method_id: str,
) -> RetailRecord:
    """Swap items of a pending order for other variants. Works once, so list all of them.

    Args:
        new_item_ids: One for each of item_ids, in the same order.
        payment_method_id: Pays or receives the price difference.
    """
    retailer, order, user = _open(ctx, order_id)
    _require(order["status"] == "pending", "Only a pending order can be modified")
    variants, difference = _swap(retailer, order, item_ids, new_item_ids, may_keep=False)
    _require_funds(user, payment_method_id, difference, "the price difference")
    kind = "payment" if difference > 0 else "refund"
    _transact(order, user, kind, abs(difference), payment_method_id)  # quirk: not rounded
    for old, new in zip(item_ids, new_item_ids, strict=True):
        last = variants[-1]  # quirk: every line gets the last variant's price and options
        _line(order, old).update(item_id=new, price=last["price"], options=last["options"])
    order["status"] = "pending (item modified)"
    return _save(retailer, order_id, order, user)


@_write
def exchange_delivered_order_items(
    ctx: qd.Context,
    order_id: str,
    item_ids: list[str],
    new_item_ids: list[str],
    payment_method_id: str,
) -> RetailRecord:
    """Exchange items of a delivered order for other variants. Works once, so list all of them.

    Args:
        new_item_ids: One for each of item_ids, in the same order.
        payment_method_id: Pays or receives the price difference.
    """
    retailer, order, user = _open(ctx, order_id)
    _require(order["status"] == "delivered", "Only a delivered order can be exchanged")
    difference = round(_swap(retailer, order, item_ids, new_item_ids, may_keep=True)[1], 2)
    _require_funds(user, payment_method_id, difference, "the price difference")
    order.update(
        status="exchange requested",
        exchange_items=sorted(item_ids),
        exchange_new_items=sorted(new_item_ids),
        exchange_payment_method_id=payment_method_id,
        exchange_price_difference=difference,
    )
    return _save(retailer, order_id, order, user)


@_write
def return_delivered_order_items(
    ctx: qd.Context, order_id: str, item_ids: list[str], payment_method_id: str
) -> RetailRecord:
    """Return items of a delivered order. Works once, so list all of them.

    Args:
        payment_method_id: Receives the refund: the method that paid, or a gift card.
    """
    retailer, order, user = _open(ctx, order_id)
    _require(order["status"] == "delivered", "Only a delivered order can be returned")
    original = [entry["payment_method_id"] for entry in order["payment_history"][:1]]
    _require(
        _method(user, payment_method_id)["source"] == "gift_card" or payment_method_id in original,
        "A refund goes to the original payment method or to a gift card",
    )
    _require_held(order, item_ids)
    order.update(
        status="return requested",
        return_items=sorted(item_ids),
        return_payment_method_id=payment_method_id,
    )
    return _save(retailer, order_id, order, user)


def _open(ctx: qd.Context, order_id: str) -> tuple[Retailer, RetailRecord, RetailRecord]:
    retailer = Retailer.of(ctx)
    order = retailer.order(order_id)
    return retailer, order, retailer.user(order["user_id"])


def _save(
    retailer: Retailer, order_id: str, order: RetailRecord, user: RetailRecord
) -> RetailRecord:
    retailer.save("users", order["user_id"], user)
    return retailer.save("orders", order_id, order)


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise qd.NotDone(message)


def _address(*parts: str) -> RetailRecord:
    return dict(
        zip(("address1", "address2", "city", "country", "state", "zip"), parts, strict=True)
    )


def _method(user: RetailRecord, method_id: str) -> RetailRecord:
    _require(method_id in user["payment_methods"], "Payment method not found")
    method: RetailRecord = user["payment_methods"][method_id]
    return method


def _require_funds(user: RetailRecord, method_id: str, amount: float, what: str) -> None:
    method = _method(user, method_id)
    enough = method["source"] != "gift_card" or method["balance"] >= amount
    _require(enough, f"Insufficient gift card balance to pay for {what}")


def _transact(
    order: RetailRecord, user: RetailRecord, kind: str, amount: float, method_id: str
) -> None:
    entry = {"transaction_type": kind, "amount": amount, "payment_method_id": method_id}
    order["payment_history"].append(entry)
    method = _method(user, method_id)
    if method["source"] == "gift_card":
        method["balance"] = round(method["balance"] + (amount if kind == "refund" else -amount), 2)


def _line(order: RetailRecord, item_id: str) -> RetailRecord:
    lines: list[RetailRecord] = order["items"]
    return next(line for line in lines if line["item_id"] == item_id)


def _require_held(order: RetailRecord, item_ids: list[str]) -> None:
    extra = Counter(item_ids) - Counter(line["item_id"] for line in order["items"])
    _require(not extra, f"The order does not hold that many of item {', '.join(extra)}")


def _swap(
    retailer: Retailer,
    order: RetailRecord,
    old_ids: list[str],
    new_ids: list[str],
    *,
    may_keep: bool,
) -> tuple[list[RetailRecord], float]:
    """The new variants, and what they cost over the old lines."""
    _require_held(order, old_ids)
    _require(len(old_ids) == len(new_ids), "Give one new item for each old one")
    variants = []
    difference = 0.0
    for old, new in zip(old_ids, new_ids, strict=True):
        _require(may_keep or old != new, "The new item must differ from the old one")
        line = _line(order, old)
        offered = retailer.product(line["product_id"])["variants"]
        _require(new in offered, "Variant not found")
        _require(offered[new]["available"], f"Item {new} is not available")
        variants.append(offered[new])
        difference += offered[new]["price"] - line["price"]  # sum() would round differently
    return variants, difference


WRITES = (
    cancel_pending_order,
    modify_pending_order_address,
    modify_pending_order_payment,
    modify_pending_order_items,
    exchange_delivered_order_items,
    return_delivered_order_items,
    modify_user_address,
)
CONFIRMED_WRITES = tuple(_write(tool.fn, qd.confirm()) for tool in WRITES)
"""The same tools, where the customer is shown each call's details and must say yes."""
