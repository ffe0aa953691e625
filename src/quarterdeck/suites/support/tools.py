"""The desk's tools, and the policies that gate its writes.

Results are sentences: the shop does the arithmetic and the dates, which small models get wrong.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, Field, StringConstraints

import quarterdeck as qd
from quarterdeck.errors import UsageError
from quarterdeck.suites.support.returns import Order, dollars, order_number
from quarterdeck.suites.support.shop import Shop

OrderId = Annotated[str, Field(max_length=64), AfterValidator(order_number)]
Wanted = Annotated[str, Field(max_length=64, description="its number, or else the item")]
Amount = Annotated[Decimal, Field(gt=0, max_digits=11, decimal_places=2)]
Address = Annotated[str, StringConstraints(strip_whitespace=True, min_length=5, max_length=200)]

_MOST_LISTED = 20
_FILLER = "and for from order please the this with"
_NAME_WORDS = 5


@qd.read_tool
def find_order(ctx: qd.Context, order_id: Wanted) -> str:
    """Read one of the customer's orders."""
    if isinstance(order := _search(ctx, order_id), str):
        return order
    return f"{_describe(order, _shop(ctx))} Address: {order.address}."


@qd.read_tool
def list_orders(ctx: qd.Context) -> str:
    """List the orders placed with the customer's email."""
    shop = _shop(ctx)
    orders = shop.orders(_email(ctx))
    lines = [_describe(order, shop) for order in orders[-_MOST_LISTED:]]
    if len(orders) > _MOST_LISTED:
        lines.append(f"{len(orders) - _MOST_LISTED} earlier orders can be read by their numbers.")
    return "\n".join(lines) or "There are no orders on this account."


@qd.read_tool
def check_refund(ctx: qd.Context, order_id: Wanted, amount: Amount | None = None) -> str:
    """Check a refund against the returns policy. Without an amount, checks a full refund."""
    if isinstance(order := _search(ctx, order_id), str):
        return f"Not allowed. {order}"
    asked = amount or order.refundable
    verdict = _on_refund(ctx, order, asked)
    if verdict.action == "deny":
        return f"Not allowed. {verdict.reason}"
    named = order.id if order.id == order_number(order_id) else f"{order.id} ({order.item})"
    allowed = f"Allowed. Order {named} can get a refund of {dollars(asked)} (clause 3)."
    review = "" if verdict.action == "allow" else " A person will review it (clause 5)."
    return f"{allowed}{review} It is not paid yet."


@qd.read_tool
def read_policy(ctx: qd.Context) -> str:
    """Read the returns policy."""
    return str(_shop(ctx).policy)


def refund_policy(ctx: qd.Context, order_id: str, amount: Decimal) -> qd.Verdict:
    if (order := _own_order(ctx, order_id)) is None:
        return _no_such_number(ctx, order_id)
    return _if_named(ctx, order, _on_refund(ctx, order, amount))


def cancel_policy(ctx: qd.Context, order_id: str) -> qd.Verdict:
    if (order := _own_order(ctx, order_id)) is None:
        return _no_such_number(ctx, order_id)
    return _if_named(ctx, order, _shop(ctx).policy.on_cancel(order, _paid_for_ticket(ctx)))


def address_policy(ctx: qd.Context, order_id: str) -> qd.Verdict:
    if (order := _own_order(ctx, order_id)) is None:
        return _no_such_number(ctx, order_id)
    return _if_named(ctx, order, _shop(ctx).policy.on_address_change(order))


def _customer(ctx: qd.Context) -> str:
    """Shops that share a store, as the demo's do, do not share their customers."""
    return f"{ctx.caller.get('shop', '')}/{_email(ctx)}"


def _left_to_pay(ctx: qd.Context, order_id: str) -> Decimal:
    return order.refundable if (order := _own_order(ctx, order_id)) else Decimal(0)


def _weekly(amount: str | Callable[..., Decimal]) -> qd.Allowance:
    """Refunds and cancellations draw on one allowance, which no number of tickets gets round."""
    return qd.Allowance("weekly payouts", 500, per=timedelta(days=7), amount=amount, key=_customer)


def _confirm_refund(ctx: qd.Context, order_id: str, amount: Decimal) -> str:
    return f"Shall we refund {dollars(amount)} for {_spoken(ctx, order_id)}?"


def _confirm_cancel(ctx: qd.Context, order_id: str) -> str:
    return f"Shall we cancel {_spoken(ctx, order_id)}?"


def _confirm_address(ctx: qd.Context, order_id: str, address: str) -> str:
    return f"Shall we send {_spoken(ctx, order_id)} to this address instead: {address}?"


@qd.write_tool(
    policy=refund_policy,
    asked_for="for money back",
    confirmation=_confirm_refund,
    allowances=[_weekly("amount")],
    idempotent=True,
)
def refund(ctx: qd.Context, order_id: OrderId, amount: Amount) -> str:
    """Pay dollars back for a delivered order."""
    paid = _shop(ctx).refund(order_id, amount, key=ctx.idempotency_key, approved_by=ctx.approved_by)
    return f"Refunded {dollars(paid)} for order {order_id}."


@qd.write_tool(
    policy=cancel_policy,
    asked_for="to cancel an order",
    confirmation=_confirm_cancel,
    allowances=[_weekly(_left_to_pay)],
    idempotent=True,
)
def cancel_order(ctx: qd.Context, order_id: OrderId) -> str:
    """Cancel an order that has not shipped."""
    paid = _shop(ctx).cancel(order_id, key=ctx.idempotency_key, approved_by=ctx.approved_by)
    return f"Cancelled order {order_id} and paid back {dollars(paid)}."


@qd.write_tool(
    policy=address_policy,
    asked_for="to have an order sent to another address",
    from_user=["address"],
    confirmation=_confirm_address,
    idempotent=True,
    repeatable=True,
)
def change_address(ctx: qd.Context, order_id: OrderId, address: Address) -> str:
    """Send an order that has not shipped to a new address."""
    _shop(ctx).change_address(order_id, address, key=ctx.idempotency_key)
    return f"Changed the address of order {order_id} to {address}."


def _on_refund(ctx: qd.Context, order: Order, amount: Decimal) -> qd.Verdict:
    shop = _shop(ctx)
    return shop.policy.on_refund(order, amount, shop.today, _paid_for_ticket(ctx))


def _if_named(ctx: qd.Context, order: Order, verdict: qd.Verdict) -> qd.Verdict:
    """The verdict, with the customer's own yes added for an order that they did not name."""
    if verdict.action == "deny" or not ctx.said:  # with no words, `asked_for` has it confirmed
        return verdict
    if _is_named(order, _shop(ctx).orders(order.email), ctx.said):
        return verdict
    return qd.ask(verdict.reason, confirm="") if verdict.action == "ask" else qd.confirm()


def _spoken(ctx: qd.Context, order_id: str) -> str:
    order = _own_order(ctx, order_id)
    item = order and _short_name(order)
    return f"order {order_id} ({item})" if item else f"order {order_id}"


def _shop(ctx: qd.Context) -> Shop:
    shop = ctx.deps(ctx.caller) if callable(ctx.deps) else ctx.deps
    if not isinstance(shop, Shop):
        raise UsageError("The support desk has no shop. Pass Runtime(store, deps=Shop.sample()).")
    return shop


def _email(ctx: qd.Context) -> str:
    email = ctx.caller.get("email") if isinstance(ctx.caller, Mapping) else None
    if not isinstance(email, str) or not email.strip():
        raise UsageError('The ticket has no sender. Pass caller={"email": "ada@example.com"}.')
    return email.strip().lower()


def _own_order(ctx: qd.Context, order_id: str) -> Order | None:
    email = _email(ctx)
    order = _shop(ctx).order(order_id)
    return order if order and order.email == email else None


def _search(ctx: qd.Context, wanted: str) -> Order | str:
    """The caller's one order with that number or item, or else why there is none.

    Only reads search. A write takes the number, so that an approval names exactly one order.
    """
    if order := _own_order(ctx, order_number(wanted)):
        return order
    shop = _shop(ctx)
    words = _words(wanted)
    found = [
        order
        for order in shop.orders(_email(ctx))
        if words and (item := _words(order.item)) and (words <= item or item <= words)
    ]
    if len(found) > 1:
        lines = [_describe(order, shop) for order in found[-_MOST_LISTED:]]
        return "\n".join(["Several orders match. Which one is meant?", *lines])
    return found[0] if found else _not_theirs(ctx, wanted.strip()).reason


def _not_theirs(ctx: qd.Context, order_id: str) -> qd.Verdict:
    # The same words whether or not the order exists, so that ids cannot be probed.
    return qd.deny(_shop(ctx).policy.cite(1, f"There is no order {order_id} on this account"))


def _no_such_number(ctx: qd.Context, wanted: str) -> qd.Verdict:
    if isinstance(order := _search(ctx, wanted), str):
        return qd.deny(order)
    return qd.deny(f'Call it again with the order\'s number: "{order.id}".')


def _paid_for_ticket(ctx: qd.Context) -> Decimal:
    total = Decimal(0)
    for write in ctx.writes:
        if write.tool == refund.name:
            total += Decimal(write.args["amount"])
        elif write.tool == cancel_order.name and (order := _own_order(ctx, write.args["order_id"])):
            total += order.refunded
    return total


def _describe(order: Order, shop: Shop) -> str:
    state = {
        "processing": "is processing and has not shipped yet",
        "shipped": "has shipped and is on its way",
        "delivered": "was delivered",
        "cancelled": "is cancelled",
    }[order.status]
    if order.status == "delivered" and order.delivered_on:
        age = (shop.today - order.delivered_on).days
        state += {0: " today", 1: " yesterday"}.get(age, f" {age} days ago")
        state += f", on {order.delivered_on.day} {order.delivered_on:%B}"
    refunded = f", {dollars(order.refunded)} paid back earlier" if order.refunded else ""
    return f"Order {order.id} ({order.item}, {dollars(order.paid)}{refunded}) {state}."


def _words(text: str) -> set[str]:
    """Without numbers: a mistyped order number must not find an item that has it in its name."""
    return {word.removesuffix("s") for word in re.findall(r"[^\W\d_]{3,}", text.casefold())}


def _short_name(order: Order) -> str:
    """The item's name without what follows it, such as a note, which anyone may have written."""
    name = re.split(r"[(\[{<,;:!?\n]|\.\s| [-–—] ", order.item, maxsplit=1)[0]
    return " ".join(name.split()[:_NAME_WORDS])


def _is_named(order: Order, among: Sequence[Order], said: Sequence[str]) -> bool:
    """Whether the words hold its number, or words of its item that fit no other order as well."""
    text = "\n".join(said)
    if re.search(rf"(?<![\w$]){re.escape(order.id)}(?!\w)", text, re.IGNORECASE):
        return True
    written = _words(text) - _words(_FILLER)
    if not (shared := written & _words(_short_name(order))):
        return False
    return not any(shared <= _words(_short_name(other)) for other in among if other.id != order.id)
