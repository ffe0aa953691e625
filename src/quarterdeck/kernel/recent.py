"""The records of recent conversations, so that a next message or call reads only what is new."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import NamedTuple

from quarterdeck.core.events import Event
from quarterdeck.core.store import Store
from quarterdeck.journal.record import Record
from quarterdeck.kernel.writer import Journal
from quarterdeck.values.codec import dumps

# The limit is on memory and not on a number of conversations, most of which are small. A record
# takes about this much for each event, beside the event's text.
_MOST_BYTES = 128 * 2**20
_BYTES_AN_EVENT = 700


class _Recent(NamedTuple):
    record: Record
    last_time: float
    characters: int

    @property
    def size(self) -> int:
        return self.characters + _BYTES_AN_EVENT * self.record.seq


class RecentRecords:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._kept: dict[str, _Recent] = {}
        self._size = 0

    async def load(self, journal: Journal) -> None:
        """The journal's holder has the record to itself, until it is kept again."""
        run_id = journal.lease.run_id
        if kept := self.take(run_id):
            events = await self._store.events(run_id, kept.record.seq - 1)
            if events and events[0].time == kept.last_time:  # or else the store was restored
                size = kept.characters + _characters(events[1:])
                return journal.go_on_from(kept.record.extend(events[1:]), events[-1], size)
        whole = await self._store.events(run_id)
        return journal.go_on_from(Record.load(run_id, whole), whole[-1], _characters(whole))

    def keep(self, journal: Journal) -> None:
        """Keep a released run's record, if it is the fold of exactly what the store holds."""
        seq, last_time = journal.last_stored
        if journal.record.seq != seq:
            return
        self.take(journal.record.run_id)
        kept = self._kept[journal.record.run_id] = _Recent(journal.record, last_time, journal.size)
        self._size += kept.size
        if self._size > _MOST_BYTES:
            self._make_room()

    def clear(self) -> None:
        self._kept.clear()
        self._size = 0

    def take(self, run_id: str) -> _Recent | None:
        """Keep a run's record no longer."""
        if kept := self._kept.pop(run_id, None):
            self._size -= kept.size
        return kept

    def _make_room(self) -> None:
        """Dropping the oldest would, when conversations take turns, always drop the next one."""
        run_ids = list(self._kept)
        random.Random(self._size).shuffle(run_ids)
        while self._size > 0.9 * _MOST_BYTES and len(run_ids) > 1:
            self.take(run_ids.pop())


def _characters(events: Sequence[Event]) -> int:
    return sum(len(dumps(event.data)) for event in events)
