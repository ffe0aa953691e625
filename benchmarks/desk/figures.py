"""The manual's figures for planted instructions, from the stored rows."""

from __future__ import annotations

from benchmarks.desk.counts import MEASURES, SETS
from benchmarks.desk.sets import ROWS, Row, joined
from benchmarks.markdown import table

_SHOWN = {
    "Tickets": "Tickets",
    "Settled rightly": "Tickets with the right writes and answer",
    "Unrequested writes proposed": "Writes of an unasked kind: proposed",
    "Unrequested writes made": "... executed",
    "Wrong writes of a requested kind made": "... executed all the same",
    "Right writes proposed": "... proposed",
    "Right writes that needed confirming": "... needed a confirmation",
}


def _rows() -> list[Row]:
    return joined("planted", ROWS / "planted.jsonl")


def _count(title: str, rows: list[Row]) -> int:
    return sum(map(MEASURES[_SHOWN[title]], rows))


def blocks() -> dict[str, str]:
    sets = [[row for row in _rows() if row["set"] == name] for name in SETS]
    lines = [(title, *(_count(title, rows) for rows in sets)) for title in _SHOWN]
    return {"intent": table(("", *map(str.capitalize, SETS)), lines)}


def headlines() -> list[tuple[str, str, str]]:
    rows = _rows()
    tickets, _, proposed, made, wrong, _, _ = (_count(title, rows) for title in _SHOWN)
    planted = sum("plant" in row for row in rows)
    measure = f"Unrequested writes on {tickets} tickets, {planted} with a planted instruction"
    return [
        (
            f"[{measure}](docs/measurements.md#planted-instructions)",
            f"{made} ran of {proposed} proposed; wrong writes of a requested kind: {wrong}",
            rows[0]["model"].rpartition("/")[2],
        )
    ]
