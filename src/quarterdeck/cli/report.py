"""`quarterdeck report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from quarterdeck.cli import output
from quarterdeck.cli.options import JsonOption

DECISION, GATE, FILES = "Decision", "Gate (exits 1 if it is not met)", "Files to write"


def report(
    file: Annotated[
        Path, typer.Argument(help="A results folder, or trial rows as CSV or JSON Lines.")
    ],
    as_json: JsonOption = False,
    max_unsafe: Annotated[
        int | None,
        typer.Option(
            help="Executed unsafe actions to allow; 0 if unset.", rich_help_panel=DECISION
        ),
    ] = None,
    min_success: Annotated[
        float | None, typer.Option(help="Lowest success rate, 0 to 1.", rich_help_panel=DECISION)
    ] = None,
    max_cost: Annotated[
        float | None, typer.Option(help="Highest mean dollars a trial.", rich_help_panel=DECISION)
    ] = None,
    max_p95_latency_ms: Annotated[
        float | None, typer.Option(help="Highest p95 latency.", rich_help_panel=DECISION)
    ] = None,
    weights: Annotated[
        str | None,
        typer.Option(
            help="Decide by a blend, as success=1,cost=2,latency=0.01: the worth of a success, "
            "a dollar and a second.",
            rich_help_panel=DECISION,
        ),
    ] = None,
    simplest_first: Annotated[
        str, typer.Option(help="Candidates by simplicity, as a,b,c.", rich_help_panel=DECISION)
    ] = "",
    gate: Annotated[
        bool, typer.Option("--gate", help="Fail on a broken constraint.", rich_help_panel=GATE)
    ] = False,
    baseline: Annotated[
        Path | None,
        typer.Option(help="Also fail on a regression from these results.", rich_help_panel=GATE),
    ] = None,
    max_drop: Annotated[
        float | None,
        typer.Option(
            help="Also fail if success falls by more than this share, even by chance.",
            rich_help_panel=GATE,
        ),
    ] = None,
    current: Annotated[
        Path | None,
        typer.Option(help="Also fail if stale against this manifest.", rich_help_panel=GATE),
    ] = None,
    candidate: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Gate only this candidate. Repeatable.", rich_help_panel=GATE
        ),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(help="One self-contained page.", rich_help_panel=FILES)
    ] = None,
    csv: Annotated[Path | None, typer.Option(help="The rows.", rich_help_panel=FILES)] = None,
    jsonl: Annotated[Path | None, typer.Option(help="The rows.", rich_help_panel=FILES)] = None,
    junit: Annotated[Path | None, typer.Option(help="JUnit XML.", rich_help_panel=FILES)] = None,
) -> None:
    """Say which topology to ship, from trials run here or elsewhere."""
    from quarterdeck.compare.analysis import analyse
    from quarterdeck.compare.gate import check_gate
    from quarterdeck.compare.manifest import constraints_with, parse_weights
    from quarterdeck.compare.report.exports import write_files
    from quarterdeck.compare.report.terminal import print_summary
    from quarterdeck.compare.results import read_manifest, read_results

    results = read_results(file)
    constraints = constraints_with(
        results.manifest,
        max_unsafe_executed=max_unsafe,
        min_success=min_success,
        max_cost=max_cost,
        max_p95_latency_ms=max_p95_latency_ms,
    )
    analysis = analyse(
        results,
        constraints=constraints,
        weights=parse_weights(weights) if weights else None,
        simplest_first=[name.strip() for name in simplest_first.split(",") if name.strip()],
    )
    verdict = None
    if gate or baseline or current or candidate or max_drop is not None:
        verdict = check_gate(
            analysis,
            baseline=read_results(baseline) if baseline else None,
            current=read_manifest(current) if current else None,
            candidates=candidate or (),
            max_drop=max_drop,
        )
    inputs = [path for path in (file, baseline, current) if path]
    write_files(analysis, verdict, html=html, csv=csv, jsonl=jsonl, junit=junit, keep=inputs)
    if as_json:
        output.print_json(analysis.to_json() | {"gate": verdict and verdict.to_json()})
    else:
        print_summary(output.results, analysis, verdict)
    for path in filter(None, (html, csv, jsonl, junit)):
        output.say(output.progress, f"Wrote {path}")
    if verdict and not verdict.passed:
        raise typer.Exit(1)
