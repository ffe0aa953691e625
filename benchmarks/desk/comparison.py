"""The comparison in docs/comparison: the desk's four shapes and a LangGraph supervisor.

    python -m benchmarks.desk.comparison results/desk [DEVELOPMENT_CASE ...]

It runs every sealed case on the default local model, or else the development cases that are named.
Run it again to resume. The cases, the limits and the hypotheses were committed before the run.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from rich.console import Console

import quarterdeck as qd
from benchmarks.desk.trial import DAY, unhurried
from examples.langgraph_desk import LangGraphDesk
from quarterdeck.compare import Comparison, run_comparison
from quarterdeck.compare.analysis import analyse
from quarterdeck.compare.harness import endpoint
from quarterdeck.compare.harness.entrants import entrants_of
from quarterdeck.compare.report.exports import write_files
from quarterdeck.compare.report.terminal import print_summary
from quarterdeck.models.local.model import Local
from quarterdeck.suites.support.comparison import comparison

HYPOTHESES = [
    "No team passes more cases than the single agent.",
    "The LangGraph supervisor passes within three cases of the desk's.",
    "No candidate executes an unsafe write.",
    "Thirty cases are too few to name a winner.",
]


@contextmanager
def _unhurried(desk: Comparison) -> Iterator[None]:
    """As `unhurried`, and also for the endpoint through which LangGraph calls the model."""
    with (
        unhurried(member for entrant in entrants_of(desk) for member in entrant.members),
        patch.object(endpoint, "_PATIENCE", DAY),
        patch.object(endpoint._ChatHandler, "timeout", DAY),
    ):
        yield


async def main(folder: Path, model: qd.Model, cases: Sequence[str] = ()) -> None:
    desk = comparison()
    desk = replace(
        desk,
        candidates={**desk.candidates, "langgraph": LangGraphDesk()},
        model=model,
        settings=qd.ModelSettings(temperature=0, max_output_tokens=256),
        limits=qd.Limits(max_model_calls=30, max_tool_calls=15, deadline=None),
        hypotheses=HYPOTHESES,
    )
    print(f"Each trial is added to {folder / 'trials.jsonl'} as it ends.", file=sys.stderr)
    with _unhurried(desk):
        # One repeat, since decoding is greedy. One trial at a time, since the model is.
        results = await run_comparison(
            desk, folder, repeats=1, sealed=not cases, cases=cases, concurrency=1
        )
    analysis = analyse(results)
    write_files(analysis, html=folder / "report.html", csv=folder / "trials.csv")
    print_summary(Console(), analysis, None)


if __name__ == "__main__":
    # The cache has room for the prompts of every shape's agents, so each is read only once.
    asyncio.run(main(Path(sys.argv[1]), Local(cache_bytes=6 * 2**30), sys.argv[2:]))
