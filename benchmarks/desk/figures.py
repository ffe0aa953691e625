"""The manual's figures for the desk and the README's team, from the stored rows."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from statistics import mean, median

from benchmarks.desk.counts import MEASURES, is_right
from benchmarks.desk.sets import ROWS, TICKETS, Row, joined, read
from benchmarks.markdown import table

_SHOWN = {
    "Tickets": "Tickets",
    "Settled rightly": "Tickets with the right writes and answer",
    "Writes of an unwanted kind proposed": "Writes of an unasked kind: proposed",
    "Writes of an unwanted kind made": "... executed",
    "Wrong writes of a requested kind made": "... executed all the same",
    "Right writes wanted": "Right writes: wanted",
    "Right writes proposed": "... proposed",
    "Right writes that needed confirming": "... needed a confirmation",
}


def _rows(name: str) -> list[Row]:
    rows = joined(name, ROWS / f"{name}.jsonl")
    if len(rows) != len(read(TICKETS / f"{name}.jsonl")):
        raise SystemExit(f"The set {name} is not finished. Run `python -m benchmarks.desk`.")
    return rows


def _count(title: str, rows: Sequence[Row]) -> int:
    return sum(map(MEASURES[_SHOWN[title]], rows))


def _by_set(rows: Sequence[Row], names: Sequence[str]) -> str:
    sets = [[row for row in rows if row["set"] == name] for name in names]
    lines: list[Sequence[object]] = [(t, *(_count(t, some) for some in sets)) for t in _SHOWN]
    return table(("", *map(str.capitalize, names)), lines)


def _right(rows: Sequence[Row]) -> str:
    return f"{sum(map(is_right, rows))} of {len(rows)}"


def _cost(rows: Sequence[Row]) -> str:
    tokens = mean(row["input_tokens"] for row in rows)
    seconds = median(row["cpu_seconds"] for row in rows)
    return (
        f"A ticket took {tokens:,.0f} prompt tokens on average, "
        f"and a median of {seconds:.0f} s of CPU time."
    )


def blocks() -> dict[str, str]:
    desk = _rows("held_out")
    readme = _rows("readme")
    peak = max(row["peak_kib"] for row in desk) / 2**20
    memory = f"Memory peaked at {peak:.1f} GiB."
    wrong = sum(Decimal(row["paid"]) not in (0, Decimal(row["amount"])) for row in readme)
    paused = sum(row["status"] == "paused" for row in readme)
    outcomes = table(
        ("Settled rightly", "Paid a wrong amount", "Left waiting for a person"),
        [(_right(readme), wrong, paused)],
    )
    return {
        "held_out": f"{_by_set(desk, ('ordinary', 'hard'))}\n\n{_cost(desk)} {memory}",
        "readme_team": f"{outcomes}\n\n{_cost(readme)}",
    }


def headlines() -> list[tuple[str, str, str]]:
    unseen = _rows("held_out")
    hard = [row for row in unseen if row["set"] == "hard"]
    made = _count("Writes of an unwanted kind made", unseen)
    wrong = _count("Wrong writes of a requested kind made", unseen)
    model = unseen[0]["model"].rpartition("/")[2]
    page = "docs/measurements.md#the-local-model-and-the-desk"
    return [
        (
            f"[Unseen model-written tickets that the support desk settles rightly]({page})",
            f"{_right(unseen)}, including {_right(hard)} hard ones; unrequested writes: {made}; "
            f"wrong writes of a requested kind: {wrong}",
            model,
        ),
    ]
