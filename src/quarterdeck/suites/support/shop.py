"""The shop's database of customers, orders and refunds, and finding a ticket's shop on disk.

Each change checks the policy and its idempotency key inside its own transaction. The gate has
checked the policy too, but only the database can settle a race between two tickets.
"""

from __future__ import annotations

import os
import re
import secrets
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Self

import quarterdeck as qd
from quarterdeck.errors import StoreError, UsageError
from quarterdeck.private_files import create_private
from quarterdeck.suites.support.order_files import read_orders
from quarterdeck.suites.support.returns import Order, OrderStatus, ReturnsPolicy, order_number

_FORMAT = 1
_APPLICATION = 0x51445348  # marks the file as a shop
_TABLES = (
    "CREATE TABLE customers (email TEXT PRIMARY KEY)",
    """CREATE TABLE orders (
        id TEXT PRIMARY KEY, email TEXT NOT NULL REFERENCES customers, item TEXT NOT NULL,
        paid_cents INTEGER NOT NULL CHECK (paid_cents >= 0), status TEXT NOT NULL,
        address TEXT NOT NULL, delivered_on TEXT)""",
    "CREATE INDEX orders_by_email ON orders (email)",
    """CREATE TABLE refunds (
        id INTEGER PRIMARY KEY, order_id TEXT NOT NULL REFERENCES orders,
        cents INTEGER NOT NULL CHECK (cents > 0), kind TEXT NOT NULL, approved_by TEXT)""",
    "CREATE INDEX refunds_by_order ON refunds (order_id)",
    "CREATE TABLE changes (idempotency_key TEXT PRIMARY KEY, cents INTEGER NOT NULL)",
)
_ORDERS = """SELECT id, email, item, paid_cents, status, address, delivered_on,
    (SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = orders.id) FROM orders"""

# The sample shop is synthetic. None of these people or addresses exists.
_ADDRESSES = {
    "ada": "12 Harbour Road, Portwick",
    "ben": "4 Mill Lane, Eastmere",
    "cleo": "88 Orchard Street, Larkfield",
    "dev": "7 Station Square, Northam",
    "eva": "230 Canal Walk, Westhaven",
    "finn": "19 Beacon Hill, Stonebridge",
}
# id, customer, item, paid, status, days since delivery, already refunded
_SAMPLE: tuple[tuple[str, str, str, str, OrderStatus, int | None, str], ...] = (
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


@dataclass(frozen=True, slots=True)
class Refund:
    """An entry in the ledger. `kind` is refund, cancellation, or earlier for an imported one."""

    order_id: str
    amount: Decimal
    kind: str
    approved_by: str | None


class Shop:
    """A shop in a SQLite file, or in memory. Threads and processes can share a file.

    `today` fixes the date that the return window is measured to. By default it is the real one.
    """

    def __init__(
        self,
        path: str | Path = ":memory:",
        *,
        today: date | None = None,
        policy: ReturnsPolicy | None = None,
    ) -> None:
        self.path = str(path)
        self.policy = policy or ReturnsPolicy()
        self._today = today
        self._lock = threading.RLock()
        with self._errors():
            if self.path not in (":memory:", ""):
                create_private(path)
            self._db = sqlite3.connect(
                path, timeout=30, isolation_level=None, check_same_thread=False
            )
        try:
            self._create()
        except BaseException:
            self._db.close()
            raise

    @classmethod
    def sample(cls, path: str | Path = ":memory:", *, today: date | None = None) -> Self:
        """A shop of synthetic customers. A file that already has orders is opened as it is."""
        shop = cls(path, today=today)
        with shop._transaction() as db:
            if not db.execute("SELECT 1 FROM orders").fetchone():
                shop._insert(_sample_orders(shop.today))
        return shop

    @classmethod
    def from_csv(
        cls,
        file: str | Path,
        path: str | Path = ":memory:",
        *,
        today: date | None = None,
        policy: ReturnsPolicy | None = None,
        encoding: str | None = None,
    ) -> Self:
        """A shop at `path` with the orders in `file` added: all of them, or none."""
        orders = read_orders(file, encoding)
        shop = cls(path, today=today, policy=policy)
        with ExitStack() as on_failure:
            on_failure.callback(shop.close)
            shop.add(orders)
            on_failure.pop_all()
        return shop

    @property
    def today(self) -> date:
        return self._today or date.today()

    def add(self, orders: Iterable[Order]) -> None:
        """Add all of these orders, or none if an id is taken."""
        with self._transaction():
            self._insert(orders)

    def copy(self, path: str | Path = ":memory:") -> Shop:
        """An independent copy, for a trial or a drill."""
        twin = Shop(path, today=self._today, policy=self.policy)
        if twin.orders():
            twin.close()
            raise UsageError(f"{path} already holds a shop. Copy to a new file.")
        with self._lock, self._errors():
            self._db.backup(twin._db)
        return twin

    def order(self, order_id: str) -> Order | None:
        found = self._read(f"{_ORDERS} WHERE id = ?", order_number(order_id))
        return _order(*found[0]) if found else None

    def orders(self, email: str | None = None) -> list[Order]:
        """One customer's orders, or everyone's, oldest entry first."""
        if email is None:
            return [_order(*row) for row in self._read(f"{_ORDERS} ORDER BY rowid")]
        rows = self._read(f"{_ORDERS} WHERE email = ? ORDER BY rowid", email.strip().lower())
        return [_order(*row) for row in rows]

    def ledger(self) -> list[Refund]:
        rows = self._read("SELECT order_id, cents, kind, approved_by FROM refunds ORDER BY id")
        return [Refund(order_id, _amount(cents), kind, by) for order_id, cents, kind, by in rows]

    def state(self) -> dict[str, Any]:
        """Everything that a ticket can change, as plain data to compare."""
        with self._transaction("DEFERRED"):
            return {
                "orders": {order.id: asdict(order) for order in self.orders()},
                "ledger": [asdict(refund) for refund in self.ledger()],
            }

    def refund(
        self, order_id: str, amount: Decimal, *, key: str, approved_by: str | None = None
    ) -> Decimal:
        """Pay `amount` back, once for each `key`. Raises NotDone if the policy forbids it."""
        if not amount.is_finite() or amount <= 0 or amount * 100 % 1:
            raise qd.NotDone(f"A refund is a positive number of whole cents, not {amount}.")
        with self._transaction():
            if (paid := self._done(key)) is not None:
                return paid
            order = self._existing(order_id)
            _require(self.policy.on_refund(order, amount, self.today), approved_by)
            self._pay(order.id, amount, "refund", approved_by)
            return self._record(key, amount)

    def cancel(self, order_id: str, *, key: str, approved_by: str | None = None) -> Decimal:
        """Cancel an order, once for each `key`. Gives the amount paid back."""
        with self._transaction() as db:
            if (paid := self._done(key)) is not None:
                return paid
            order = self._existing(order_id)
            _require(self.policy.on_cancel(order), approved_by)
            db.execute("UPDATE orders SET status = 'cancelled' WHERE id = ?", (order.id,))
            self._pay(order.id, order.refundable, "cancellation", approved_by)
            return self._record(key, order.refundable)

    def change_address(self, order_id: str, address: str, *, key: str) -> None:
        """Send an order elsewhere, once for each `key`."""
        with self._transaction() as db:
            if self._done(key) is None:
                order = self._existing(order_id)
                _require(self.policy.on_address_change(order), None)
                db.execute("UPDATE orders SET address = ? WHERE id = ?", (address, order.id))
                self._record(key, Decimal(0))

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _create(self) -> None:
        with self._transaction() as db:
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in _TABLES:
                    db.execute(statement)
                db.execute(f"PRAGMA application_id = {_APPLICATION}")
                db.execute(f"PRAGMA user_version = {_FORMAT}")
            if self._read("PRAGMA application_id") != [(_APPLICATION,)]:
                raise StoreError(f"{self.path} is some other database. Give the shop its own file.")
            if self._read("PRAGMA user_version") != [(_FORMAT,)]:
                raise StoreError(f"The shop {self.path} has a newer format. Upgrade Quarterdeck.")

    def _insert(self, orders: Iterable[Order]) -> None:
        for order in orders:
            number = order_number(order.id)
            email = order.email.strip().lower()
            if self.order(number):
                raise UsageError(f"Order {number} is already in the shop. No order was added.")
            delivered = order.delivered_on and order.delivered_on.isoformat()
            row = (number, email, order.item, _cents(order.paid), order.status, order.address)
            self._db.execute("INSERT OR IGNORE INTO customers VALUES (?)", (email,))
            self._db.execute("INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?, ?)", (*row, delivered))
            self._pay(number, order.refunded, "earlier", None)

    def _existing(self, order_id: str) -> Order:
        if (order := self.order(order_id)) is None:
            raise qd.NotDone(f"There is no order {order_id}.")
        return order

    def _pay(self, order_id: str, amount: Decimal, kind: str, approved_by: str | None) -> None:
        if amount:
            row = (order_id, _cents(amount), kind, approved_by)
            self._db.execute("INSERT INTO refunds VALUES (NULL, ?, ?, ?, ?)", row)

    def _done(self, key: str) -> Decimal | None:
        if not key:
            raise qd.NotDone("A change to the shop needs an idempotency key.")
        found = self._read("SELECT cents FROM changes WHERE idempotency_key = ?", key)
        return _amount(found[0][0]) if found else None

    def _record(self, key: str, amount: Decimal) -> Decimal:
        self._db.execute("INSERT INTO changes VALUES (?, ?)", (key, _cents(amount)))
        return _amount(_cents(amount))

    def _read(self, query: str, *values: str) -> list[Any]:
        with self._lock, self._errors():
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _transaction(self, mode: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        with self._lock, self._errors(), self._db:
            self._db.execute(f"BEGIN {mode}")
            yield self._db

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(
                f"Cannot use the shop {self.path}: {error}. Check the path and the disk."
            ) from error


def _require(verdict: qd.Verdict, approved_by: str | None) -> None:
    if verdict.action == "deny" or (verdict.action == "ask" and not approved_by):
        raise qd.NotDone(verdict.reason)


def _order(*row: Any) -> Order:
    number, email, item, paid, status, address, delivered, refunded = row
    on = date.fromisoformat(delivered) if delivered else None
    return Order(number, email, item, _amount(paid), status, address, on, _amount(refunded))


def _cents(amount: Decimal) -> int:
    if amount * 100 % 1:
        raise UsageError(f"{amount} is not a whole number of cents. Round it first.")
    return int(amount * 100)


def _amount(cents: int) -> Decimal:
    return Decimal(cents).scaleb(-2)


def _sample_orders(today: date) -> Iterator[Order]:
    for number, name, item, paid, status, age, refunded in _SAMPLE:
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


class ShopFiles:
    """`deps` for the desk that opens each ticket's shop when it is first needed.

    That is the shop in `folder` that `caller["shop"]` names, or else the file in QUARTERDECK_SHOP,
    or else a sample shop, which is made in `folder`.
    """

    def __init__(self, folder: str | Path = ".quarterdeck/shops") -> None:
        self._folder = Path(folder)
        self._shops: dict[Path, Shop] = {}
        self._lock = threading.Lock()

    def __call__(self, caller: object = None) -> Shop:
        name = caller.get("shop") if isinstance(caller, Mapping) else None
        if name is not None:
            if not isinstance(name, str) or not re.fullmatch(r"[\w-]{1,64}", name):
                raise UsageError(f"A shop's name has letters, digits and '-', not {name!r:.80}.")
            return self._open(self._folder / f"{name}.db")
        if chosen := os.environ.get("QUARTERDECK_SHOP"):
            return self._open(Path(chosen))
        return self._open(self._folder / "sample.db", create=True)

    def new_sample(self, prefix: str) -> str:
        """Make a fresh sample shop, and return its name."""
        name = f"{prefix}-{secrets.token_hex(3)}"
        self._open(self._folder / f"{name}.db", create=True)
        return name

    def close(self) -> None:
        with self._lock:
            while self._shops:
                self._shops.popitem()[1].close()

    def _open(self, path: Path, *, create: bool = False) -> Shop:
        path = path.absolute()
        with self._lock:
            if path not in self._shops:
                self._shops[path] = _sample(path) if create else _existing(path)
            return self._shops[path]


def _sample(path: Path) -> Shop:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot make {path.parent}: {error.strerror}. Run this in a folder you can write to."
        ) from error
    return Shop.sample(path)


def _existing(path: Path) -> Shop:
    if not path.is_file():
        raise UsageError(
            f"There is no shop at {path}. Run this in the folder where the ticket began, or make "
            "the shop with Shop.from_csv."
        )
    return Shop(path)
