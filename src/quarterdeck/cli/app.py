"""The list of commands, and how their errors become exit codes."""

from __future__ import annotations

import copy
import gc
import inspect
import os
import re
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from quarterdeck.cli import (
    backtest,
    compare,
    controls,
    decisions,
    demo,
    drill,
    fork,
    gateway,
    inspection,
    running,
    serve,
    upkeep,
)
from quarterdeck.cli.output import progress, say
from quarterdeck.core.errors import Conflict, NotFound, QuarterdeckError, UsageError

app = typer.Typer(
    name="quarterdeck",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    epilog="Exit codes: 0 done, 1 failed, 2 misuse, 3 paused, 4 stopped.",
)

# Each module imports what is slow or optional inside its command, so that --help stays quick.
_COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Run": [demo.demo, running.run, running.resume, running.cancel],
    "Decide": [
        decisions.approvals,
        decisions.approve,
        decisions.reject,
        decisions.withdraw,
        decisions.resolve,
        decisions.answer,
    ],
    "Inspect": [inspection.runs, inspection.show, inspection.diagram],
    "Control": [
        controls.freeze,
        controls.unfreeze,
        controls.freezes,
        controls.writes,
        controls.settle,
    ],
    "Evaluate": [
        compare.compare,
        compare.report,
        drill.drill,
        backtest.backtest,
        fork.fork,
        inspection.case,
    ],
    "Operate": [
        serve.serve,
        gateway.mcp,
        serve.worker,
        upkeep.check,
        upkeep.prune,
        upkeep.erase,
        upkeep.export,
        upkeep.import_,
    ],
}
for _panel, _commands in _COMMANDS.items():
    for _command in _commands:
        app.command(
            _command.__name__.rstrip("_").replace("_", "-"),
            # Typer keeps a docstring's line breaks, which come out ragged on a narrower terminal.
            help=re.sub(r"(?<!\n)\n(?!\n)", " ", inspect.getdoc(_command) or ""),
            rich_help_panel=_panel,
        )(_command)
app.add_typer(serve.tokens_app, name="tokens", rich_help_panel="Operate")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"quarterdeck {version('quarterdeck')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Run teams of LLM agents safely, and find out which topology to ship."""


def _app_for(words: list[str]) -> typer.Typer:
    """With only the command that is named, since Typer works out every option of all it has."""
    named = [each for each in app.registered_commands if [each.name] == words[:1]]
    if not named:
        return app
    narrowed = copy.copy(app)
    narrowed.registered_commands = named
    narrowed.registered_groups = []
    return narrowed


def main() -> None:
    gc.freeze()  # what has been imported is no garbage, and searching it at exit is slow
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    try:
        _app_for(sys.argv[1:])(prog_name="quarterdeck")
    except QuarterdeckError as error:
        say(progress, ("Error: ", "bold red"), str(error))
        sys.exit(2 if isinstance(error, UsageError | NotFound | Conflict) else 1)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
