"""`quarterdeck check`: before a deploy, find the runs that the new code would strand."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping

import typer

from quarterdeck.cli.loading import load_team, open_runtime
from quarterdeck.cli.options import DEFAULT_STORE, JsonOption, StoreOption, TeamArgument
from quarterdeck.cli.output import print_json, results, say
from quarterdeck.core.text import count


def check(
    target: TeamArgument, store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False
) -> None:
    """List the unfinished runs that this code could not take up. Runs no model or tool."""
    open_runtime(store)
    loaded = load_team(target)
    name = loaded.team.name

    async def find() -> tuple[Mapping[str, str], bool]:
        async with loaded.runtime(store) as runtime:
            return await runtime.check(loaded.team), bool(await runtime.runs(team=name, limit=1))

    stranded, has_runs = asyncio.run(find())
    if as_json:
        print_json({"team": name, "stranded": dict(stranded)})
    elif stranded:
        for reason in stranded.values():
            say(results, reason)
        say(results, f"This code would strand {count(len(stranded), 'run')} of '{name}'.")
    elif has_runs:
        say(results, f"This code can take up every unfinished run of '{name}'.")
    else:
        say(results, f"The store has no run of '{name}'. A renamed team takes up no earlier run.")
    raise typer.Exit(1 if stranded else 0)
