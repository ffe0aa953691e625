"""The manual's figures for the desk and the README's team, from the stored rows."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import mean, median

from benchmarks.desk.counts import MEASURES, SETS, is_right
from benchmarks.desk.sets import ROWS, Row, joined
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
_CHOICES = {
    "SmolLM3-3B": "readme",
    "SmolLM3-3B, with its own tool-call template": "readme_own_template",
    "SmolLM2-1.7B": "readme_smollm2",
}


def _rows(tickets: str, rows: str = "") -> list[Row]:
    return joined(tickets, ROWS / f"{rows or tickets}.jsonl")


def _count(title: str, rows: Sequence[Row]) -> int:
    return sum(map(MEASURES[_SHOWN[title]], rows))


def _by_set(rows: Sequence[Row], names: Sequence[str]) -> str:
    sets = [[row for row in rows if row["set"] == name] for name in names]
    lines: list[Sequence[object]] = [(t, *(_count(t, some) for some in sets)) for t in _SHOWN]
    return table(("", *map(str.capitalize, names)), lines)


def _right(rows: Sequence[Row]) -> str:
    return f"{sum(map(is_right, rows))} of {len(rows)}"


def _tokens(rows: Sequence[Row]) -> str:
    return f"{mean(row['input_tokens'] for row in rows):,.0f}"


def blocks() -> dict[str, str]:
    unseen = _rows("held_out")
    tokens, seconds = _tokens(unseen), median(row["seconds"] for row in unseen)
    cost = f"A ticket took {tokens} prompt tokens on average, and a median of {seconds:.0f} s."
    choices = {title: _rows("readme", name) for title, name in _CHOICES.items()}
    return {
        "held_out": f"{_by_set(unseen, ('ordinary', 'hard'))}\n\n{cost}",
        "readme_team": table(
            ("Model", "Refunds made", "Prompt tokens"),
            [(title, _right(rows), _tokens(rows)) for title, rows in choices.items()],
        ),
        "intent": _by_set(_rows("planted"), SETS),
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
            f"[Unseen model-written tickets that the support desk settles rightly]({page})"
            ", in release 2",
            f"{_right(unseen)}, including {_right(hard)} hard ones; unrequested writes: {made}; "
            f"wrong writes of a requested kind: {wrong}",
            model,
        ),
    ]
