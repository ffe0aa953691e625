"""The folded journals of recent conversations, so that a next message reads only what is new."""

from __future__ import annotations

from quarterdeck.core.store import Store
from quarterdeck.journal.record import Record
from quarterdeck.kernel.writer import Journal

_MOST = 32


class RecentRecords:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._kept: dict[str, tuple[Record, float]] = {}

    async def load(self, journal: Journal) -> None:
        """The journal's holder has the record to itself, until it is kept again."""
        run_id = journal.lease.run_id
        if kept := self._kept.pop(run_id, None):
            record, last_time = kept
            events = await self._store.events(run_id, record.seq - 1)
            if events and events[0].time == last_time:  # or else the store was restored
                return journal.go_on_from(record.extend(events[1:]), events[-1])
        events = await self._store.events(run_id)
        return journal.go_on_from(Record.load(run_id, events), events[-1])

    def keep(self, journal: Journal) -> None:
        """Keep a released run's record, if it is the fold of exactly what the store holds."""
        record, (seq, last_time) = journal.record, journal.last_stored
        if record.turn.ending is not None and record.seq == seq:
            self._kept[record.run_id] = (record, last_time)
            if len(self._kept) > _MOST:
                del self._kept[next(iter(self._kept))]

    def clear(self) -> None:
        self._kept.clear()
