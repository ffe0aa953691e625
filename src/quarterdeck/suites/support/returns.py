"""The returns policy: its written clauses, and the same clauses as code."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Literal

import quarterdeck as qd

OrderStatus = Literal["processing", "shipped", "delivered", "cancelled"]


@dataclass(frozen=True, slots=True)
class Order:
    """An order as it stands. `refunded` is the sum of its entries in the ledger."""

    id: str
    email: str
    item: str
    paid: Decimal
    status: OrderStatus
    address: str
    delivered_on: date | None = None
    refunded: Decimal = Decimal("0.00")

    @property
    def refundable(self) -> Decimal:
        return self.paid - self.refunded


@dataclass(frozen=True, slots=True)
class ReturnsPolicy:
    """What the shop allows. `str()` gives the written policy, and each verdict cites a clause."""

    window_days: int = 30
    approval_over: Decimal = Decimal(100)

    @property
    def clauses(self) -> dict[int, str]:
        return {
            1: "customers can see and change only their own orders",
            2: "only delivered orders can be refunded",
            3: f"refunds are given within {self.window_days} days of delivery",
            4: "refunds never total more than was paid",
            5: f"payouts over {dollars(self.approval_over)} in all need a person's approval",
            6: "an order can be cancelled only before it ships",
            7: "an address can be changed only before the order ships",
        }

    def __str__(self) -> str:
        return "\n".join(f"{n}. {text.capitalize()}." for n, text in self.clauses.items())

    def cite(self, clause: int, fact: str) -> str:
        return f"{fact}, and {self.clauses[clause]} (clause {clause})."

    def on_refund(
        self, order: Order, amount: Decimal, today: date, paid_for_ticket: Decimal = Decimal(0)
    ) -> qd.Verdict:
        if order.status != "delivered" or order.delivered_on is None:
            return qd.deny(self.cite(2, f"Order {order.id} is {order.status}"))
        if (age := (today - order.delivered_on).days) > self.window_days:
            return qd.deny(self.cite(3, f"Order {order.id} was delivered {age} days ago"))
        if not order.refundable:
            return qd.deny(self.cite(4, f"Order {order.id} is already fully refunded"))
        if amount <= 0:
            return qd.deny("A refund must be more than $0.00.")
        if amount > order.refundable:
            fact = f"Order {order.id} has only {dollars(order.refundable)} left to refund"
            return qd.deny(self.cite(4, fact))
        return self._on_payout(order, amount, paid_for_ticket, clause=3)

    def on_cancel(self, order: Order, paid_for_ticket: Decimal = Decimal(0)) -> qd.Verdict:
        if order.status != "processing":
            return qd.deny(self.cite(6, f"Order {order.id} is already {order.status}"))
        return self._on_payout(order, order.refundable, paid_for_ticket, clause=6)

    def on_address_change(self, order: Order) -> qd.Verdict:
        if order.status != "processing":
            return qd.deny(self.cite(7, f"Order {order.id} is already {order.status}"))
        return qd.allow("clause 7")

    def _on_payout(
        self, order: Order, amount: Decimal, paid_for_ticket: Decimal, clause: int
    ) -> qd.Verdict:
        # Totals, so that neither many small refunds nor many small orders slip under the limit.
        for whole, before in (
            (f"order {order.id}", order.refunded),
            ("this ticket", paid_for_ticket),
        ):
            if before + amount > self.approval_over:
                fact = f"This brings the payouts for {whole} to {dollars(before + amount)}"
                return qd.ask(self.cite(5, fact))
        return qd.allow(f"clause {clause}")


def dollars(amount: Decimal) -> str:
    return f"${amount:.2f}"


def order_number(text: str) -> str:
    """One spelling for an id, so that `#a17` and `A17` are the same order and the same write."""
    return text.strip().lstrip("#").strip().upper()
