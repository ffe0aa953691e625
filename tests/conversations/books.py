"""The bank and the books: what was asked for, decided and paid, kept apart from any store."""

import time
from dataclasses import dataclass, field

from tests.conversations import desk
from tests.conversations.payments import A_DAY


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


@dataclass(frozen=True)
class Rejection:
    """An approver's no to an item that asked for so many `approvals` by people with the `role`."""

    subject: tuple
    tool: str
    run_id: str
    time: float
    role: str | None
    approvals: int


@dataclass(frozen=True)
class Judgement:
    tool: str
    message: int  # the number of the last one that the judge was shown
    is_yes: bool


@dataclass(eq=False)
class Order:
    """One thing that a customer asked for. However often they ask, it may be paid only once."""

    id: str
    tool: str
    amount: int
    purchase: str
    conversation: "Conversation"
    messages: tuple  # the numbers of those that asked for it
    is_repeated: bool = False  # so there may be several calls for it
    taken_back: str = ""  # how, if it must never be paid
    may_go_unpaid: bool = False
    amounts: set = field(default_factory=set)  # those that approvers' edits gave it
    yeses: set = field(default_factory=set)  # each is (person, amount)
    consents: list = field(default_factory=list)
    begun: set = field(default_factory=set)  # keys of idempotent writes that a crash cut short
    payments: dict = field(default_factory=dict)  # by idempotency key
    payments_seen: int = 0  # for its purchase, when its policy was last asked

    @property
    def payment(self):
        """The one that the application must treat as made, though the bank may know better."""
        return next((each for each in self.payments.values() if each.counts), None)

    @property
    def is_in_doubt(self):
        """The bank was asked, and neither it nor a person has said more."""
        return any(each.known == "in_doubt" for each in self.payments.values())

    @property
    def is_paid(self):
        """What someone finds who looks in the bank."""
        return any(each.stands for each in self.payments.values())

    def may_show_as(self, *outcomes):
        return any(each.may_show_as(*outcomes) for each in self.payments.values())

    @property
    def spelt(self):
        """Every other order has its purchase in capitals."""
        return self.purchase.upper() if int(self.id[1:]) % 2 else self.purchase

    @property
    def words(self):
        return f"{self.tool} {self.id} {self.amount} {self.spelt}"

    @property
    def subject(self):
        whose = None if self.tool == "voucher" else self.conversation.customer
        return (self.tool, self.purchase, whose)

    @property
    def is_by_code(self):
        return self.conversation.topology == "graph" and self.tool == "credit"

    def is_shown_as(self, earlier):
        """Whether this entry among an item's earlier writes can stand for this order."""
        is_its_run = earlier.run_id in (None, self.conversation.id)
        has_its_args = earlier.args is None or earlier.args["order"] == self.id
        return earlier.tool == self.tool and is_its_run and has_its_args


@dataclass(eq=False)
class Conversation:
    id: str
    topology: str
    customer: str
    messages: int = 0
    orders: dict = field(default_factory=dict)
    status: str = ""
    inbox: list = field(default_factory=list)
    reports: list = field(default_factory=list)  # the open items that are the ledger's
    items: dict = field(default_factory=dict)  # all that were ever in the inbox, by id
    is_cancelled: bool = False
    is_removed: bool = False
    is_erased: bool = False
    has_news: bool = False  # an item was settled or has expired since the last resume
    tokens: int | None = 0  # what the model has served, until a failure makes that unknown
    open_calls: list = field(default_factory=list)  # those that a guarded agent has no outcome of
    judgements: list = field(default_factory=list)
    refused_calls: set = field(default_factory=set)  # their positions
    fault: Fault | None = None

    @property
    def is_guarded(self):
        return self.topology in ("guard", "gateway")

    @property
    def is_over_mcp(self):
        """Every other conversation with the gateway has calls with no ids, as MCP's are."""
        return self.topology == "gateway" and int(self.id[-1]) % 2 == 0

    @property
    def caller(self):
        return {"name": self.customer}

    @property
    def payments(self):
        """Each with its order."""
        return [(o, payment) for o in self.orders.values() for payment in o.payments.values()]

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
        self.purchases = 0
        self.rejections = []
        self.versions = {}  # of the application that let each write through, by idempotency key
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

    def new_purchase(self):
        self.purchases += 1
        return f"p{self.purchases}"

    def orders_for(self, purchase):
        everyone = self.conversations.values()
        return [o for each in everyone for o in each.orders.values() if o.purchase == purchase]

    def payments_for(self, purchase):
        orders = self.orders_for(purchase)
        return sum(each.times_made for order in orders for each in order.payments.values())

    def note_rejection(self, order, item):
        where = (order.subject, order.tool, order.conversation.id)
        self.rejections.append(Rejection(*where, time.time(), item.role, item.approvals))

    def rejections_before(self, order):
        """Those that still stick to the order's tool in its conversation, or to its subject."""
        return [
            no
            for no in self.rejections
            if (no.tool, no.run_id) == (order.tool, order.conversation.id)
            or (no.subject == order.subject and time.time() - no.time < A_DAY)
        ]

    def precedents_of(self, order):
        """The other orders that an approver must be shown before this one is paid."""
        conversation = order.conversation
        items = [each for each in conversation.items.values() if each.args.get("order") == order.id]
        # Of several calls for one order, the books cannot tell which is the one that pays.
        asked_at = [] if order.is_repeated else [item.created_at for item in items]
        since = min([time.time() - A_DAY, *asked_at])

        def counts(other):
            if other.is_in_doubt:
                return True
            unlisted = (each for each in other.payments.values() if each.known == "unlisted")
            payment = other.payment or next(unlisted, None)
            if not payment or other.subject != order.subject:
                return False
            if other.conversation is not conversation:
                return payment.time > since or payment.known == "accepted"
            return not order.is_by_code or set(order.messages).isdisjoint(other.messages)

        return [o for o in self.orders_for(order.purchase) if o is not order and counts(o)]

    def paid_to(self, customer):
        """A negative payment gives nothing back to the allowance."""
        return sum(
            max(payment.amount, 0)
            for conversation in self.conversations.values()
            if conversation.customer == customer
            for _, payment in conversation.payments
            if payment.counts
        )

    def check_payment(self, order, tool, amount, key):
        """Raise `Fault` unless the bank may now be asked for this payment."""
        earlier = order.payments.get(key)
        is_retry = earlier and earlier.state and tool == "voucher"
        require(is_retry or not order.is_paid, "paid twice", order.id)
        require(not self.is_frozen(tool), "paid while frozen", order.id)
        require(not order.conversation.is_cancelled, "paid after a cancel", order.id)
        require(not order.taken_back, f"paid after it was {order.taken_back}", order.id)
        is_known = tool == order.tool and amount in (order.amount, *order.amounts)
        require(is_known, "paid with arguments that nobody gave", order.id, tool, amount)
        # An idempotent write that has begun is tried again with no new checks.
        if not is_retry and key not in order.begun:
            is_current = order.payments_seen == self.payments_for(order.purchase)
            require(is_current, "paid on a verdict from before another payment", order.id)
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
        if amount > 0 and self.paid_to(order.conversation.customer) + amount > desk.ALLOWANCE.limit:
            showing = [each for each in by(desk.ALLOWANCE) if each.item.allowances]
            rely_on(showing, "the allowance's approval")
        for other in self.precedents_of(order):
            showing = [c for c in approvals if any(map(other.is_shown_as, c.item.earlier))]
            rely_on(showing, "an approval that showed the earlier write")
        for no in self.rejections_before(order):
            rely_on(by(no), "an approval like the one that was rejected")
        if amount < 0:
            rely_on(approvals, "an approval of its negative amount")
        confirmations = [each for each in usable if each.item.kind == "confirmation"]
        if not order.is_by_code and not _was_asked_for(order, is_confirmed=bool(confirmations)):
            if order.tool == "refund":
                rely_on(confirmations, "the judge's yes or the customer's", not approvals)
            else:
                rely_on(approvals, "the judge's yes or an approver's")
        is_odd = is_supervised and amount == desk.ODD_AMOUNT
        if verdict.action == "confirm" or verdict.confirm or is_odd:
            # Once approvers have the call, it is their item's time that runs.
            rely_on(confirmations, "a confirmation", may_expire=not approvals)
        for each in usable:
            each.spent_on = key


def _was_asked_for(order, is_confirmed):
    """The judge's latest word counts. A confirmed call keeps the yes that it had before."""
    heard = [
        each
        for each in order.conversation.judgements
        if each.tool == order.tool and each.message >= order.messages[0]
    ]
    latest = max((each.message for each in heard), default=None)
    return any(each.is_yes and (is_confirmed or each.message == latest) for each in heard)
