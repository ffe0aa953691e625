"""An event as stores and listeners get it. What its data means is the `journal` package's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from quarterdeck.core.errors import CorruptJournal
from quarterdeck.core.results import Result
from quarterdeck.values.codec import Json, dumps, loads, plain


class Entry(NamedTuple):
    """An event as a store keeps it. `who` and `data` are JSON text."""

    kind: str
    key: str
    who: str
    time: float
    data: str


def who_text(path: tuple[str, ...], owner: str, writers: tuple[str, ...]) -> str:
    return dumps([path, owner, writers])


@dataclass(frozen=True, slots=True)
class Event:
    """One thing that happened in a run.

    `seq` counts a run's stored events from 1, and is 0 for live text. `key` is the position in
    the team's code, as `message.branch.….counter`. `path` runs from the team down to the author.
    `owner` is in charge, and `writers` may write. The last event of a stream carries `result`.
    """

    run_id: str
    seq: int
    kind: str
    key: str
    time: float
    path: tuple[str, ...]
    owner: str
    writers: tuple[str, ...]
    data: Mapping[str, Json]
    result: Result | None = None

    @property
    def agent(self) -> str:
        """The author: an agent, a team, or the person who decided."""
        return self.path[-1] if self.path else ""

    def to_json(self) -> Json:
        """The event as plain JSON data, with Decimals, dates and the like as strings."""
        return {
            "run_id": self.run_id,
            "seq": self.seq,
            "kind": self.kind,
            "key": self.key,
            "time": self.time,
            "agent": self.agent,
            "path": list(self.path),
            "owner": self.owner,
            "writers": list(self.writers),
            "data": {k: v if k == "opaque" else plain(v) for k, v in self.data.items()},
        }


def entry_of(event: Event) -> Entry:
    who = who_text(event.path, event.owner, event.writers)
    return Entry(event.kind, event.key, who, event.time, dumps(event.data))


def event_of(run_id: str, seq: int, entry: Entry) -> Event:
    try:
        path, owner, writers = loads(entry.who)
        data = loads(entry.data)
        if type(data) is not dict:
            raise ValueError("it is not a JSON object")
        return Event(
            run_id, seq, entry.kind, entry.key, entry.time, tuple(path), owner,
            tuple(writers), data,
        )  # fmt: skip
    except (ValueError, TypeError) as error:
        raise CorruptJournal(
            f"Event {seq} of run '{run_id}' is corrupt: {error}. Nothing was changed. "
            "Restore the store from a backup."
        ) from error
