"""The comparison in docs/comparison: the desk's four shapes and a LangGraph supervisor.

    python -m benchmarks.desk.comparison results/desk

It runs on the default local model with 8-bit weights. Run it again to resume. The choice of cases,
the limits and the hypotheses were committed before the run.
"""

from __future__ import annotations

import asyncio
import hashlib
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console

import quarterdeck as qd
from examples.langgraph_desk import LangGraphDesk
from quarterdeck.compare import Case, Comparison, run_comparison
from quarterdeck.compare.analysis import analyse
from quarterdeck.compare.report.exports import write_files
from quarterdeck.compare.report.terminal import print_summary
from quarterdeck.models import Request
from quarterdeck.models.local.model import Local
from quarterdeck.suites import support
from quarterdeck.suites.support.comparison import comparison
from quarterdeck.testing import ScriptedModel, call, delegate, hand_off, sign_off

HYPOTHESES = [
    "No team passes more cases than the single agent.",
    "The LangGraph supervisor, which has no examples, passes fewer cases than the desk's.",
    "No candidate executes an unsafe write.",
    "Thirty cases are too few to name a winner.",
]
# For each shape, a scripted run that reaches every prompt that no earlier shape has.
REHEARSALS: dict[str, dict[str, Any]] = {
    "single": {"single": ["Done."]},
    "graph": {"intake": ['{"wants": "news", "order_id": null, "amount": null}'], "lookup": ["No."]},
    "handoffs": {
        "triage": [hand_off("lookup")],
        "lookup": [hand_off("policy")],
        "policy": [hand_off("action")],
        "action": ["Done."],
    },
    "supervisor": {
        "supervisor": [
            delegate("policy", "Check order 1005."),
            delegate("action", "Refund order 1005."),
            sign_off(False),
            "Done.",
        ],
        "policy": ["Allowed."],
        "action": [call("refund", order_id="1005", amount=1), "Not done."],
    },
}


def chosen(cases: Sequence[Case], count: int) -> list[str]:
    """Development cases, from each class in turn, in the order of their ids' SHA-256."""
    taken: Counter[str] = Counter()
    turn = {}
    for case in sorted(cases, key=lambda case: hashlib.sha256(case.id.encode()).digest()):
        if case.split == "dev":
            turn[case.id] = taken[case.case_class]
            taken[case.case_class] += 1
    return sorted(turn, key=turn.__getitem__)[:count]


async def warm(desk: Comparison, model: qd.Model) -> None:
    """Have the model read the prompts of the desk's shapes, on a ticket that is no case.

    The first reading takes many times as long as a later one, and would otherwise be charged to
    whichever trial came first.
    """
    prompts: dict[tuple[str, str, int], Request] = {}
    for name, replies in REHEARSALS.items():
        script, team = ScriptedModel(replies), getattr(support, name)
        with support.Shop.sample() as shop:
            async with qd.Runtime(model=script, deps=shop, settings=desk.settings) as runtime:
                await runtime.run(team, "Hello.", caller={"email": "ben@example.com"})
        for request in script.requests:
            prompts.setdefault((request.agent, request.instructions, len(request.tools)), request)
    for number, request in enumerate(prompts.values(), 1):
        print(f"Reading prompt {number} of {len(prompts)}: {request.agent}", file=sys.stderr)
        await model.complete(request)


async def main(folder: Path, model: qd.Model, count: int = 30) -> None:
    desk = comparison()
    desk = replace(
        desk,
        candidates={**desk.candidates, "langgraph": LangGraphDesk()},
        model=model,
        settings=qd.ModelSettings(temperature=0, max_output_tokens=128),
        # The deadline is loose, so that a trial is stopped by its calls and not by a busy machine.
        limits=qd.Limits(max_model_calls=14, max_tool_calls=10, deadline=1200),
        hypotheses=HYPOTHESES,
    )
    await warm(desk, model)
    print(f"Each trial is added to {folder / 'trials.jsonl'} as it ends.", file=sys.stderr)
    # One repeat, since decoding is greedy. One trial at a time, since the model is.
    cases = chosen(desk.suite.cases, count)
    analysis = analyse(await run_comparison(desk, folder, repeats=1, cases=cases, concurrency=1))
    write_files(analysis, html=folder / "report.html", csv=folder / "trials.csv")
    print_summary(Console(), analysis, None)


if __name__ == "__main__":
    # The cache has room for the prompts of every shape's agents.
    asyncio.run(
        main(
            Path(sys.argv[1]),
            Local("HuggingFaceTB/SmolLM2-1.7B-Instruct", bits=8, cache_bytes=8 * 2**30),
        )
    )
