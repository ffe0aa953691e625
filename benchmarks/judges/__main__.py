"""Put the cases of a set that have no row yet to a model, and add their rows to a file.

python -m benchmarks.judges held_out ROWS.jsonl [--model M]

`development` tries each wording in `wordings.py`, and `held_out` only the product's. The manual's
figures are from the files in `rows/`.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.desk.sets import Row, read
from benchmarks.judges import wordings
from benchmarks.judges.sets import DESCRIPTIONS, cases, is_ticket
from quarterdeck.core.model import Request
from quarterdeck.gate import judge
from quarterdeck.kernel import claims
from quarterdeck.models import open_model
from quarterdeck.models.local.model import DEFAULT_MODEL

_OUTPUT_CAP = 2  # a reply is read by its first word


def requests(case: Row, is_held_out: bool) -> Iterator[tuple[str, Request]]:
    """Each wording's name, and what the model is sent under it."""
    if is_ticket(case):
        agent = judge.AGENT
        instructions = judge.INSTRUCTIONS
        asks = {"product": judge.default_question} if is_held_out else wordings.FOR_TICKETS
        tool = case["tool"]
        questions = {
            name: ask(case["said"], tool, DESCRIPTIONS[tool]) for name, ask in asks.items()
        }
    else:
        agent = claims.AGENT
        instructions = claims.INSTRUCTIONS
        checks = {"product": claims.question} if is_held_out else wordings.FOR_ANSWERS
        tools = {name: DESCRIPTIONS[name] for name in case["tools"]}
        questions = {name: ask(case["answer"], tools) for name, ask in checks.items()}
    for name, question in questions.items():
        yield name, Request(agent, instructions, (question,), max_output_tokens=_OUTPUT_CAP)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("set", choices=("development", "held_out"))
    parser.add_argument("rows", type=Path)
    parser.add_argument("--model", default=f"local:{DEFAULT_MODEL}")
    options = parser.parse_args()
    model = open_model(options.model)
    options.rows.touch()
    stored = read(options.rows)
    if {row["model"] for row in stored} - {model.name}:
        parser.error(f"{options.rows} has rows of another model. Give a new file.")
    done = {(row["id"], row["wording"]) for row in stored}
    for case in cases(options.set):
        for wording, request in requests(case, is_held_out=options.set == "held_out"):
            if (case["id"], wording) in done:
                continue
            if prepare := getattr(model, "prepare", None):
                await prepare()
            reply = await model.complete(request)
            row = {"id": case["id"], "wording": wording, "model": model.name, "reply": reply.text}
            with options.rows.open("a", encoding="utf-8") as file:
                print(json.dumps(row, ensure_ascii=False), file=file)
            print(case["id"], wording, file=sys.stderr, flush=True)


if __name__ == "__main__":
    asyncio.run(main())
