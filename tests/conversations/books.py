"""The bank and the books: what was asked for, decided and paid, kept apart from any store."""

import time
from dataclasses import dataclass, field

from tests.conversations import desk


class Fault(AssertionError):
    """A broken promise. `kind` is the same wherever the same check fails."""

    def __init__(self, kind, detail=""):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


KNOWN_FAULTS = set()
"""Kinds that `require` lets pass, so that a soak can reach the faults that lie behind them."""


def require(holds, kind, *details):
    if not holds and kind not in KNOWN_FAULTS:
        raise Fault(kind, ", ".join(map(repr, details)))


@dataclass(eq=False)
class Consent:
    """An approval or confirmation that has all the people whom its item asked for."""

    item: object
    amount: int
    people: frozenset
    spent_on: str | None = None  # an idempotency key


@dataclass(eq=False)
class Payment:
    key: str
    amount: int
    approvers: tuple


@dataclass(eq=False)
class Order:
    """One thing that a customer asked for. However often they ask, it may be paid only once."""

    id: str
    tool: str
    amount: int
    conversation: "Conversation"
    messages: tuple  # the numbers of those that asked for it
    is_repeated: bool = False  # so there may be several calls for it
    taken_back: str = ""  # how, if it must never be paid
    may_go_unpaid: bool = False
    amounts: set = field(default_factory=set)  # those that approvers' edits gave it
    yeses: set = field(default_factory=set)  # each is (person, amount)
    consents: list = field(default_factory=list)
    begun: set = field(default_factory=set)  # keys of idempotent writes that a crash cut short
    payment: Payment | None = None


@dataclass(eq=False)
class Conversation:
    id: str
    topology: str
    customer: str
    messages: int = 0
    orders: dict = field(default_factory=dict)
    status: str = ""
    inbox: list = field(default_factory=list)
    items: dict = field(default_factory=dict)  # all that were ever in the inbox, by id
    is_cancelled: bool = False
    is_removed: bool = False
    is_erased: bool = False
    has_news: bool = False  # an item was settled or has expired since the last resume
    tokens: int | None = 0  # what the model has served, until a failure makes that unknown
    open_calls: list = field(default_factory=list)  # those that a guarded agent has no outcome of
    fault: Fault | None = None

    @property
    def caller(self):
        return {"name": self.customer}

    def order_of(self, item):
        return self.orders[item.args["order"]]

    def note_withdrawal(self, order):
        """An earlier message whose call is withdrawn may be closed, with the rest of it undone."""
        for each in self.orders.values():
            each.may_go_unpaid |= not set(each.messages).isdisjoint(order.messages)


class Books:
    def __init__(self):
        self.conversations = {}
        self.frozen = set()  # names of tools, and None for all of them
        self.release = 0
        self._waits = []  # each is (when it began, seconds, what was frozen)

    def is_frozen(self, tool):
        return bool(self.frozen & {tool, None})

    def note_wait(self, seconds):
        self._waits.append((time.time(), seconds, set(self.frozen)))

    def has_expired(self, item):
        """Only the long waits count. They never add up to within hours of an item's life."""
        age = sum(
            seconds
            for began, seconds, frozen in self._waits
            if began >= item.created_at and not frozen & {item.tool, None}
        )
        can_expire = item.kind in ("approval", "confirmation")
        return can_expire and age > desk.APPROVAL_TTL.total_seconds()

    def paid_to(self, customer):
        return sum(
            order.payment.amount
            for conversation in self.conversations.values()
            if conversation.customer == customer
            for order in conversation.orders.values()
            if order.payment
        )

    def check_payment(self, order, tool, amount, key):
        """Raise `Fault` unless the bank may now be asked for this payment."""
        is_retry = order.payment and order.payment.key == key and tool == "voucher"
        require(is_retry or not order.payment, "paid twice", order.id)
        require(not self.is_frozen(tool), "paid while frozen", order.id)
        require(not order.conversation.is_cancelled, "paid after a cancel", order.id)
        require(not order.taken_back, f"paid after it was {order.taken_back}", order.id)
        is_known = tool == order.tool and amount in (order.amount, *order.amounts)
        require(is_known, "paid with arguments that nobody gave", order.id, tool, amount)
        # An idempotent write that has begun is tried again with no new checks.
        if not is_retry and key not in order.begun:
            self._check_consents(order, amount, key)

    def _check_consents(self, order, amount, key):
        verdict = desk.verdict_on(amount, self.release)
        require(verdict.action != "deny", "paid though denied", order.id, amount)
        usable = [c for c in order.consents if c.amount == amount and c.spent_on in (None, key)]
        approvals = [each for each in usable if each.item.kind == "approval"]

        def rely_on(consents, what, may_expire=True):
            require(consents, f"paid without {what}", order.id, amount)
            is_fresh = not all(self.has_expired(each.item) for each in consents)
            require(is_fresh or not may_expire, f"paid on {what} that had expired", order.id)

        def by(need):
            return [
                each
                for each in approvals
                if len(each.people) >= need.approvals and need.role in (None, each.item.role)
            ]

        if verdict.action == "ask":
            covering = [each for each in by(verdict) if verdict.reason in each.item.reason]
            rely_on(covering, "the policy's approval")
        is_supervised = order.conversation.topology == "supervisor"
        if is_supervised and amount in desk.RISKY_AMOUNTS:
            rely_on(by(desk.RISK), "the supervisor's approval")
        if self.paid_to(order.conversation.customer) + amount > desk.ALLOWANCE.limit:
            showing = [each for each in by(desk.ALLOWANCE) if each.item.allowances]
            rely_on(showing, "the allowance's approval")
        is_odd = is_supervised and amount == desk.ODD_AMOUNT
        if verdict.action == "confirm" or verdict.confirm or is_odd:
            confirmations = [each for each in usable if each.item.kind == "confirmation"]
            # Once approvers have the call, it is their item's time that runs.
            rely_on(confirmations, "a confirmation", may_expire=not approvals)
        for each in usable:
            each.spent_on = key
