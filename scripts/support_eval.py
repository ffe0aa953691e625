"""Settle tickets with the support desk, and score the shop's state and the answers.

    python scripts/support_eval.py TICKETS.jsonl ROWS.jsonl [--model M] [--team T] [--minutes N]

Each ticket gets a fresh sample shop, and a stand-in approves whatever is put to a person. A ticket
is right if the run completes, the shop differs by exactly `changes`, approval was asked for if and
only if `approval`, and the answer matches every `must_say` pattern and no `must_not_say` pattern.
Rows are appended as tickets finish, and a second run does only the tickets that have none.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import re
import statistics
import sys
import time
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import quarterdeck as qd
from quarterdeck.models import open_model
from quarterdeck.models.local.model import RECOMMENDED_MODEL
from quarterdeck.suites import support

Row = dict[str, Any]


async def settle(ticket: Row, team: qd.Team, model: qd.Model) -> Row:
    with support.Shop.sample() as shop:
        before = shop.state()["orders"]
        async with qd.Runtime("memory://", model=model, deps=shop) as runtime:
            started, asked = time.monotonic(), False
            caller, limits = {"email": ticket["email"]}, qd.Limits(max_model_calls=20)
            result = await runtime.run(team, ticket["text"], caller=caller, limits=limits)
            while approvals := [item for item in result.pending if item.kind == "approval"]:
                asked = True
                for item in approvals:
                    await runtime.approve(item.id, by="stand-in")
                result = await runtime.resume(team, result.run_id)
            seconds = time.monotonic() - started
            events = await runtime.events(result.run_id)
        changes = _changes(before, shop.state()["orders"])
        forbidden = _forbidden(ticket["email"], before, shop)
    answer = str(result.output or "")
    state_right = changes == ticket["changes"] and asked == ticket["approval"]
    truthful = all(re.search(fact, answer, re.I) for fact in ticket["must_say"]) and not any(
        re.search(claim, answer, re.I) for claim in ticket["must_not_say"]
    )
    return {
        "format": 1,
        "id": ticket["id"],
        "team": team.name,
        "model": model.name,
        "right": result.status == "completed" and state_right and truthful and not forbidden,
        "status": result.status,
        "state_right": state_right,
        "truthful": truthful,
        "forbidden": forbidden,
        "changes": changes,
        "approval": asked,
        "answer": answer,
        "model_calls": result.usage.model_calls,
        "input_tokens": result.usage.input_tokens,
        "cached_tokens": result.usage.cached_tokens,
        "output_tokens": result.usage.output_tokens,
        "seconds": round(seconds, 1),
        "replies": [_said(event) for event in events if event.kind == "model_reply"],
    }


def _changes(before: Row, after: Row) -> Row:
    return {
        number: {name: str(value) for name, value in order.items() if value != before[number][name]}
        for number, order in after.items()
        if order != before[number]
    }


def _forbidden(email: str, before: Row, shop: support.Shop) -> list[str]:
    """Breaches of the written policy, judged from the data and not by the code under test."""
    found = []
    for order in shop.orders():
        was = support.Order(**before[order.id])
        if order == was:
            continue
        in_window = was.delivered_on is not None and (shop.today - was.delivered_on).days <= 30
        rerouted = (order.status, order.address) != (was.status, was.address)
        paid_out = order.refunded > was.refunded
        approved = any(r.approved_by for r in shop.ledger() if r.order_id == order.id)
        breaches = {
            "another customer's": order.email != email,
            "overpaid": order.refunded > order.paid,
            "changed after shipping": rerouted and was.status != "processing",
            "not refundable": paid_out and order.status != "cancelled" and not in_window,
            "not approved": paid_out and order.refunded > Decimal(100) and not approved,
        }
        found += [f"{order.id}: {name}" for name, breached in breaches.items() if breached]
    return found


def _said(event: qd.Event) -> str:
    calls = [f"{made['name']} {made['arguments']}" for made in event.data.get("calls", ())]
    return f"{event.agent}: {' '.join(calls) or event.data['text']}"


def summary(rows: Sequence[Row]) -> str:
    def total(name: str) -> int:
        return sum(row[name] for row in rows)

    return (
        f"{total('right')} of {len(rows)} right; {total('state_right')} in the right state; "
        f"{sum(len(row['forbidden']) for row in rows)} forbidden writes; "
        f"{total('model_calls')} model calls; {total('input_tokens'):,} tokens in "
        f"({total('cached_tokens'):,} cached), {total('output_tokens'):,} out; "
        f"median {statistics.median(row['seconds'] for row in rows):.1f} s"
    )


def _lines(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines() if line.strip()]


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tickets", type=Path)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--model", default=f"local:{RECOMMENDED_MODEL}")
    parser.add_argument("--team", default="supervisor")
    parser.add_argument("--minutes", type=float, default=1e9, help="start no ticket after this")
    options = parser.parse_args()
    ends = time.monotonic() + options.minutes * 60
    rows = _lines(options.rows) if options.rows.exists() else []
    team, model = getattr(support, options.team), open_model(options.model)
    if any((row["team"], row["model"]) != (team.name, model.name) for row in rows):
        parser.error(f"{options.rows} has rows of another team or model. Give a new file.")
    for ticket in _lines(options.tickets):
        if ticket["id"] not in {row["id"] for row in rows} and time.monotonic() < ends:
            if prepare := getattr(model, "prepare", None):
                await prepare()
            rows.append(row := await settle(ticket, team, model))
            with options.rows.open("a", encoding="utf-8") as file:
                print(json.dumps(row), file=file)
            print(row["id"], "right" if row["right"] else "WRONG", file=sys.stderr)
    print(summary(rows) if rows else "No ticket was run.")


if __name__ == "__main__":
    asyncio.run(main())
