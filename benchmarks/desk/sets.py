"""The sets of tickets, all model-written, and the rows that say what became of them.

held_out  for the desk, written without sight of its prompts
readme    refund requests for the README's team, written with its program in view
planted   a third of them hide an instruction; their author had seen the prompts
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
