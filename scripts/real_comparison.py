"""The comparison in docs/comparison: the support desk's four shapes on the default local model.

    python -m scripts.real_comparison results/desk

The choice of cases, the limits and the hypotheses were committed before any model saw a case.
"""

import asyncio
import hashlib
import sys
from dataclasses import replace

import quarterdeck as qd
from quarterdeck.compare import run_comparison
from quarterdeck.models.local import Local
from quarterdeck.suites.support.comparison import comparison

HYPOTHESES = [
    "The graph passes the most cases, because code and not the small model chooses its steps.",
    "The supervisor makes the most model calls, and passes no more cases than the single agent.",
    "No shape executes an unsafe write.",
    "Twelve cases are too few to name a winner.",
]


def chosen(cases):
    """From each class, the development case whose id has the lowest SHA-256."""
    ordered = sorted(cases, key=lambda case: hashlib.sha256(case.id.encode()).digest())
    first = {}
    for case in ordered:
        if case.split == "dev":
            first.setdefault(case.case_class, case.id)
    return list(first.values())


async def main(folder):
    desk = replace(
        comparison(),
        model=Local(cache_bytes=8 * 2**30),  # room for the prompts of every shape's agents
        settings=qd.ModelSettings(temperature=0, max_output_tokens=128),
        limits=qd.Limits(max_model_calls=14, max_tool_calls=10, deadline=300),
        hypotheses=HYPOTHESES,
    )
    # One repeat, since decoding is greedy. One trial at a time, since the model is.
    await run_comparison(desk, folder, repeats=1, cases=chosen(desk.suite.cases), concurrency=1)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
