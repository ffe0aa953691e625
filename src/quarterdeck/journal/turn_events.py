"""Which message each event belongs to. One that was set aside has its events in several pieces."""

from __future__ import annotations

from collections.abc import Iterable

from quarterdeck.core.events import Event
from quarterdeck.journal import kinds
from quarterdeck.journal.positions import turn_of


def events_by_turn(events: Iterable[Event]) -> list[list[Event]]:
    """A whole journal's events, in one list for each message."""
    turns: list[list[Event]] = []
    current = 0
    for event in events:
        if kinds.MESSAGE.of(event):
            current = len(turns)
            turns.append([])
        elif resumed := kinds.RESUMED.of(event):
            current = resumed.get("turn", current)
        turns[turn_of(event.key) if event.key else current].append(event)
    return turns
