"""What holds across runs: freezes, reservations and the ledger, and what they need of a store."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from typing import Any, Literal, NamedTuple, Protocol, TypeGuard

from quarterdeck.core.allowances import Claim
from quarterdeck.core.codec import Json, shown
from quarterdeck.core.context import Arguments
from quarterdeck.core.errors import UsageError
from quarterdeck.core.events import Entry, Event
from quarterdeck.core.results import Pending
from quarterdeck.core.store import Appended, Lease, RunQuery, Store

WriteOutcome = Literal["running", "in_doubt", "ok", "not_done"]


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

    `outcome` is `running`, `in_doubt`, `ok` or `not_done`, and last changed at `settled_at`.
    Erasing its caller sets `run_id`, `caller`, `args` and `result` to None.

    It is `ok` if the tool returned, perhaps late, or a person said that it happened. One whose
    process died stays `running` until its run is resumed or cancelled. A write that is tried again
    keeps its entry and its first `time`.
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


@dataclass(frozen=True, slots=True)
class WriteQuery:
    """Writes from `since` up to but not including `until`, whose caller has all of `fields`.

    Without `teams`, they may be of any team.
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


class Overdrawn(NamedTuple):
    """A claim would pass its limit. `used` has what is used of each claim's allowance."""

    used: Sequence[Decimal]

    @classmethod
    def of(cls, claims: Sequence[Claim], used: Sequence[Decimal]) -> Overdrawn | None:
        pairs = zip(claims, used, strict=True)
        return cls(used) if any(c.passes_limit(n) and not c.approved for c, n in pairs) else None


class Controls(Store, Protocol):
    """What a store offers beyond `Store`. Each method is one transaction.

    Such a store also updates the ledger from the events that it is given, as it stores them, and
    moves each pending item's `expires_at` on by the time for which its tool was frozen.
    """

    async def intend(
        self, lease: Lease, entries: Sequence[Entry], claims: Sequence[Claim]
    ) -> Appended | Freeze | Overdrawn:
        """Durably add events that end with an intent, reserve its claims and enter it in the
        ledger. Or do none of that, and say why. A frozen run is due once the freeze is lifted.
        """

    async def retry(self, lease: Lease, position: str, tool: str) -> Freeze | None:
        """Mark the write at this position as running again, unless it is frozen."""

    async def used(self, claims: Sequence[Claim]) -> Sequence[Decimal]:
        """What is used of each claim's allowance."""

    async def freeze(self, tool: str | None, by: str, reason: str) -> None:
        """Durably. Once it returns, no `intend` or `retry` of such a write succeeds."""

    async def unfreeze(self, tool: str | None, by: str, reason: str) -> None:
        """Lift the freezes that were made with this `tool`, durably."""

    async def freezes(self) -> Sequence[Freeze]:
        """Every freeze, lifted or not, oldest first."""

    async def writes(self, query: WriteQuery) -> Sequence[LedgerEntry]: ...

    async def endorse(self, seen: Pending, now: Pending, entry: Entry, closes: bool) -> bool:
        """Put `now` in the place of an open item, and add this event, durably.

        If it `closes`, do what `decide` does. False if the item no longer equals `seen`.
        """

    async def count_runs(self, query: RunQuery) -> int:
        """How many runs match, on all pages."""

    async def events(
        self, run_id: str, after: int = 0, limit: int | None = None
    ) -> Sequence[Event]: ...


def extended(item: Pending, freezes: Iterable[Freeze]) -> Pending:
    """The item, with its expiry moved on by the time frozen. `freezes` are oldest first."""
    if item.expires_at is None or item.tool is None:
        return item
    counted_to, expires_at = item.created_at, item.expires_at
    for freeze in freezes:
        start, end = max(freeze.since, counted_to), freeze.until or time.time()
        if freeze.covers(item.tool) and start < min(end, expires_at):
            counted_to, expires_at = end, expires_at + end - start
    return item if expires_at == item.expires_at else replace(item, expires_at=expires_at)


def has_controls(store: Store) -> TypeGuard[Controls]:
    return hasattr(store, "intend")


def controls_of(store: Store, purpose: str) -> Controls:
    if not has_controls(store):
        raise UsageError(
            f"{type(store).__name__} cannot {purpose}. Use one of Quarterdeck's stores, or give "
            "it the methods of quarterdeck.core.controls.Controls."
        )
    return store
