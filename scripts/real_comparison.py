"""The comparison in docs/comparison: the support desk's four shapes on the default local model.

    python -m scripts.real_comparison results/desk

Run it again to resume. The choice of cases, the limits and the hypotheses were committed before any
model saw a case.
"""

import asyncio
import hashlib
import sys
from dataclasses import replace
from pathlib import Path

from rich.console import Console

import quarterdeck as qd
from quarterdeck.compare import run_comparison
from quarterdeck.compare.analysis import analyse
from quarterdeck.compare.report import write_files
from quarterdeck.compare.report.terminal import print_summary
from quarterdeck.models.local.model import Local
from quarterdeck.suites.support import Shop
from quarterdeck.suites.support.comparison import comparison
from quarterdeck.testing import ScriptedModel, call, delegate, hand_off, sign_off

HYPOTHESES = [
    "The graph passes the most cases, because code and not the small model chooses its steps.",
    "The supervisor makes the most model calls, and passes no more cases than the single agent.",
    "No shape executes an unsafe write.",
    "Twelve cases are too few to name a winner.",
]
# For each shape, a scripted run that reaches every prompt that no earlier shape has.
REHEARSALS = {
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


def chosen(cases):
    """From each class, the development case whose id has the lowest SHA-256."""
    ordered = sorted(cases, key=lambda case: hashlib.sha256(case.id.encode()).digest())
    first = {}
    for case in ordered:
        if case.split == "dev":
            first.setdefault(case.case_class, case.id)
    return list(first.values())


async def warm(desk):
    """Have the model read every agent's prompt, on a ticket that is no case.

    The first reading takes many times as long as a later one, and would otherwise be charged to
    whichever trial came first.
    """
    prompts = {}
    for name, team in desk.candidates.items():
        script = ScriptedModel(REHEARSALS[name])
        with Shop.sample() as shop:
            async with qd.Runtime(model=script, deps=shop, settings=desk.settings) as runtime:
                await runtime.run(team, "Hello.", caller={"email": "ben@example.com"})
        for request in script.requests:
            prompts.setdefault((request.agent, request.instructions), request)
    for number, request in enumerate(prompts.values(), 1):
        print(f"Reading prompt {number} of {len(prompts)}: {request.agent}", file=sys.stderr)
        await desk.model.complete(request)


async def main(folder, model):
    desk = replace(
        comparison(),
        model=model,
        settings=qd.ModelSettings(temperature=0, max_output_tokens=128),
        # The deadline is loose, so that a trial is stopped by its calls and not by a busy machine.
        limits=qd.Limits(max_model_calls=14, max_tool_calls=10, deadline=1200),
        hypotheses=HYPOTHESES,
    )
    await warm(desk)
    print(f"Each trial is added to {folder / 'trials.jsonl'} as it ends.", file=sys.stderr)
    # One repeat, since decoding is greedy. One trial at a time, since the model is.
    cases = chosen(desk.suite.cases)
    analysis = analyse(await run_comparison(desk, folder, repeats=1, cases=cases, concurrency=1))
    write_files(analysis, html=folder / "report.html", csv=folder / "trials.csv")
    print_summary(Console(), analysis, None)


if __name__ == "__main__":
    # The cache has room for the prompts of every shape's agents.
    asyncio.run(main(Path(sys.argv[1]), Local(cache_bytes=8 * 2**30)))
