"""A store in Postgres, shared by any number of machines."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from decimal import Decimal
from typing import Any

from quarterdeck.core.errors import StoreError, UsageError
from quarterdeck.core.events import Entry
from quarterdeck.core.results import Pending, Status
from quarterdeck.core.store import (
    Appended,
    CallRef,
    Closing,
    Custody,
    Details,
    Freeze,
    ItemRow,
    Lease,
    OutOfTurn,
    Overdrawn,
    Precedents,
    Rejection,
    Removal,
    Reservation,
    RunInfo,
    WriteRow,
    already_decided,
    busy,
    check_custody,
    extended,
    lease_lost,
    no_item,
    no_run,
)
from quarterdeck.core.text import printable
from quarterdeck.journal.ledger import Settlement, opened_by, rejections_by, settlements
from quarterdeck.journal.row import with_caller
from quarterdeck.stores.news import NewsQueue
from quarterdeck.stores.postgres import sql
from quarterdeck.stores.postgres.database import Database
from quarterdeck.stores.postgres.functions import claims_json, writes_json
from quarterdeck.stores.postgres.schema import MIGRATIONS
from quarterdeck.stores.rows import (
    APPROVER,
    END_JOINING,
    JOIN,
    amend_values,
    caller_fields,
    cost_text,
    endorsed,
    folded,
    foremost,
    mark_keys,
    read_item,
    read_rejection,
    read_run,
    removed,
    run_values,
    spent_values,
    tombstone,
)
from quarterdeck.stores.upgrades import Mending, MendingStore
from quarterdeck.tools.allowances import Claim
from quarterdeck.values.codec import Json, dumps

_REASON_IN_A_CHANGE = r'"reason":"([^"\\]|\\.)*"'


class PostgresStore(MendingStore, NewsQueue):
    """Keeps its tables in the schema `quarterdeck`, which it creates.

    A run uses a connection for one statement at a time, so a client that hangs holds no lock.
    Leases and the last moment for a decision go by the database's clock. Behind a pooler, no
    statements are prepared. No error shows the password.

    Args:
        connections: The most that this process opens.
        patience: Seconds for which an outage is waited out, before it is a `StoreError`.
        timeout: Seconds without an answer, after which a connection counts as lost.
    """

    is_private = False

    _NOW = sql.NOW
    _STEP = "floor(({0} - %(since)s) / %(step)s)::bigint"
    _FOLDED = "folded"
    _FOLDED_REQUEST = "split_part(folded, chr(10), 1) || chr(10) || split_part(folded, chr(10), 2)"
    _ITEMS_RUN = "runs.id = items.run"
    _ITEMS_OF_RUN = "run = (SELECT id FROM quarterdeck.runs WHERE run_id = %(run_id)s)"
    _EVENTS = (
        "SELECT seq, kind, key, who, time, data FROM quarterdeck.events"
        f" WHERE {_ITEMS_OF_RUN} AND seq > %(after)s"
    )
    _EVENT_ORDER = "seq"

    def __init__(
        self, url: str, *, connections: int = 10, patience: float = 20.0, timeout: float = 30.0
    ) -> None:
        if connections < 1 or not patience >= 0 or not timeout > 0:
            raise UsageError(
                f"connections must be 1 or more, patience 0 or more and timeout above 0, "
                f"not {connections}, {patience} and {timeout}."
            )
        self._url = url
        self._db = Database(url, MIGRATIONS, connections, patience, timeout)
        self._appends = Appends(self._db)

    async def open(self) -> None:
        await self._db.open()
        await self._mend()

    async def close(self) -> None:
        self._db.close()

    def reader(self) -> PostgresStore:
        reader = PostgresStore(self._url, connections=1)
        reader._db.may_migrate = False
        reader._may_need_mending = False
        return reader

    async def create(self, run: RunInfo, first: Entry, seconds: float) -> Lease | None:
        run = with_caller(run, first)
        if not await self._insert(run, [first], [], [], Details(), seconds if run.holder else None):
            return None
        lease = Lease(run.run_id, 1)
        if run.holder:
            self._appends.begin(lease, run)
        return lease

    async def acquire(
        self, run_id: str, holder: str, seconds: float, evict: str | None = None
    ) -> tuple[Lease, RunInfo]:
        values = {"run_id": printable(run_id), "holder": holder, "seconds": seconds, "evict": evict}
        for _, token, seconds_left, *before in await self._db.rows(sql.ACQUIRE, values):
            run = read_run(before)
            check_custody(run)
            if token is None:
                raise busy(run_id, seconds_left)
            lease = Lease(run_id, token)
            self._appends.begin(lease, run)
            return lease, run
        raise no_run(run_id)

    async def renew(self, leases: Sequence[Lease], seconds: float) -> Sequence[Lease]:
        held = {"run_ids": [run_id for run_id, _ in leases], "tokens": [t for _, t in leases]}
        kept = {row[:2] for row in await self._db.rows(sql.RENEW, {**held, "seconds": seconds})}
        return [lease for lease in leases if lease not in kept]

    async def append(self, lease: Lease, entries: Sequence[Entry], durable: bool) -> Appended:
        return (await self._appends.write(sql.APPEND, lease, entries, {"durable": durable}))[0]

    def append_now(self, lease: Lease, entries: Sequence[Entry]) -> None:
        return None

    async def release(self, lease: Lease, entries: Sequence[Entry], closing: Closing) -> Appended:
        items = [
            ItemRow.of(item, "withdrawn" if item.id in closing.withdrawn else "open")
            for item in closing.opened
        ]
        values = {
            "durable": True,
            "status": closing.status.value,
            "final": closing.status.final,
            "reason": closing.reason,
            "tokens": closing.tokens,
            "cost": cost_text(closing.cost),
            "total_tokens": closing.total_tokens,
            "total_cost": cost_text(closing.total_cost),
            "unpriced_calls": closing.unpriced_calls,
            "details": _details_json(closing.details),
            "wake_at": closing.wake_at,
            "updated_at": closing.updated_at,
            "frozen": " ".join(closing.frozen) if closing.status is Status.PAUSED else "",
            "items": dumps(items),
            "withdrawn": list(closing.withdrawn),
        }
        also = Settlement.on_release(lease)
        try:
            return (await self._appends.write(sql.RELEASE, lease, entries, values, also))[0]
        finally:
            self._appends.end(lease)

    async def annotate(self, run_id: str, entry: Entry) -> None:
        await self._annotate(run_id, entry, cancel=False)

    async def change_item(self, seen: Pending, now: Pending, entry: Entry, closes: bool) -> bool:
        item_id = seen.id
        values = {"item_id": printable(item_id), "closes": closes, **entry_values([entry])}
        state, text, _ = await self._item_state(item_id, values, repeated=False)
        if state != "open":
            raise already_decided(item_id, state)
        stored = read_item(item_id, text)
        if (new_text := endorsed(stored, seen, now)) is None:
            return False
        frozen = (extended(stored, await self.freezes()).expires_at or 0) - (stored.expires_at or 0)
        values |= {"stored": text, "now": new_text, "frozen": frozen}
        values["rejections"] = dumps(rejections_by(stored, entry))
        [(changed, repeated, *_)] = await self._db.rows(sql.DECIDE, values)
        if changed:
            return True
        state, latest, ours = await self._item_state(item_id, values, repeated)
        if not ours and (state != "open" or latest == text):
            check_custody(await self.run(stored.run_id))
            raise already_decided(item_id, state)
        return bool(ours)

    async def amend(
        self, seen: WriteRow, now: WriteRow, entry: Entry | None, ends_doubt: str | None
    ) -> bool:
        values = amend_values(seen, now) | entry_values([entry] if entry else [], settles=False)
        return bool(await self._db.rows(sql.AMEND, {**values, "ends_doubt": ends_doubt}))

    async def request_cancel(self, run_id: str, entry: Entry) -> None:
        await self._annotate(run_id, entry, cancel=True)

    async def join(self, mark: str, call: CallRef, now: float) -> CallRef:
        values = {**call._asdict(), "mark": mark, "now": now}
        [row] = await self._db.rows(f"{JOIN}, {sql.UNSYNCED}", values)
        return CallRef(*row[:2])

    async def end_joining(self, call: CallRef, at: float) -> None:
        await self._db.rows(f"{END_JOINING}, {sql.UNSYNCED}", {**call._asdict(), "at": at})

    async def remove(self, which: Removal, limit: int) -> int:
        await self._mend()
        where, values = self._removable(which)
        rows = await self._select(sql.REMOVE.format(where=where), {**values, "n": limit}, True)
        if not rows[0][0]:
            await self.add_rejections(())  # which clears away what has had its time
        return int(rows[0][0])

    async def restore(
        self,
        run: RunInfo,
        entries: Sequence[Entry],
        items: Sequence[ItemRow],
        writes: Sequence[WriteRow],
        details: Details,
    ) -> bool:
        return await self._insert(run, entries, items, writes, details, None)

    async def replace_copy(
        self,
        run: RunInfo,
        entries: Sequence[Entry],
        items: Sequence[ItemRow],
        writes: Sequence[WriteRow],
        details: Details,
    ) -> bool:
        values = _whole_run(run, entries, items, writes, details, None)
        return bool(await self._db.rows(sql.REPLACE_COPY, values))

    async def change_custody(
        self, run_ids: Sequence[str], was: Custody, now: Custody
    ) -> Sequence[str]:
        values = {"run_ids": list(run_ids), "was": was, "custody": now}
        [(changed, _)] = await self._db.rows(sql.SET_CUSTODY, values)
        return list(changed)

    async def tombstones(self, after: str, limit: int) -> Sequence[str]:
        values = {"after": after or "0" * 32, "n": limit}
        return [found.hex for (found,) in await self._db.rows(sql.TOMBSTONES, values)]

    async def add_tombstones(self, tombstones: Sequence[str]) -> None:
        await self._db.rows(sql.ADD_TOMBSTONES, {"hashes": list(tombstones)})

    async def intend(
        self, lease: Lease, entries: Sequence[Entry], claims: Sequence[Claim]
    ) -> Appended | Freeze | Overdrawn | OutOfTurn:
        row = self._appends.open_write(lease, entries[-1])
        values = {"tool": row.tool, "write": writes_json([row]), "claims": claims_json(claims)}
        appended, refusal = await self._appends.write(
            sql.ADMIT, lease, entries, {**values, "durable": True}
        )
        if refusal is None:
            return appended
        if "out_of_turn" in refusal:
            return OutOfTurn()
        if "freeze" in refusal:
            return Freeze(*refusal["freeze"])
        return Overdrawn([Decimal(used) for used in refusal["used"]])

    async def take_turn(
        self, lease: Lease, marks: Sequence[str], seconds: float, evict: str | None = None
    ) -> str | None:
        values = {**lease._asdict(), "marks": list(marks), "seconds": seconds, "evict": evict}
        for rival, _ in await self._db.rows(sql.TAKE_TURN, values):
            return None if rival is None else str(rival)
        raise lease_lost(lease.run_id)

    async def end_turn(self, lease: Lease, marks: Sequence[str]) -> None:
        await self._db.rows(sql.END_TURN, {**lease._asdict(), "marks": list(marks)})

    async def precedents(
        self,
        run_id: str,
        subjects: Sequence[str],
        turns: Sequence[str],
        rejected: Sequence[str],
        since: float,
    ) -> Precedents:
        await self._mend()
        writes = []
        rejections = []
        if marks := mark_keys(subjects, turns):
            values = {"marks": marks, "since": since, "run_id": run_id}
            writes = await self._db.rows(sql.LATEST_WITH_MARKS, values)
        if rejected:
            rejections = await self._db.rows(sql.REJECTIONS, {"subjects": list(rejected)})
        return Precedents(
            writes=foremost(map(WriteRow._make, writes)),
            rejections=list(map(read_rejection, rejections)),
        )

    async def retry(self, lease: Lease, position: str, tool: str) -> Freeze | None:
        values = {"tool": tool, "write": None, "claims": "[]", "durable": True}
        running = [Settlement.retried(position)]
        _, refusal = await self._appends.write(sql.ADMIT, lease, (), values, running)
        return None if refusal is None else Freeze(*refusal["freeze"])

    async def used(self, claims: Sequence[Claim]) -> Sequence[Decimal]:
        [(totals, _)] = await self._db.rows(sql.USED, {"claims": claims_json(claims)})
        return list(totals)

    async def freeze(self, tool: str | None, by: str, reason: str) -> None:
        await self._db.rows(sql.ADD_FREEZES, {"freezes": dumps([(tool, by, reason)])})

    async def unfreeze(self, freeze: Freeze, by: str, reason: str) -> None:
        which = {"tool": freeze.tool, "maker": freeze.by, "made_for": freeze.reason}
        await self._db.rows(sql.UNFREEZE, {**which, "by": by, "reason": reason})

    async def put_writes(self, rows: Sequence[WriteRow]) -> None:
        await self._db.rows(sql.PUT_WRITES, {"writes": writes_json(rows)})

    async def add_reservations(self, reservations: Sequence[Reservation]) -> None:
        await self._db.rows(sql.ADD_RESERVATIONS, {"reservations": dumps(reservations)})

    async def add_rejections(self, rejections: Sequence[Rejection]) -> None:
        await self._db.rows(sql.ADD_REJECTIONS, {"rejections": dumps(rejections)})

    async def add_freezes(self, freezes: Sequence[Freeze]) -> None:
        await self._db.rows(sql.IMPORT_FREEZES, {"freezes": dumps(list(map(astuple, freezes)))})

    async def erase_writes(self, keys: Sequence[str]) -> int:
        values = {"keys": list(keys), "approver": APPROVER, "reason": _REASON_IN_A_CHANGE}
        rows = await self._db.rows(sql.ERASE_WRITES, values)
        return int(rows[0][0])

    async def _store_mending(self, mending: Mending) -> None:
        values = {
            **run_values(mending.run),
            "seq": mending.seq,
            "items": dumps(mending.items),
            "writes": writes_json(mending.writes),
            "details": _details_json(mending.details),
        }
        await self._db.rows(sql.MEND, values)

    async def _select(
        self, sql: str, values: Mapping[str, object], replan: bool = False
    ) -> list[Any]:
        return await self._db.rows(sql, values, replan)

    async def _change(self, sql: str, values: Mapping[str, object]) -> list[Any]:
        return await self._db.rows(sql, values)

    async def _item_state(self, item_id: str, values: Mapping[str, object], repeated: bool) -> Any:
        for row in await self._db.rows(sql.ITEM_STATE, {**values, "repeated": repeated}):
            return row
        raise no_item(item_id)

    async def _insert(
        self,
        run: RunInfo,
        entries: Sequence[Entry],
        items: Sequence[ItemRow],
        writes: Sequence[WriteRow],
        details: Details,
        seconds: float | None,
    ) -> bool:
        values = _whole_run(run, entries, items, writes, details, seconds)
        if await self._db.rows(sql.CREATE, values):
            return True
        if await self._db.rows("SELECT 1 FROM quarterdeck.runs WHERE run_id = %(run_id)s", values):
            return False
        raise removed(run.run_id)

    async def _annotate(self, run_id: str, entry: Entry, cancel: bool) -> None:
        values = {"run_id": printable(run_id), "cancel": cancel, **entry_values([entry])}
        if not await self._db.rows(sql.ANNOTATE, values):
            run = await self.run(run_id)
            if cancel:
                check_custody(run)


def _whole_run(
    run: RunInfo,
    entries: Sequence[Entry],
    items: Sequence[ItemRow],
    writes: Sequence[WriteRow],
    details: Details,
    seconds: float | None,
) -> dict[str, object]:
    return {
        **run_values(run),
        **entry_values(entries, settles=False),
        "items": dumps(items),
        "writes": writes_json(writes),
        "details": _details_json(details),
        "seconds": seconds,
        "hash": tombstone(run.run_id),
        "folded": folded(run),
        "fields": list(caller_fields(run.caller_json)),
    }


def _details_json(details: Details) -> str:
    return dumps([spent_values(details), details.messages])


@dataclass(slots=True)
class _Written:
    """What was appended under one lease. It is `unsure` once an append has gone unanswered."""

    run: RunInfo
    has_writes: bool
    synced: int = 0
    unsynced: list[Entry] = field(default_factory=list)
    unsure: bool = False


class Appends:
    """A holder's appends: each stored once and in order, through crashes.

    Whatever gives or ends ownership, and whatever is `durable`, waits for the disk. Other appends
    do not, so a database crash can lose the last few. The holder keeps those until its next synced
    commit, and every append says how many came before it. If the database has fewer, the holder
    sends the rest again. If it has more, an answer was lost on the way, and nothing is added twice.
    """

    def __init__(self, db: Database) -> None:
        self._db = db
        self._written: dict[Lease, _Written] = {}

    def begin(self, lease: Lease, run: RunInfo) -> None:
        self._written[lease] = _Written(run, has_writes=lease.token > 1)

    def end(self, lease: Lease) -> None:
        self._written.pop(lease, None)

    def open_write(self, lease: Lease, intent: Entry) -> WriteRow:
        """The ledger's row for an intent. From now on, this lease's events may settle one."""
        mine = self._mine(lease)
        mine.has_writes = True
        return opened_by(mine.run, intent)

    async def write(
        self, statement: str, lease: Lease, entries: Sequence[Entry], values: Mapping[str, object],
        also: Sequence[Settlement] = (),
    ) -> tuple[Appended, Json]:  # fmt: skip
        """Add events behind the fence, once each, and after any that a crash has lost.

        Also gives the statement's refusal. If there is one, it added nothing.
        """
        mine = self._mine(lease)
        if mine.unsure and entries:
            raise StoreError(f"An earlier write to run '{lease.run_id}' failed. Resume the run.")
        mine.unsure = True
        written = mine.synced + len(mine.unsynced)
        missing = entries
        values = {**values, "run_id": lease.run_id, "token": lease.token}
        refusal = None
        while True:
            sent = entry_values(missing, mine.has_writes, also)
            if rows := await self._db.rows(statement, {**values, **sent, "written": written}):
                refusal = rows[0][2]
                break
            rows = await self._db.rows(
                "SELECT seq, cancel_requested, holder, written FROM quarterdeck.runs"
                " WHERE run_id = %(run_id)s AND token = %(token)s",
                values,
            )
            if not rows:
                raise lease_lost(lease.run_id)
            _, _, holder, written = rows[0]
            if holder is None:  # only this release can have done that, and its answer was lost
                break
            if written < mine.synced:
                raise StoreError(
                    f"The database lost events of run '{lease.run_id}' that it had confirmed as "
                    "safe, as a restore or a failover to a lagging standby can. Check the run's "
                    "writes against the systems that they went to before you resume it."
                )
            missing = [*mine.unsynced, *entries][written - mine.synced :]
        mine.unsure = False
        appended = Appended(*rows[0][:2])
        if refusal is not None:
            return appended, refusal
        mine.unsynced += entries
        if values["durable"]:
            mine.synced += len(mine.unsynced)
            mine.unsynced.clear()
        return appended, None

    def _mine(self, lease: Lease) -> _Written:
        if lease not in self._written:
            raise lease_lost(lease.run_id)
        return self._written[lease]


def entry_values(
    entries: Sequence[Entry], settles: bool = True, also: Sequence[Settlement] = ()
) -> dict[str, object]:
    settled = [*settlements(entries if settles else ()), *also]
    return {
        "entries": dumps(entries),
        "count": len(entries),
        "settlements": dumps(settled) if settled else None,
    }
