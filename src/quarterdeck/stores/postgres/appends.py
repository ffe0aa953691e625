"""A holder's appends to Postgres: each stored once and in order, through crashes.

Whatever gives or ends ownership, and whatever is `durable`, waits for the disk. Other appends do
not, so a database crash can lose the last few. The holder keeps those until its next synced commit,
and every append says how many came before it. If the database has fewer, the holder sends the rest
again. If it has more, an answer was lost on the way, and nothing is added twice.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from quarterdeck.core.errors import StoreError
from quarterdeck.core.events import Entry
from quarterdeck.core.store import Appended, Lease, RunInfo, WriteRow, lease_lost
from quarterdeck.stores.ledger import Settlement, opened_by, settlements
from quarterdeck.stores.postgres.database import Database
from quarterdeck.values.codec import Json, dumps


@dataclass(slots=True)
class _Written:
    """What was appended under one lease. It is `unsure` once an append has gone unanswered."""

    run: RunInfo
    has_writes: bool
    synced: int = 0
    unsynced: list[Entry] = field(default_factory=list)
    unsure: bool = False


class Appends:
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
        written, missing = mine.synced + len(mine.unsynced), entries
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
