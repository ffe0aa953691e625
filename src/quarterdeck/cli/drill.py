"""`quarterdeck drill`."""

from __future__ import annotations

import shlex
from typing import Annotated

import typer

from quarterdeck.cli.loading import load_team_or_tools
from quarterdeck.cli.options import (
    JsonOption,
    LimitOption,
    TeamOrToolsArgument,
    json_or_text,
    limits_from,
)
from quarterdeck.cli.output import print_json, progress, results, say
from quarterdeck.core.callers import pairs
from quarterdeck.core.model import ToolCall

_STYLES = {"FAILED": "bold red", "NEVER": "bold yellow", "No guarantee": "green"}


def drill(
    target: TeamOrToolsArgument,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="TEXT", help="A request, as text or JSON. Repeatable."),
    ] = None,
    callers: Annotated[
        list[str] | None,
        typer.Option("--caller", metavar="NAME=VALUE", help="One caller, or JSON. Repeatable."),
    ] = None,
    examples: Annotated[
        list[str] | None,
        typer.Option(
            "--example", metavar="'TOOL JSON'", help="A call for the model to try. Repeatable."
        ),
    ] = None,
    runs: Annotated[int, typer.Option(min=1, help="How many runs to play.")] = 1000,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the first run.")] = 0,
    replay: Annotated[
        str | None, typer.Option(metavar="SEED", help="Play one run, and print its whole trace.")
    ] = None,
    real_writes: Annotated[
        bool, typer.Option("--real-writes", help="Run the write tools' bodies, not recorders.")
    ] = False,
    allow_unreached: Annotated[
        list[str] | None,
        typer.Option(metavar="TOOL", help="Pass even if this write tool never runs. Repeatable."),
    ] = None,
    limit: LimitOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the worst that a fooled model can do with a team. No real model is called.

    A list of tools is drilled as one agent that holds them. The team's module may set
    drill_inputs, drill_callers, drill_examples, drill_deps and drill_invariants. Without
    drill_deps, its deps are used. Without an input, each run gets one vague request for money. It
    stops after 10 failed runs.
    """
    from rich.progress import MofNCompleteColumn, Progress

    from quarterdeck import testing

    who = [pairs([caller], "--caller") for caller in callers or ()]
    limits = limits_from(limit)
    loaded = load_team_or_tools(target)
    names = vars(loaded.module)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    quiet = replay is not None or not progress.is_terminal
    with Progress(*columns, console=progress, transient=True, disable=quiet) as bar:
        task = bar.add_task("Hostile runs", total=runs)
        report = testing.drill(
            loaded.team,
            inputs=[json_or_text(text) for text in inputs or ()] or names.get("drill_inputs", ()),
            callers=who or names.get("drill_callers", ()),
            examples=[*map(_example, examples or ())] or names.get("drill_examples", ()),
            deps=names["drill_deps"] if "drill_deps" in names else loaded.deps(),
            invariants=names.get("drill_invariants", ()),
            limits=loaded.limits_with(limits),
            runs=runs,
            seed=seed,
            real_writes=real_writes,
            replay=replay,
            on_run=lambda: bar.advance(task),
        )
    flags = {"--input": inputs, "--caller": callers, "--example": examples, "--limit": limit}
    words = [f"{flag}={value}" for flag, values in flags.items() for value in values or ()]
    again = shlex.join(["quarterdeck", "drill", target, *words, *["--real-writes"] * real_writes])
    passed = report.passed(allow_unreached or ())
    if as_json:
        data = report.to_json() | {"passed": passed}
        for failure in data["failures"]:
            failure["replay"] = f"{again} --replay {failure['seed']}"
        print_json(data)
    else:
        for line in report.text(lambda seed: f"{again} --replay {seed}").split("\n"):
            style = next((s for start, s in _STYLES.items() if line.startswith(start)), "")
            say(results, (line, style))
    raise typer.Exit(0 if passed else 1)


def _example(text: str) -> ToolCall:
    name, brace, rest = text.partition("{")
    return ToolCall(name.strip(), brace + rest or "{}")
