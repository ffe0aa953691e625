"""Reading a shop's own orders from an export."""

from __future__ import annotations

import re
from dataclasses import replace
from decimal import Decimal
from email.utils import parseaddr
from pathlib import Path

from quarterdeck.files import BadFile, Row, Table, read_table
from quarterdeck.suites.support.returns import Order, OrderStatus, order_number

_ALIASES = {
    "order_id": ["order_number", "order_no", "order", "id"],
    "email": ["customer_email", "email_address"],
    "paid": ["amount_paid", "total", "order_total", "amount"],
    "status": ["order_status", "fulfillment_status", "fulfilment_status"],
    "item": ["product", "items", "description", "lineitem_name", "item_name", "product_name"],
    "address": ["shipping_address", "delivery_address"],
    "delivered_on": ["delivered_at", "delivery_date", "date_delivered", "delivered"],
    "refunded": ["refunded_amount", "amount_refunded", "total_refunded", "refund_amount", "refund"],
}
_OTHERS = ("currency", "financial_status", "outstanding_balance", "cancelled_at")
_ADDRESS_PARTS = ("street", "city", "zip", "province", "country")
_REQUIRED = ("order_id", "email", "paid", "status")
_STATUSES: dict[str, OrderStatus] = {
    "processing": "processing",
    "unfulfilled": "processing",
    "shipped": "shipped",
    "fulfilled": "shipped",
    "partial": "shipped",
    "partially fulfilled": "shipped",
    "in transit": "shipped",
    "delivered": "delivered",
    "cancelled": "cancelled",
    "canceled": "cancelled",
    "restocked": "cancelled",
}
_UNPAID = ("pending", "authorized", "unpaid", "voided", "expired")
_MONEY_BACK = re.compile(
    r"refund|re_?imburs|credited|repaid|returned|revers|(paid|money|charge)_?back"
)
_CENTS = re.compile(r"\D{0,5}[\d.,' ]{0,15}[.,]\d\d?\D{0,5}")
_LARGEST = Decimal(10**9)


def read_orders(file: str | Path, encoding: str | None = None) -> list[Order]:
    """Every order in the file. One error lists the bad rows: a shop with gaps would mislead."""
    table = _table(file, encoding)
    _check_refunds_are_read(table)
    orders: dict[str, Order] = {}
    lines: dict[str, int] = {}

    def read(row: Row) -> None:
        number = order_number(row.identifier("order_id"))
        if not 0 < len(number) <= 64:
            raise row.error(f"order_id {row.text('order_id')!r:.80} needs 1 to 64 characters.")
        if (first := lines.setdefault(number, row.line)) == row.line:
            orders[number] = _order(number, row)
        elif row.text("paid") or row.text("status"):
            raise row.error(f"order {number} is also on line {first}. Keep one row an order.")
        elif (order := orders.get(number)) and row.text("item"):  # a further line item
            orders[number] = replace(order, item=f"{order.item}, {row.text('item')}")

    _, problems = table.convert(read)
    if problems:
        raise BadFile.of(problems)
    if not orders:
        raise BadFile("has no orders. Check the export.", str(file))
    return list(orders.values())


def _table(file: str | Path, encoding: str | None) -> Table:
    def read(numbered_by: list[str]) -> Table:
        return read_table(
            file,
            required=_REQUIRED,
            optional=_OTHERS,
            may_be_empty=_REQUIRED[1:],
            aliases={**_ALIASES, "order_id": numbered_by},
            encoding=encoding,
        )

    # Shopify's Name is the number that customers see, and its Id is internal. Elsewhere a Name is
    # a person's.
    seen = read_table(file, aliases=_ALIASES, encoding=encoding)
    if "financial_status" in seen.columns or any(
        re.fullmatch(r"#\w*\d\w*", row.text("name")) for row in seen.rows
    ):
        return read(["order_number", "order_no", "order", "name", "id"])
    return read(_ALIASES["order_id"])


def _check_refunds_are_read(table: Table) -> None:
    """Refunds in a column that the desk does not know would be paid a second time."""
    if "refunded" in table.columns:
        return
    unread = [name for name in table.columns if name not in (*_ALIASES, *_OTHERS)]
    doubtful = [name for name in unread if _MONEY_BACK.search(name)]
    if not doubtful and "financial_status" not in table.columns:
        # A heading may be in any language, so the cells decide.
        doubtful = [name for name in unread if any(_has_amount(row, name) for row in table.rows)]
    if doubtful:
        raise BadFile(
            f"has no column refunded, and {', '.join(doubtful):.200} may hold refunds. Rename the "
            "column of amounts paid back to refunded, or add an empty one if there were none.",
            table.file,
        )


def _has_amount(row: Row, column: str) -> bool:
    cell = row.text(column)
    return bool(_CENTS.fullmatch(cell)) or (cell != "" and cell == row.text("paid"))


def _order(number: str, row: Row) -> Order:
    email = parseaddr(row.text("email"))[1]
    if "@" not in email:
        raise row.error(f"email {row.text('email')!r:.80} is not an address. Correct it.")
    status = "cancelled" if row.text("cancelled_at") else _STATUSES.get(_words(row, "status"))
    if status is None:
        known = ", ".join(dict.fromkeys(_STATUSES.values()))
        raise row.error(f"status {row.text('status')!r:.80} is unknown. Use one of: {known}.")
    if row.text("currency").upper() not in ("", "USD", "$"):
        raise row.error(f"currency {row.text('currency')!r:.80} is not USD. Convert the amounts.")
    paid, refunded = _paid_and_refunded(row)
    if refunded > paid:
        raise row.error(f"refunded ({refunded}) is more than paid ({paid}). Correct one of them.")
    delivered_on = row.date("delivered_on") if status == "delivered" else None
    if status == "delivered" and delivered_on is None:
        raise row.error("a delivered order needs delivered_on, for the return window. Add it.")
    parts = filter(None, (row.text(f"shipping_{part}").lstrip("'") for part in _ADDRESS_PARTS))
    address = row.text("address") or ", ".join(parts) or "not recorded"
    item = row.text("item") or "goods"
    return Order(number, email, item, paid, status, address, delivered_on, refunded)


def _paid_and_refunded(row: Row) -> tuple[Decimal, Decimal]:
    """A total is only what was owed: money that never came, or went back, cannot be refunded."""
    paid = _money(row, "paid")
    refunded = _money(row, "refunded")
    if paid is None:
        raise row.error("paid has no amount. Fill it in.")
    state = _words(row, "financial_status")
    if state in _UNPAID:
        paid = Decimal(0)
    elif state == "partially paid":
        if not (owed := _money(row, "outstanding_balance")) or owed > paid:
            raise row.error("a partly paid order needs its outstanding_balance. Add it.")
        paid -= owed
    elif state == "partially refunded" and not refunded:
        raise row.error("a partly refunded order needs the amount refunded. Add it.")
    return paid, refunded or (paid if state == "refunded" else Decimal(0))


def _words(row: Row, column: str) -> str:
    return " ".join(row.text(column).lower().replace("_", " ").split())


def _money(row: Row, column: str) -> Decimal | None:
    amount = row.money(column, "USD")
    if amount is not None and (not 0 <= amount < _LARGEST or amount * 100 % 1):
        raise row.error(f"{column} {row.text(column)!r} is not dollars and cents, such as 19.90.")
    return amount
