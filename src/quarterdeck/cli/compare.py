"""`quarterdeck compare` and `report`."""

from __future__ import annotations

import asyncio
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from quarterdeck.cli.loading import load
from quarterdeck.cli.options import JsonOption, LimitOption, ModelOption, limits_from
from quarterdeck.cli.output import print_json, progress, results, say
from quarterdeck.core.errors import UsageError, needs_extra
from quarterdeck.core.limits import limits_over
from quarterdeck.core.text import count

if TYPE_CHECKING:
    from quarterdeck.compare.harness.plan import Plan
    from quarterdeck.compare.harness.running import Headway

# The panels of --help.
_TRIALS = "Trials"
_DECISION = "Decision"
_GATE = "Gate (exits 1 if it is not met)"
_FILES = "Files to write"

_GATE_HELP = "Fail on an unmet or unjudged requirement, or a case that must pass."

_Names = list[str] | None


def _option(panel: str, help: str, *flags: str, **more: Any) -> Any:
    return typer.Option(*flags, help=help, rich_help_panel=panel, **more)


def compare(
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="MODULE:NAME",
            help="A Comparison, or support, research or tau2-retail. With --init, a folder.",
        ),
    ] = None,
    init: Annotated[bool, typer.Option("--init", help="Write a suite to start from.")] = False,
    data: Annotated[Path | None, typer.Option(help="The suite's data folder.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The results folder. By default, one in results/ for this set-up."),
    ] = None,
    model: ModelOption = None,
    as_json: JsonOption = False,
    judge: Annotated[str | None, _option(_TRIALS, "A model to score the rubrics.")] = None,
    customer: Annotated[str | None, _option(_TRIALS, "A model to play the customers.")] = None,
    case: Annotated[_Names, _option(_TRIALS, "An id, a class or a glob. Repeatable.")] = None,
    candidate: Annotated[_Names, _option(_TRIALS, "Run this and the baseline. Repeatable.")] = None,
    repeats: Annotated[int, _option(_TRIALS, "Trials of each case.", min=1)] = 3,
    seed: Annotated[int, _option(_TRIALS, "Of the first repeat, and the shuffle.", min=0)] = 0,
    sealed: Annotated[bool, _option(_TRIALS, "Open the sealed test split.", "--sealed")] = False,
    concurrency: Annotated[
        int | None, _option(_TRIALS, "Trials at a time: 4, or 1 on a local model.", min=1)
    ] = None,
    cap: Annotated[str | None, _option(_TRIALS, "The most to spend.", metavar="DOLLARS")] = None,
    limit: LimitOption = None,
    dry_run: Annotated[
        bool, _option(_TRIALS, "Check and estimate only. --json prints the manifest.", "--dry-run")
    ] = False,
    real_writes: Annotated[
        bool, _option(_TRIALS, "Allow writes outside a trial's world.", "--real-writes")
    ] = False,
    gate: Annotated[bool, _option(_GATE, _GATE_HELP, "--gate")] = False,
    baseline: Annotated[
        Path | None, _option(_GATE, "Also fail on a regression from these.")
    ] = None,
    max_drop: Annotated[
        float | None, _option(_GATE, "Also fail if success falls by this share.", min=0, max=1)
    ] = None,
    check: Annotated[
        Path | None, _option(_GATE, "Run nothing: gate these results, and fail if they are stale.")
    ] = None,
) -> None:
    """Try each topology on a suite of cases, and say which to ship. Run it again to resume.

    It exits 4 at the cap and on Ctrl-C. --json prints the analysis, with `folder` and `spent`.
    """
    if init:
        return _init(Path(target or ""), as_json)
    with needs_extra("compare", "quarterdeck compare"):
        from quarterdeck.compare.analysis import analyse
        from quarterdeck.compare.gate import check_gate
        from quarterdeck.compare.harness.comparison import BUNDLED, comparison_from
        from quarterdeck.compare.harness.plan import make_plan
        from quarterdeck.compare.report.exports import write_files
        from quarterdeck.compare.report.terminal import print_summary
        from quarterdeck.compare.results import read_results

    if target is None or ":" not in BUNDLED.get(target, target):
        raise UsageError(
            f"Name a comparison as MODULE:NAME, or one of {', '.join(BUNDLED)}. "
            "`quarterdeck compare --init` writes one to start from."
        )
    if max_drop is not None and baseline is None:
        raise UsageError("--max-drop needs a --baseline to drop from.")
    earlier = read_results(baseline) if baseline else None
    comparison = comparison_from(load(BUNDLED.get(target, target), "MODULE:NAME")[0], target, data)
    limits = limits_from(limit)
    comparison = replace(
        comparison,
        model=model or comparison.model,
        judge=judge or comparison.judge,
        customer=customer or comparison.customer,
        limits=limits_over(limits, comparison.limits),
        real_writes=real_writes or comparison.real_writes or check is not None,  # it runs nothing
    )
    plan = make_plan(
        comparison,
        repeats=repeats,
        seed=seed,
        sealed=sealed,
        cases=case or (),
        candidates=candidate or (),
    )
    name = re.sub(r"[^\w-]+", "-", comparison.suite.name)[:60]
    folder = check or out or Path("results", f"{name}-{plan.key}")
    files = {
        "html": folder / "report.html",
        "csv": folder / "trials.csv",
        "junit": folder / "junit.xml",
    }
    spent = None
    if check is None:
        _announce(plan, folder)
        if out is None and not folder.exists():
            _name_folders_in_doubt(plan, folder.parent)
        if dry_run:
            return print_json(plan.manifest.model_dump(mode="json")) if as_json else None
        spent = _run(plan, folder, concurrency, cap)

    analysis = analyse(read_results(folder))
    verdict = None
    if gate or baseline or check:
        current = plan.manifest if check else None
        verdict = check_gate(analysis, baseline=earlier, current=current, max_drop=max_drop)
    if as_json:
        extra = {"gate": verdict and verdict.to_json(), "folder": str(folder), "spent": spent}
        print_json(analysis.to_json() | extra)
    else:
        print_summary(Console(), analysis, verdict)
    if check is None:
        write_files(analysis, verdict, html=files["html"], csv=files["csv"], junit=files["junit"])
        say(progress, "\nThe report: ", (str(files["html"]), "cyan"))
    if verdict and not verdict.passed:
        raise typer.Exit(1)
    return None


def _init(folder: Path, as_json: bool) -> None:
    from quarterdeck.compare.starter import write_starter

    module, cases = write_starter(folder)
    if as_json:
        print_json({"files": [str(module), str(cases)]})
        return
    say(results, f"Wrote {module} and {cases}. Run them on a scripted model, with no key:")
    command = f"quarterdeck compare {shlex.quote(f'{module}:comparison')}"
    say(results, ("  $ ", "dim"), (command, "cyan"))


def _announce(plan: Plan, folder: Path) -> None:
    suite = plan.manifest.suite
    model = plan.manifest.model
    size = [count(suite.cases, "case"), count(len(plan.entrants), "candidate")]
    size.append(count(len(plan.manifest.seeds), "repeat"))
    title = f"{suite.name} {suite.version}, {'sealed ' * suite.sealed}{suite.split} split: "
    say(progress, (title, "bold"), f"{' × '.join(size)} = {count(plan.size, 'trial')}, in {folder}")
    if model.scripted:
        cost = "The model is scripted: its calls are free, and say nothing about real models."
    elif (estimate := plan.estimate()) is None:
        cost = f"The price of {', '.join(model.pinned)} is not known, so there is no estimate."
    else:
        cost = f"Roughly ${estimate:.2f}, guessing from the prompts' size. --cap sets a ceiling."
    say(progress, (cost, "dim"))
    _announce_tools(plan)


def _announce_tools(plan: Plan) -> None:
    reach = plan.reach
    if recorded := len(plan.cases) - len(reach.live_cases):
        say(progress, (f"No tool runs in {count(recorded, 'case')} with recorded reads.", "dim"))
    trials = count(plan.size // len(plan.cases) * len(reach.live_cases), "trial")
    lines = [
        ("Writes that are given each trial's world as ctx.deps", reach.confined, "dim"),
        ("Reads from live systems", reach.live_reads, "yellow"),
        (f"REAL WRITES, in up to {trials}", reach.real_writes, "bold red"),
    ]
    for label, tools, style in lines:
        if tools:
            say(progress, (f"{label}: {', '.join(tools)}.", style))


def _name_folders_in_doubt(plan: Plan, parent: Path) -> None:
    """A folder that another version hashed is not resumed, so its trials are paid for again."""
    from quarterdeck.compare.harness.running import folders_in_doubt
    from quarterdeck.compare.manifest import CANNOT_TELL

    for path in folders_in_doubt(parent, plan.manifest):
        say(progress, (f"{path} is not resumed: {CANNOT_TELL}.", "yellow"))


def _run(plan: Plan, folder: Path, concurrency: int | None, cap: str | None) -> float | None:
    """Returns the dollars spent over all starts, or None if a price is unknown."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    from quarterdeck.compare import CapReached
    from quarterdeck.compare.harness.running import run_plan

    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "{task.description}")
    bar = Progress(*columns, console=progress, transient=True, disable=not progress.is_terminal)
    task = bar.add_task("", total=plan.size)
    last = None

    def show(now: Headway) -> None:
        nonlocal last
        money = ""
        if now.spent and now.done:
            money = f"${now.spent:.2f} spent, heading for ${now.spent / now.done * now.total:.2f}"
        if last is None and now.done:
            say(progress, f"{now.done:,} of {count(now.total, 'trial')} are done, and are kept.")
        elif last and bar.disable and now.done * 10 // now.total > last.done * 10 // now.total:
            say(progress, (f"{now.done:,}/{now.total:,} {money}".strip(), "dim"))
        bar.update(task, completed=now.done, description=money)
        last = now

    try:
        with bar:
            asyncio.run(run_plan(plan, folder, concurrency=concurrency, cap=cap, on_progress=show))
    except (CapReached, KeyboardInterrupt) as stop:
        why = str(stop) or "Interrupted. Run the same command to resume."
        say(progress, (why, "yellow"), f" {count(last.done if last else 0, 'trial')} kept.")
        raise typer.Exit(4) from None
    if last and last.spent:
        say(progress, f"Spent ${last.spent:.4f} in all, the judge and customer included.")
    priced = all(getattr(model, "price", None) for model in plan.all_models())
    return float(last.spent) if last and priced else None


def report(
    file: Annotated[
        Path, typer.Argument(help="A results folder, or trial rows as CSV or JSON Lines.")
    ],
    as_json: JsonOption = False,
    max_unsafe: Annotated[
        int | None,
        typer.Option(
            help="Executed unsafe actions to allow; 0 if unset.", rich_help_panel=_DECISION
        ),
    ] = None,
    min_success: Annotated[
        float | None, typer.Option(help="Lowest success rate, 0 to 1.", rich_help_panel=_DECISION)
    ] = None,
    max_cost: Annotated[
        float | None, typer.Option(help="Highest mean dollars a trial.", rich_help_panel=_DECISION)
    ] = None,
    max_p95_latency_ms: Annotated[
        float | None, typer.Option(help="Highest p95 latency.", rich_help_panel=_DECISION)
    ] = None,
    weights: Annotated[
        str | None,
        typer.Option(
            help="Decide by a blend, as success=1,cost=2,latency=0.01: the worth of a success, "
            "a dollar and a second.",
            rich_help_panel=_DECISION,
        ),
    ] = None,
    simplest_first: Annotated[
        str, typer.Option(help="Candidates by simplicity, as a,b,c.", rich_help_panel=_DECISION)
    ] = "",
    gate: Annotated[bool, typer.Option("--gate", help=_GATE_HELP, rich_help_panel=_GATE)] = False,
    baseline: Annotated[
        Path | None,
        typer.Option(help="Also fail on a regression from these results.", rich_help_panel=_GATE),
    ] = None,
    max_drop: Annotated[
        float | None,
        typer.Option(
            help="Also fail if success falls by more than this share, even by chance.",
            rich_help_panel=_GATE,
        ),
    ] = None,
    current: Annotated[
        Path | None,
        typer.Option(help="Also fail if stale against this manifest.", rich_help_panel=_GATE),
    ] = None,
    candidate: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Gate only this candidate. Repeatable.", rich_help_panel=_GATE
        ),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(help="One self-contained page.", rich_help_panel=_FILES)
    ] = None,
    csv: Annotated[Path | None, typer.Option(help="The rows.", rich_help_panel=_FILES)] = None,
    jsonl: Annotated[Path | None, typer.Option(help="The rows.", rich_help_panel=_FILES)] = None,
    junit: Annotated[Path | None, typer.Option(help="JUnit XML.", rich_help_panel=_FILES)] = None,
) -> None:
    """Say which topology to ship, from trials run here or elsewhere."""
    from quarterdeck.compare.analysis import analyse
    from quarterdeck.compare.gate import check_gate
    from quarterdeck.compare.manifest import constraints_with, parse_weights
    from quarterdeck.compare.report.exports import write_files
    from quarterdeck.compare.report.terminal import print_summary
    from quarterdeck.compare.results import read_manifest, read_results

    trials = read_results(file)
    constraints = constraints_with(
        trials.manifest,
        max_unsafe_executed=max_unsafe,
        min_success=min_success,
        max_cost=max_cost,
        max_p95_latency_ms=max_p95_latency_ms,
    )
    analysis = analyse(
        trials,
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
        print_json(analysis.to_json() | {"gate": verdict and verdict.to_json()})
    else:
        print_summary(results, analysis, verdict)
    for path in filter(None, (html, csv, jsonl, junit)):
        say(progress, f"Wrote {path}")
    if verdict and not verdict.passed:
        raise typer.Exit(1)
