"""A holder's appends to Postgres: each stored once and in order, through crashes.

Whatever gives or ends ownership, and whatever is `durable`, waits for the disk. Other appends do
not, so a database crash can lose the last few. The holder keeps those until its next synced commit,
and every append says how many came before it. If the database has fewer, the holder sends the rest
again. If it has more, an answer was lost on the way, and nothing is added twice.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from quarterdeck.core.codec import dumps
from quarterdeck.core.errors import StoreError
from quarterdeck.core.events import Entry
from quarterdeck.core.store import Appended, Lease, lease_lost
from quarterdeck.stores.postgres.database import Database


@dataclass(slots=True)
class _Written:
    """What was appended under one lease. It is `unsure` once an append has gone unanswered."""

    synced: int = 0
    unsynced: list[Entry] = field(default_factory=list)
    unsure: bool = False


class Appends:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._written: dict[Lease, _Written] = {}

    def begin(self, lease: Lease) -> None:
        self._written[lease] = _Written()

    def end(self, lease: Lease) -> None:
        self._written.pop(lease, None)

    async def write(
        self, statement: str, lease: Lease, entries: Sequence[Entry], values: Mapping[str, object]
    ) -> Appended:
        """Add events behind the fence, once each, and after any that a crash has lost."""
        mine = self._written.get(lease)
        if mine is None:
            raise lease_lost(lease.run_id)
        if mine.unsure and entries:
            raise StoreError(f"An earlier write to run '{lease.run_id}' failed. Resume the run.")
        mine.unsure = True
        written, missing = mine.synced + len(mine.unsynced), entries
        values = {**values, "run_id": lease.run_id, "token": lease.token}
        while True:
            rows = await self._db.rows(
                statement, {**values, **entry_values(missing), "written": written}
            )
            if rows:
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
        mine.unsynced += entries
        if values["durable"]:
            mine.synced += len(mine.unsynced)
            mine.unsynced.clear()
        return Appended(*rows[0][:2])


def entry_values(entries: Sequence[Entry]) -> dict[str, object]:
    return {"entries": dumps(entries), "count": len(entries)}
