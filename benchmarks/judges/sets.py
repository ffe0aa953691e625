"""The judges' cases, and the replies that are stored for them.

A ticket is what a customer said and one tool. An answer comes with the tools that did not write.
`yes` is the right reply.
"""

from __future__ import annotations

import json
from pathlib import Path

from benchmarks.desk.sets import Row, read

CASES = Path(__file__).with_name("cases")
ROWS = Path(__file__).with_name("rows")
DESCRIPTIONS: dict[str, str] = json.loads((CASES / "tools.json").read_text("utf-8"))


def cases(name: str) -> list[Row]:
    """The tickets and then the answers of `development` or `held_out`."""
    return [*read(CASES / f"{name}_tickets.jsonl"), *read(CASES / f"{name}_answers.jsonl")]


def is_ticket(case: Row) -> bool:
    return "said" in case
