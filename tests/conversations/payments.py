"""One idempotency key at the bank: how its payment stands, and what the application was told."""

import time
from dataclasses import dataclass, field

MADE = ("ok", "accepted")
# The bank's clock is read a little after the store's, so the last minute is not judged.
A_DAY = 24 * 3600 - 60


@dataclass(eq=False)
class Notice:
    """A webhook, which the bank may send at any time from `at` on, and more than once."""

    number: int
    happened: bool
    at: float
    was_sent: bool = False
    is_lost: bool = False

    @property
    def outcome(self):
        return "ok" if self.happened else "not_done"


@dataclass(eq=False)
class Payment:
    """`state` is the truth, in the ledger's words. It is None while the bank has no such payment.

    `told` is what the tool, a person or a look-up last said. It is `unlisted` if a look-up said no
    while the write was in doubt.
    """

    key: str
    amount: int
    approvers: tuple | None = None  # None if the call never reached the bank
    time: float = 0.0
    state: str | None = None
    was_accepted: bool = False
    times_made: int = 0
    notices: list = field(default_factory=list)
    told: str = "in_doubt"
    heard: int = -1  # the number of the latest notice whose news has reached the application
    older: int = 0  # how many notices are from before the latest try
    has_returned: bool = False  # its tool gave the run a result
    has_seemed_made: bool = False
    # Word came while its tool ran. The ledger may lag until the run is given up, or a sweep.
    is_unweighed: bool = False
    is_denied_by_a_person: bool = False
    owed: str | None = None  # the kind of item that must be open for it

    @property
    def stands(self):
        return self.state in MADE

    @property
    def known(self):
        """The best that the application knows. Word of an earlier try only confirms this one."""
        if self.heard >= self.older:
            return self.notices[self.heard].outcome
        is_confirmed = self.heard >= 0 and self.notices[self.heard].happened
        return "ok" if is_confirmed and self.told in ("accepted", "unlisted") else self.told

    @property
    def counts(self):
        """Whether the application must treat it as made."""
        return self.known in MADE or (self.known == "in_doubt" and self.stands)

    @property
    def is_settled(self):
        """Whether all word is in: the bank has decided, and the application knows how."""
        is_known = self.known.replace("unlisted", "not_done") == (self.state or "not_done")
        return is_known and self.state != "accepted" and not self.is_unweighed

    @property
    def is_newly_unlisted(self):
        """The bank is still asked about it, so nobody may be told that it was not made."""
        return self.known == "unlisted" and time.time() - self.time < A_DAY

    def may_show_as(self, *outcomes):
        return self.is_unweighed or self.known.replace("unlisted", "not_done") in outcomes

    def begin_try(self, amount, approvers):
        self.amount = amount
        self.approvers = approvers
        self.time = time.time()
        self.told = "in_doubt"
        self.older = len(self.notices)
        self.is_denied_by_a_person = False

    def make(self, *, is_pending):
        self.times_made += 1
        self.was_accepted = is_pending
        self.has_seemed_made = True
        self.become("accepted" if is_pending else "ok")

    def become(self, state):
        self.state = state
        if state != "accepted":
            self.notices.append(Notice(len(self.notices), state == "ok", time.time()))

    def learn(self, *, told=None, heard=-1):
        """Note what the application is now told, and whom it must tell in turn."""
        before = self.known
        self.told = told or self.told
        self.heard = max(self.heard, heard)
        self.has_seemed_made |= self.known in MADE
        if self.is_unweighed:
            self.owed = None
        elif before in MADE and self.known == "not_done":
            self.owed = "failed_write"
        elif before == "not_done" and self.known in MADE:
            self.owed = "overruled" if self.is_denied_by_a_person else None

    def forget(self):
        """The process died before it stored what it was told. It may have begun another try."""
        self.told = "in_doubt"
        self.has_returned = False
        self.owed = None
        if not self.is_unweighed:
            self.older = len(self.notices)
        self.restate()

    def restate(self):
        """The webhooks so far are lost, and the bank will send its last word anew."""
        for notice in self.notices:
            notice.is_lost = True
        if self.state != "accepted" and self.state is not None:
            self.become(self.state)

    def unsent(self):
        return [notice for notice in self.notices if not (notice.was_sent or notice.is_lost)]
