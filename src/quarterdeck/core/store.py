"""The store protocol, and the plain data that passes through it."""

from __future__ import annotations

import time
from asyncio import Future
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from decimal import Decimal
from typing import Any, Literal, NamedTuple, Protocol

from quarterdeck.core.errors import AlreadyDecided, Conflict, LeaseLost, NotFound, RunBusy
from quarterdeck.core.events import Entry, Event
from quarterdeck.core.results import Pending, Status, encode_item
from quarterdeck.tools.allowances import Claim
from quarterdeck.tools.context import Arguments
from quarterdeck.values.codec import Json, decode, dumps, loads, shown

RECENT = 24 * 3600.0
"""For how many seconds a write or a rejection bears on later calls to its subject."""

MOST_PRECEDENTS = 50

NEWS_KEPT = 7 * 24 * 3600.0
"""For how many seconds news waits to be delivered, and a listener lasts without being renewed."""

Custody = Literal["here", "held", "leaving", "moved"]
Standing = Status | Literal["frozen"]


@dataclass(frozen=True, slots=True)
class RunInfo:
    """A run's row: what lists show, and who holds it. Times are Unix seconds.

    `caller` and `identity` are hashes: of the caller, and of team, caller and first input.
    `origin` names whoever submitted the run. `preview` is the start of its input. `tokens` and
    `cost` are the latest message's, and the totals are the whole conversation's. `total_cost`
    leaves out the `unpriced_calls`. `wake_at` is when it next can go on without anyone's help.
    `frozen` has the tools whose freezes it waits for.

    `custody` is `here` if this store may work on the run. It is `held` for an imported copy, and
    `leaving` and then `moved` as an export takes the run to another store.
    """

    run_id: str
    team: str
    status: Status
    identity: str = ""
    caller: str = ""
    origin: str = ""
    preview: str = ""
    created_at: float = 0.0
    updated_at: float = 0.0
    reason: str = ""
    tokens: int = 0
    cost: Decimal | None = None
    holder: str | None = None
    lease_until: float | None = None
    wake_at: float | None = None
    cancel_requested: bool = False
    caller_json: str = ""
    total_tokens: int = 0
    total_cost: Decimal | None = None
    frozen: tuple[str, ...] = ()
    custody: Custody = "here"
    unpriced_calls: int = 0

    @property
    def caller_value(self) -> Any:
        """The caller itself, as `ctx.caller` has it."""
        return decode(loads(self.caller_json or "null"))


class Lease(NamedTuple):
    """Ownership of a run. The token rises with each new holder, which fences out the last."""

    run_id: str
    token: int


class Appended(NamedTuple):
    last_seq: int
    cancel_requested: bool


class Spent(NamedTuple):
    """What a run's model calls used within one minute, from the event `seq` at `time` on."""

    seq: int
    time: float
    tokens: int
    unpriced_calls: int
    cost: Decimal


class Details(NamedTuple):
    """What a store keeps beside a run's row, for charts and searches. Each is known by its `seq`.

    `messages` has the `seq` and the folded text of each that the row's preview does not hold.
    """

    spent: Sequence[Spent] = ()
    messages: Sequence[tuple[int, str]] = ()


@dataclass(frozen=True, slots=True)
class Closing:
    """How a holder leaves a run.

    `opened` become pending, and `withdrawn` (ids) stop being so. The run's `wake_at` becomes
    `wake_at`, or, for a paused run, the time of a decision made under this lease if that is
    earlier. A completed or cancelled run has its cancel request cleared. Without
    `total_tokens`, the totals and `unpriced_calls` stay as they are. `details` are added to the
    run's, or take the place of those with their `seq`.
    """

    status: Status
    reason: str = ""
    tokens: int = 0
    cost: Decimal | None = None
    opened: Sequence[Pending] = ()
    withdrawn: Sequence[str] = ()
    wake_at: float | None = None
    total_tokens: int | None = None
    total_cost: Decimal | None = None
    # The tools whose freeze a paused run waits for. It is due as soon as one is not frozen.
    frozen: Sequence[str] = ()
    # False if nothing depends on it, so that a store need not wait for the disk.
    must_be_durable: bool = True
    # Given when the run is put back as it was found, so that it does not look changed.
    updated_at: float | None = None
    unpriced_calls: int = 0
    details: Details = field(default_factory=Details)


@dataclass(frozen=True, slots=True)
class RunQuery:
    """Runs, newest first. `after` is the id of the last run of the page before.

    `search` matches part of the run id, a message or the caller, ignoring case. If it is the whole
    of some caller's field, it matches no part of a longer one. `caller` is the row's hash, and
    `fields` are hashes of fields that the caller must have.

    `standing` is the status as people are shown it. A paused run that is due is `queued`, and one
    that waits for a freeze and has no open item is `frozen`.
    """

    team: str | None = None
    status: Status | None = None
    origin: str | None = None
    search: str | None = None
    after: str | None = None
    limit: int = 50
    caller: str | None = None
    fields: Sequence[str] = ()
    standing: Standing | None = None


@dataclass(frozen=True, slots=True)
class Removal:
    """Runs that ended with one of `statuses` at least `age` seconds ago, on the store's clock.

    A run that has a holder, is due, or has an open item or an accepted write is never among them.
    But `with_copies` adds the runs that are another store's to work on, however they stand.
    """

    statuses: Sequence[Status] = (Status.COMPLETED, Status.CANCELLED)
    age: float = 0.0
    team: str | None = None
    caller: str | None = None
    fields: Sequence[str] = ()
    with_copies: bool = False


class ItemRow(NamedTuple):
    """A pending item as a store keeps it. `state` is open, decided or withdrawn."""

    item_id: str
    state: str
    expires_at: float | None
    data: str

    @classmethod
    def of(cls, item: Pending, state: str = "open") -> ItemRow:
        return cls(item.id, state, item.expires_at, dumps(encode_item(item)))


class OpenItem(NamedTuple):
    """An open item, with its run's caller, preview and origin. `data` and `caller` are JSON."""

    item_id: str
    data: str
    caller: str
    preview: str
    origin: str


class Activity(NamedTuple):
    """The runs that started, what was spent and the writes that were made, in one step of time.

    `cost` is that of the model calls with a price, and `unpriced_calls` counts the others.
    `approved` counts the writes that had an approver.
    """

    start: float
    runs: int = 0
    tokens: int = 0
    cost: Decimal = Decimal(0)
    unpriced_calls: int = 0
    writes: int = 0
    approved: int = 0


WriteOutcome = Literal["running", "in_doubt", "accepted", "ok", "not_done"]

HAPPENED: tuple[WriteOutcome, ...] = ("ok", "accepted")


@dataclass(frozen=True, slots=True)
class Change:
    """What `by` said of how a write ended. It was stored at `time`, and holds as of `at`.

    `source` is the `tool` itself, a `person` who resolved a doubt, a call of `settle`, the tool's
    `reconcile`, or someone who chose to `resolve` the item that reported another change. With
    `may_have`, the provider did not list a write that was in doubt, and may do so yet.
    """

    outcome: WriteOutcome
    source: Literal["tool", "person", "settle", "reconcile", "resolve"]
    by: str
    time: float
    at: float
    reason: str = ""
    may_have: bool = False

    def as_line(self) -> str:
        return dumps(asdict(self)) + "\n"


@dataclass(frozen=True, slots=True)
class Freeze:
    """A stop on one tool's writes, or on every write if `tool` is None. Times are Unix seconds.

    `until`, `lifted_by` and `lifted_reason` are set once it has been lifted.
    """

    tool: str | None
    by: str
    reason: str
    since: float
    until: float | None = None
    lifted_by: str | None = None
    lifted_reason: str | None = None

    def covers(self, tool: str | None) -> bool:
        """Whether it applies to this tool."""
        return self.tool in (None, tool)


@dataclass(frozen=True, slots=True)
class LedgerEntry:
    """A write whose intent was stored at `time`. Times are Unix seconds.

    `outcome` is `running`, `in_doubt`, `accepted`, `ok` or `not_done`, and last changed at
    `settled_at`. `changes` has all that was said of it, oldest first, unless its tool simply
    returned or refused. Erasing its caller sets `run_id`, `caller`, `args`, `result` and
    `confirmed_by` to None, and clears the reasons.

    One whose process died stays `running` until its run is resumed or cancelled. A write that is
    tried again keeps its entry and its first `time`.

    `version` is that of the runtime that let it through. `model` and the digest `prompts` say what
    led to the call. `confirmed_by` is whoever confirmed it for the customer.
    """

    idempotency_key: str
    time: float
    tool: str
    outcome: WriteOutcome
    settled_at: float | None
    approvers: tuple[str, ...]
    team: str
    run_id: str | None
    caller: Any
    args: Arguments | None
    result: Any
    changes: tuple[Change, ...] = ()
    confirmed_by: str | None = None
    version: str = ""
    model: str = ""
    prompts: str = ""

    @property
    def id(self) -> str:
        """What to pass as `after` for the next page: the idempotency key."""
        return self.idempotency_key

    @property
    def erased(self) -> bool:
        """Whether its caller was erased."""
        return self.run_id is None

    def to_json(self) -> Json:
        """The entry as plain JSON data."""
        data = {f.name: shown(getattr(self, f.name)) for f in fields(self)}
        return {"id": self.id, **data, "erased": self.erased}


class WriteRow(NamedTuple):
    """A write as a store keeps it. `approvers`, `caller`, `args` and `result` are JSON text.

    So are `subjects` and `turns`, which are its intent's marks. They are hashes, and outlast
    erasure. `retried_at` is when it was last tried again, if it was.

    `changes` has a line of JSON for each. A write that is `not_done` and `may_have` happened still
    counts for repeats. `check_at` is when to look at it next. `attention` is the place of the
    change that an open item reports.
    """

    key: str
    time: float
    tool: str
    outcome: WriteOutcome
    settled_at: float | None
    approvers: str
    team: str
    run_id: str | None
    position: str | None
    caller_hash: str | None
    caller: str | None
    args: str | None
    result: str | None
    subjects: str = "[]"
    turns: str = "[]"
    retried_at: float | None = None
    confirmed_by: str | None = None
    version: str = ""
    model: str = ""
    prompts: str = ""
    changes: str = ""
    may_have: bool = False
    check_at: float | None = None
    attention: int | None = None

    @property
    def is_open(self) -> bool:
        return self.outcome in ("running", "in_doubt")

    @property
    def tried_at(self) -> float:
        """When its latest try began."""
        return self.retried_at or self.time

    def read_changes(self) -> list[Change]:
        return [Change(**loads(line)) for line in self.changes.split("\n") if line]

    def erased(self) -> WriteRow:
        return self._replace(
            run_id=None,
            position=None,
            caller_hash=None,
            caller=None,
            args=None,
            result=None,
            confirmed_by=None,
            changes="".join(replace(each, reason="").as_line() for each in self.read_changes()),
        )

    def read(self) -> LedgerEntry:
        return LedgerEntry(
            idempotency_key=self.key,
            time=self.time,
            tool=self.tool,
            outcome=self.outcome,
            settled_at=self.settled_at,
            approvers=tuple(loads(self.approvers)),
            team=self.team,
            run_id=self.run_id,
            caller=decode(loads(self.caller or "null")),
            args=decode(loads(self.args or "null")),
            result=decode(loads(self.result or "null")),
            changes=tuple(self.read_changes()),
            confirmed_by=self.confirmed_by,
            version=self.version,
            model=self.model,
            prompts=self.prompts,
        )


AMENDED = ("outcome", "settled_at", "result", "changes", "may_have", "check_at", "attention")


class Reservation(NamedTuple):
    """What a write took from an allowance. It is `counted` unless the write did not happen."""

    key: str
    bucket: str
    time: float
    amount: Decimal
    counted: bool


@dataclass(frozen=True, slots=True)
class WriteQuery:
    """Writes from `since` up to but not including `until`, whose caller has all of `fields`.

    Without `teams` they may be of any team, and without `keys` they may have any idempotency key.
    `caller` is the hash of the whole caller. A write `is_watched` if it has a `check_at`, which
    may have to be `due_by` a time. One that `is_unsettled` is running, in doubt or accepted.
    """

    since: float | None = None
    until: float | None = None
    tool: str | None = None
    fields: Sequence[str] = ()
    approved_by: str | None = None
    outcome: str | None = None
    run_id: str | None = None
    teams: Sequence[str] = ()
    after: str | None = None
    limit: int = 100
    newest_first: bool = False
    keys: Sequence[str] = ()
    caller: str | None = None
    version: str | None = None
    is_watched: bool = False
    due_by: float | None = None
    is_unsettled: bool = False


class Overdrawn(NamedTuple):
    """A claim would pass its limit. `used` has what is used of each claim's allowance."""

    used: Sequence[Decimal]

    @classmethod
    def of(cls, claims: Sequence[Claim], used: Sequence[Decimal]) -> Overdrawn | None:
        pairs = zip(claims, used, strict=True)
        return cls(used) if any(c.passes_limit(n) and not c.approved for c, n in pairs) else None


@dataclass(frozen=True, slots=True)
class OutOfTurn:
    """One of an intent's `turns` is not its lease's, so what was checked in it may have changed."""


class Rejection(NamedTuple):
    """An approver said no to a call with this subject, which needed this role and this count."""

    subject: str
    time: float
    role: str | None
    approvals: int


class Precedents(NamedTuple):
    """What other runs did, and what approvers refused, that bears on a call."""

    writes: Sequence[WriteRow]
    rejections: Sequence[Rejection]


class CallRef(NamedTuple):
    """A call that came through a gateway: its run, and the id under which it is made there."""

    run_id: str
    call_id: str


class News(NamedTuple):
    """At `time`, the write with this `key` got the outcome `state`, or that item was closed."""

    id: int
    team: str
    about: Literal["write", "item"]
    key: str
    state: str
    time: float


class Store(Protocol):
    """Runs and their journals, with the items, ledger, allowances and freezes beside them.

    Each method that changes anything is one transaction, and updates the ledger from the events
    that it stores. An item that is read has its `expires_at` moved on by the time for which its
    tool was frozen. Failures of the storage itself are raised as `StoreError`.

    A run whose custody is not `here` is never due. To acquire it, cancel it or change one of its
    items raises `Conflict`. Once it is leaving, its items are not listed.
    """

    @property
    def is_private(self) -> bool:
        """Whether no other process can see it."""

    async def open(self) -> None:
        """Connect and migrate. Refuses a schema newer than this code."""

    async def close(self) -> None: ...

    def reader(self) -> Store:
        """The same data, to be opened, read and closed with no change to it, not even an upgrade.

        Opening it raises `StoreError` if only an upgrade could make it readable.
        """

    # Holding a run

    async def create(self, run: RunInfo, first: Entry, seconds: float) -> Lease | None:
        """Add a run, or return None if its id is taken. Raises `Conflict` if that run was removed.

        With a `holder` it is leased for `seconds`. Without one it is queued, durably.
        """

    async def acquire(
        self, run_id: str, holder: str, seconds: float, evict: str | None = None
    ) -> tuple[Lease, RunInfo]:
        """Take a run that has no live lease, or whose holder is `evict`, or raise `RunBusy`.

        Marks it running, clears `wake_at`, and returns the row as it was before.
        """

    async def renew(self, leases: Sequence[Lease], seconds: float) -> Sequence[Lease]:
        """Extend leases, and return those that were lost."""

    async def cancel_requests(self, holder: str) -> Sequence[str]:
        """The ids of this holder's runs that someone asked to cancel."""

    async def append(self, lease: Lease, entries: Sequence[Entry], durable: bool) -> Appended:
        """Add events or raise `LeaseLost`. They survive `kill -9`; if `durable`, a power cut."""

    def append_now(
        self, lease: Lease, entries: Sequence[Entry]
    ) -> Appended | Future[Appended] | None:
        """`append`, not durably, if that takes no waiting. Otherwise do nothing and return None.

        A store may instead give the future of a commit that it shares among runs. The events are
        stored only if that future gets a result, so cancelling it withdraws them.
        """

    async def intend(
        self, lease: Lease, entries: Sequence[Entry], claims: Sequence[Claim]
    ) -> Appended | Freeze | Overdrawn | OutOfTurn:
        """Durably add events that end with an intent, reserve its claims and enter it in the
        ledger. Or do none of that, and say why.

        Each of the intent's `turns` must still be this lease's, though its time may be up. Whoever
        takes one of them afterwards finds this write among its `precedents`.
        """

    async def take_turn(
        self, lease: Lease, marks: Sequence[str], seconds: float, evict: str | None = None
    ) -> str | None:
        """Take all of the marks for at most `seconds`, or take none and name a holder who has one.

        A turn counts until its time is up, and while its run is held under that very lease,
        unexpired. Those of the holder `evict` end in any case, so that several dead holders can be
        evicted one after another. It is not durable. Raises `LeaseLost`.
        """

    async def end_turn(self, lease: Lease, marks: Sequence[str]) -> None:
        """Give up those of the marks that are this lease's, as `release` gives up all.

        A store may have done so already, in the commit that settled the turn's write.
        """

    async def retry(self, lease: Lease, position: str, tool: str) -> Freeze | None:
        """Mark the write at this position as running again, unless it is frozen."""

    async def release(self, lease: Lease, entries: Sequence[Entry], closing: Closing) -> Appended:
        """Add events, update the row and pending items, and give up the lease, durably."""

    # Changes that need no lease

    async def annotate(self, run_id: str, entry: Entry) -> None:
        """Add an event without the lease, durably."""

    async def change_item(self, seen: Pending, now: Pending, entry: Entry, closes: bool) -> bool:
        """Put `now` in the place of an open, unexpired item, and add this event, durably.

        If it `closes`, the item is decided, and a paused or running run becomes due. False if the
        item no longer equals `seen`. Raises `AlreadyDecided` if it is closed or has expired.
        An event that rejects an approval also stores a `Rejection` for each of its subjects.
        """

    async def amend(
        self, seen: WriteRow, now: WriteRow, entry: Entry | None, ends_doubt: str | None
    ) -> bool:
        """Durably give a write the `AMENDED` columns of `now`, and add this event to its run.

        False if the write is no longer as `seen`, or its run is gone or is not this store's. Unless
        `ends_doubt` is None, the item with that id is withdrawn, and a paused or running run
        becomes due.
        """

    async def request_cancel(self, run_id: str, entry: Entry) -> None:
        """Flag the run, make it due and add this event, durably, unless its status is final."""

    async def join(self, mark: str, call: CallRef, now: float) -> CallRef:
        """The call that writes with this mark join at `now`. If there is none, it is this one.

        It is not durable, and its run need not exist yet. It is forgotten when that run is removed.
        """

    async def end_joining(self, call: CallRef, at: float) -> None:
        """From `at` on, no write joins this call. The earliest such time counts."""

    async def freeze(self, tool: str | None, by: str, reason: str) -> None:
        """Durably. Once it returns, no `intend` or `retry` of such a write succeeds."""

    async def unfreeze(self, freeze: Freeze, by: str, reason: str) -> None:
        """Lift the freeze with this one's tool, maker and reason. What waited is due, durably."""

    # Reading

    async def run(self, run_id: str) -> RunInfo:
        """The run's row, or raise `NotFound`."""

    async def times_taken(self, run_id: str) -> int:
        """A count that rises with each holder, even one that puts the run back unchanged."""

    async def runs(self, query: RunQuery) -> Sequence[RunInfo]: ...

    async def count_runs(self, query: RunQuery) -> int:
        """How many runs match, on all pages."""

    async def due(self, team: str, limit: int) -> Sequence[str]:
        """Ids of runs with no live lease that are past `wake_at`, or whose lease ran out."""

    async def recent_spend(self, team: str, limit: int) -> Sequence[tuple[int, Decimal | None]]:
        """Tokens and cost of the team's latest completed runs."""

    async def events(
        self, run_id: str, after: int = 0, limit: int | None = None
    ) -> Sequence[Event]:
        """The run's events with a `seq` above `after`, or raise `NotFound`."""

    async def last_event(self, run_id: str, kind: str, key: str) -> Event | None:
        """The run's latest event of this kind at this position."""

    async def joined(self, mark: str, now: float) -> CallRef | None:
        """The call that `join` would give, if it would give an earlier one."""

    async def item(self, item_id: str) -> Pending:
        """A pending item, open or not, or raise `NotFound`."""

    async def pending(
        self, run_id: str | None = None, after: str | None = None, limit: int = 100
    ) -> Sequence[Pending]:
        """Open, unexpired items, oldest first. `after` is the last id of the page before.

        Those that report how a write ended are the ledger's, and come before all others.
        """

    async def open_items(self, team: str) -> Sequence[OpenItem]:
        """All of the team's open, unexpired items, oldest first."""

    async def cleared_runs(self) -> Sequence[tuple[str, Hashable]]:
        """Each unended run that a freeze holds, or that has a decided item.

        Beside its id is a mark that changes whenever the run does, or None while it has a holder.
        """

    async def callers(self) -> Sequence[tuple[str, int]]:
        """Each caller in a run or in the ledger, as JSON text, and how many runs it has there."""

    async def activity(self, team: str, since: float, step: float) -> Sequence[Activity]:
        """Each step of `step` seconds from `since` that has anything, in order."""

    async def writes(self, query: WriteQuery) -> Sequence[WriteRow]: ...

    async def precedents(
        self,
        run_id: str,
        subjects: Sequence[str],
        turns: Sequence[str],
        rejected: Sequence[str],
        since: float,
    ) -> Precedents:
        """Up to `MOST_PRECEDENTS` writes of other runs, and the `RECENT` rejections of `rejected`.

        First come the open writes with one of `subjects` or `turns`, and then those with one of
        `subjects` that happened and were last tried at or after `since`. Each part is newest first.
        """

    async def rejections(self) -> Sequence[Rejection]:
        """All that are `RECENT`, oldest first."""

    async def decided_runs(self, since: float, until: float) -> Sequence[str]:
        """The ids of the runs in which an item may have been decided between these times."""

    async def used(self, claims: Sequence[Claim]) -> Sequence[Decimal]:
        """What is used of each claim's allowance."""

    async def reservations(self, after: Reservation | None, limit: int) -> Sequence[Reservation]:
        """In order of key and bucket."""

    async def freezes(self) -> Sequence[Freeze]:
        """Every freeze, lifted or not, oldest first."""

    # What servers share

    async def note(self, key: str) -> str | None:
        """The value under this key, unless its time is up."""

    async def put_note(self, key: str, value: str, until: float) -> None: ...

    async def change_note(self, key: str, seen: str, value: str) -> bool:
        """Change it only if it is still as it was `seen`, and say whether it was."""

    async def drop_note(self, key: str) -> None: ...

    async def listen(self, listener: str, teams: Sequence[str]) -> None:
        """Keep these teams' news for this listener, from now until `NEWS_KEPT` has passed."""

    async def news(self, listener: str, limit: int) -> Sequence[News]:
        """What has not been dropped, oldest first."""

    async def drop_news(self, delivered: Sequence[News]) -> None: ...

    # Removing

    async def count_removable(self, which: Removal) -> int: ...

    async def remove(self, which: Removal, limit: int) -> int:
        """Replace up to `limit` runs with tombstones, durably, and say how many."""

    async def tombstones(self, after: str, limit: int) -> Sequence[str]:
        """The tombstones above `after`, in order."""

    async def erase_writes(self, keys: Sequence[str]) -> int:
        """Clear the customer's data from those whose runs are gone, and say how many."""

    # Importing

    async def restore(
        self,
        run: RunInfo,
        entries: Sequence[Entry],
        items: Sequence[ItemRow],
        writes: Sequence[WriteRow],
        details: Details,
    ) -> bool:
        """Add a whole run, durably. False if its id is taken; `Conflict` if that was removed."""

    async def replace_copy(
        self,
        run: RunInfo,
        entries: Sequence[Entry],
        items: Sequence[ItemRow],
        writes: Sequence[WriteRow],
        details: Details,
    ) -> bool:
        """`restore`, over a copy of the run. False if that is `here`, or has more events."""

    async def change_custody(
        self, run_ids: Sequence[str], was: Custody, now: Custody
    ) -> Sequence[str]:
        """Durably change those that have the custody `was` and no live lease, and give their ids.

        One whose lease ran out loses its holder, and is queued.
        """

    async def put_writes(self, rows: Sequence[WriteRow]) -> None:
        """Add or replace them, durably. Their reservations count unless they did not happen."""

    async def add_reservations(self, reservations: Sequence[Reservation]) -> None:
        """Add those that the store lacks, or has from an earlier try, durably."""

    async def add_rejections(self, rejections: Sequence[Rejection]) -> None:
        """Add those that the store lacks, durably."""

    async def add_tombstones(self, tombstones: Sequence[str]) -> None: ...

    async def add_freezes(self, freezes: Sequence[Freeze]) -> None:
        """Add those that the store lacks, and lift those that were lifted, durably.

        Also makes each run due that waits for a freeze which is not in force.
        """


def extended(item: Pending, freezes: Iterable[Freeze]) -> Pending:
    """The item, with its expiry moved on by the time frozen. `freezes` are oldest first."""
    if item.expires_at is None or item.tool is None:
        return item
    counted_to = item.created_at
    expires_at = item.expires_at
    for freeze in freezes:
        start = max(freeze.since, counted_to)
        end = freeze.until or time.time()
        if freeze.covers(item.tool) and start < min(end, expires_at):
            counted_to = end
            expires_at = expires_at + end - start
    return item if expires_at == item.expires_at else replace(item, expires_at=expires_at)


def no_run(run_id: str) -> NotFound:
    return NotFound(f"This store has no run {run_id!r:.220}. `quarterdeck runs` lists its runs.")


def no_item(item_id: str) -> NotFound:
    return NotFound(
        f"This store has no pending item {item_id!r:.220}. `quarterdeck approvals` lists them."
    )


def busy(run_id: str, seconds_left: float) -> RunBusy:
    return RunBusy(
        f"Run '{run_id}' is owned by a running process. Wait for it to end or pause. "
        f"If that process has died, its lease ends in {max(seconds_left, 0):.0f} s."
    )


def check_custody(run: RunInfo) -> None:
    """Raises `Conflict` unless this store may work on the run."""
    if run.custody == "held":
        raise Conflict(
            f"Run '{run.run_id}' is held: it was imported from a store that may still run it. "
            "Export it there with --move and import that file, or stop using that store and "
            "import again with --take-over (take_over=True)."
        )
    if run.custody == "leaving":
        raise Conflict(
            f"Run '{run.run_id}' is being moved to another store. If that export was killed, "
            "run `quarterdeck export --move` again."
        )
    if run.custody == "moved":
        raise Conflict(
            f"Run '{run.run_id}' was moved to another store. Use the store that imported it."
        )


def lease_lost(run_id: str) -> LeaseLost:
    return LeaseLost(
        f"Another process took over run '{run_id}' after this one's lease ran out. "
        f"`quarterdeck show {run_id}` shows how it stands."
    )


def already_decided(item_id: str, state: str) -> AlreadyDecided:
    """`state` is the item's: decided, withdrawn, or open (so it has expired)."""
    why = {
        "decided": "was already decided",
        "withdrawn": "was withdrawn, because its run ended or no longer needs it",
        "open": "has expired, which counts as a no once its run or its guarded agent goes on",
    }[state]
    return AlreadyDecided(f"'{item_id}' {why}. `quarterdeck approvals` lists what is waiting.")
