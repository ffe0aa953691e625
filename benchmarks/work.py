"""The work that every side does, and the count of calls that proves it did."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache

HOPS = 8
WORKERS = {
    "orders": "Looks up orders.",
    "shipping": "Looks up shipments.",
    "billing": "Looks up payments.",
}
NAMES = list(WORKERS)
TICKET = "Hello, I placed several orders last month. Could you check where each one stands?"
# The peers have no supervisor prompt of their own, so they are given this short one.
SUPERVISOR_PROMPT = (
    "You lead a support team. Delegate each step to the right specialist, then answer the user."
)
WORKER_PROMPT = "You are a support specialist. Look the order up, then report what you found."
TOOL_DESCRIPTION = "Look up an order."
REASON = "Need this order's status."
WORKER_ANSWER = (
    "The order was paid in full on 3 March and left the warehouse on 5 March. The carrier last "
    "scanned it at the regional depot, and expects to deliver it within two working days."
)
FINAL_ANSWER = "All of your orders are paid and on their way."
RECORD = "".join(f'{{"day":{n},"place":"depot {n}","scan":"in transit"}},' for n in range(30))[
    :1024
]

Job = Callable[[], Awaitable[object]]
"""One whole run. It returns the run's final answer, or its final state."""

calls: Counter[str] = Counter()


@dataclass(frozen=True)
class Setup:
    """`store` is "memory", a SQLite file's path or a Postgres URL. `server` replaces the script."""

    hops: int = HOPS
    delay: float = 0.0
    store: str = "memory"
    server: str | None = None


@cache
def arguments(**args: object) -> str:
    """A scripted call's JSON, made once: the script's own work is not what is measured."""
    return json.dumps(args)


def task(hop: int) -> str:
    return f"Report where order {1000 + hop} stands."


def next_worker(hops_done: int, hops: int) -> str | None:
    """The supervisor's script: each worker in turn, and then None to finish."""
    calls["supervisor"] += 1
    return NAMES[hops_done % len(NAMES)] if hops_done < hops else None


def worker_step() -> None:
    calls["worker"] += 1


async def lookup(order_id: str) -> str:
    """Look up an order."""
    calls["tool"] += 1
    return RECORD


def item(number: int) -> str:
    """One KiB of text that differs from every other item."""
    return f"{number:08d}" * 128
