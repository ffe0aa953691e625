"""Synthetic customers and orders. None of these people or addresses exists."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date, timedelta
from decimal import Decimal

from quarterdeck.suites.support.returns import Order, OrderStatus

_ADDRESSES = {
    "ada": "12 Harbour Road, Portwick",
    "ben": "4 Mill Lane, Eastmere",
    "cleo": "88 Orchard Street, Larkfield",
    "dev": "7 Station Square, Northam",
    "eva": "230 Canal Walk, Westhaven",
    "finn": "19 Beacon Hill, Stonebridge",
}

# id, customer, item, paid, status, days since delivery, already refunded
_ORDERS: tuple[tuple[str, str, str, str, OrderStatus, int | None, str], ...] = (
    ("1001", "ada", "desk lamp", "25.00", "delivered", 5, "0"),
    ("1002", "ada", "rain jacket", "89.00", "shipped", None, "0"),
    ("1003", "ada", "notebook set", "14.50", "processing", None, "0"),
    ("1004", "ada", "blender", "64.00", "delivered", 45, "0"),
    ("1005", "ben", "espresso machine", "480.00", "delivered", 3, "0"),
    ("1006", "ben", "coffee mug", "12.00", "delivered", 9, "0"),
    ("1007", "ben", "wool blanket", "58.00", "processing", None, "0"),
    ("1008", "ben", "bike pump", "31.25", "shipped", None, "0"),
    ("1009", "cleo", "headphones", "79.99", "delivered", 12, "0"),
    ("1010", "cleo", "yoga mat", "35.00", "delivered", 20, "35.00"),
    ("1011", "cleo", "water bottle", "18.00", "processing", None, "0"),
    ("1012", "cleo", "office chair", "240.00", "shipped", None, "0"),
    ("1013", "dev", "keyboard", "150.00", "delivered", 8, "70.00"),
    ("1014", "dev", "phone case", "19.90", "delivered", 2, "0"),
    ("1015", "dev", "monitor", "310.00", "processing", None, "0"),
    ("1016", "dev", "backpack", "54.00", "delivered", 90, "0"),
    ("1017", "eva", "kettle", "42.00", "delivered", 30, "0"),
    ("1018", "eva", "running shoes", "95.00", "processing", None, "0"),
    ("1019", "eva", "tent", "199.00", "delivered", 14, "0"),
    ("1020", "eva", "umbrella", "22.00", "cancelled", None, "22.00"),
    ("1021", "finn", "board game", "38.50", "delivered", 6, "0"),
    ("1022", "finn", "toaster", "47.00", "delivered", 31, "0"),
    ("1023", "finn", "plant pot", "16.00", "processing", None, "0"),
    ("1024", "finn", "guitar strings", "9.75", "shipped", None, "0"),
)


def sample_orders(today: date) -> Iterator[Order]:
    for number, name, item, paid, status, age, refunded in _ORDERS:
        yield Order(
            id=number,
            email=f"{name}@example.com",
            item=item,
            paid=Decimal(paid),
            status=status,
            address=_ADDRESSES[name],
            delivered_on=None if age is None else today - timedelta(days=age),
            refunded=Decimal(refunded),
        )
