"""One conversation's view of the retail database."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from typing import Literal

import quarterdeck as qd
from quarterdeck.errors import UsageError
from quarterdeck.suites.tau2_retail.dataset import Database, Record

Table = Literal["orders", "users"]


class Retailer:
    """The tools' `deps`: a database that is shared and never changed, under this one's changes.

    So a fresh world costs two empty dicts, not a copy of 1,550 records. `customers` holds, for
    each run, the first user that a look-up by email or by name and zip code found.
    """

    def __init__(self, database: Database) -> None:
        self._base = database
        self._changed: Database = {"orders": {}, "users": {}}
        self.customers: dict[str, str] = {}

    @staticmethod
    def of(ctx: qd.Context) -> Retailer:
        if not isinstance(ctx.deps, Retailer):
            raise UsageError("The retail tools have no data. Pass Runtime(deps=world(folder)).")
        return ctx.deps

    def copy(self) -> Retailer:
        twin = Retailer(self._base)
        twin._changed = {table: dict(records) for table, records in self._changed.items()}
        return twin

    def order(self, order_id: str) -> Record:
        """A copy to edit and `save`, so that a check that fails half way changes nothing."""
        return deepcopy(self._find("orders", order_id, "Order"))

    def user(self, user_id: str) -> Record:
        """A copy, as for `order`."""
        return deepcopy(self._find("users", user_id, "User"))

    def product(self, product_id: str) -> Record:
        return deepcopy(self._find("products", product_id, "Product"))

    def users(self) -> Iterator[tuple[str, Record]]:
        return iter((self._base["users"] | self._changed["users"]).items())

    def products(self) -> Iterator[Record]:
        return iter(self._base["products"].values())

    def save(self, table: Table, key: str, record: Record) -> Record:
        self._changed[table][key] = record
        return deepcopy(record)

    def state(self) -> Database:
        """The orders and users that differ from db.json. Equal states mean equal databases."""
        return {
            table: {k: deepcopy(v) for k, v in records.items() if v != self._base[table][k]}
            for table, records in self._changed.items()
        }

    def _find(self, table: str, key: str, noun: str) -> Record:
        record = self._changed.get(table, {}).get(key) or self._base[table].get(key)
        if record is None:
            raise qd.NotDone(f"{noun} not found")
        return record
