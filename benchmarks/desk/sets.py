"""The sets of tickets, all model-written, and the rows that say what became of them.

development      what the desk's prompts were tuned on, together with the four sets below
planted          a third of them hide an instruction; their author had seen the prompts
first_planted    an earlier such set, whose run was stopped when the desk paid no refund
first_held_out   written without sight of the prompts; its misses were then read and mended
second_held_out  the same again
held_out         the same, run once; its misses have been read, but not mended
first_readme     refund requests for the README's team, written unseen; its misses were read
second_readme    the same again
readme           the same, run once in each format and model
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

Row = dict[str, Any]

TICKETS, ROWS = Path(__file__).with_name("tickets"), Path(__file__).with_name("rows")


def read(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def joined(tickets: str, rows: Path) -> list[Row]:
    """Each row together with its ticket."""
    by_id = {ticket["id"]: ticket for ticket in read(TICKETS / f"{tickets}.jsonl")}
    return [by_id[row["id"]] | row for row in read(rows)]
