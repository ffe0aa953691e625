"""Reading a shop's own orders from an export."""

from __future__ import annotations

from decimal import Decimal
from email.utils import parseaddr
from pathlib import Path

from quarterdeck.files import BadFile, Row, read_table
from quarterdeck.suites.support.returns import Order, OrderStatus, order_number

_ALIASES = {
    "order_id": ["order_number", "order_no", "order", "id"],
    "email": ["customer_email", "email_address"],
    "paid": ["amount_paid", "total", "order_total", "amount"],
    "status": ["order_status"],
    "item": ["product", "items", "description"],
    "address": ["shipping_address", "delivery_address"],
    "delivered_on": ["delivered_at", "delivery_date", "date_delivered", "delivered"],
    "refunded": ["refunded_amount", "amount_refunded", "total_refunded", "refund_amount", "refund"],
}
_REQUIRED = ("order_id", "email", "paid", "status")
_STATUSES: dict[str, OrderStatus] = {
    "processing": "processing",
    "unfulfilled": "processing",
    "shipped": "shipped",
    "in transit": "shipped",
    "delivered": "delivered",
    "cancelled": "cancelled",
    "canceled": "cancelled",
}
_LARGEST = Decimal(10**9)


def read_orders(file: str | Path, encoding: str | None = None) -> list[Order]:
    """Every order in the file. One error lists the bad rows: a shop with gaps would mislead."""
    optional = [name for name in (*_ALIASES, "currency") if name not in _REQUIRED]
    table = read_table(
        file, required=_REQUIRED, optional=optional, aliases=_ALIASES, encoding=encoding
    )
    lines: dict[str, int] = {}

    def read(row: Row) -> Order:
        order = _order(row)
        if (first := lines.setdefault(order.id, row.line)) != row.line:
            raise row.error(f"order {order.id} is also on line {first}. Keep one row an order.")
        return order

    orders, problems = table.convert(read)
    if problems:
        raise BadFile.of(problems)
    if not orders:
        raise BadFile("has no orders. Check the export.", str(file))
    return orders


def _order(row: Row) -> Order:
    number, email = order_number(row.text("order_id")), parseaddr(row.text("email"))[1]
    if not 0 < len(number) <= 64:
        raise row.error(f"order_id {row.text('order_id')!r:.80} needs 1 to 64 characters.")
    if "@" not in email:
        raise row.error(f"email {row.text('email')!r:.80} is not an address. Correct it.")
    status = _STATUSES.get(" ".join(row.text("status").lower().replace("_", " ").split()))
    if status is None:
        known = ", ".join(dict.fromkeys(_STATUSES.values()))
        raise row.error(f"status {row.text('status')!r:.80} is unknown. Use one of: {known}.")
    if row.text("currency").upper() not in ("", "USD", "$"):
        raise row.error(f"currency {row.text('currency')!r:.80} is not USD. Convert the amounts.")
    paid, refunded = _money(row, "paid"), _money(row, "refunded") or Decimal(0)
    if paid is None:
        raise row.error("paid has no amount. Fill it in.")
    if refunded > paid:
        raise row.error(f"refunded ({refunded}) is more than paid ({paid}). Correct one of them.")
    delivered_on = row.date("delivered_on") if status == "delivered" else None
    if status == "delivered" and delivered_on is None:
        raise row.error("a delivered order needs delivered_on, for the return window. Add it.")
    item, address = row.text("item") or "goods", row.text("address") or "not recorded"
    return Order(number, email, item, paid, status, address, delivered_on, refunded)


def _money(row: Row, column: str) -> Decimal | None:
    amount = row.money(column, "USD")
    if amount is not None and (not 0 <= amount < _LARGEST or amount * 100 % 1):
        raise row.error(f"{column} {row.text(column)!r} is not dollars and cents, such as 19.90.")
    return amount
