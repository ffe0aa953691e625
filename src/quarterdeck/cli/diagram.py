"""`quarterdeck diagram`."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from quarterdeck.cli.loading import load_team, open_runtime
from quarterdeck.cli.options import DEFAULT_STORE, JsonOption, StoreOption, TeamArgument
from quarterdeck.cli.output import print_json
from quarterdeck.core.errors import UsageError
from quarterdeck.core.events import Event
from quarterdeck.teams import mermaid


def diagram(
    target: TeamArgument,
    direction: Annotated[str | None, typer.Option(metavar="TD|LR", help="By default, TD.")] = None,
    subgraph: Annotated[
        list[str] | None,
        typer.Option(metavar="TITLE=NAME,NAME", help="A group of boxes. Repeatable."),
    ] = None,
    no_subgraphs: Annotated[bool, typer.Option("--no-subgraphs", help="Draw no groups.")] = False,
    style: Annotated[bool | None, typer.Option(help="Colour the boxes.")] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Mark this run's path.")] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Print a team as a Mermaid flowchart, with its writer and its gates marked."""
    team = load_team(target).team
    options: dict[str, Any] = {
        "direction": direction and direction.upper(),
        "subgraphs": dict(map(_group, subgraph)) if subgraph else {} if no_subgraphs else None,
        "style": style,
        "path": None if run is None else asyncio.run(_events(store, run, team.name)),
    }
    text = mermaid(team, **{name: value for name, value in options.items() if value is not None})
    if as_json:
        print_json({"team": team.name, "mermaid": text})
    else:
        print(text)


def _group(given: str) -> tuple[str, list[str]]:
    title, equals, names = given.partition("=")
    if not equals:
        raise UsageError(f"--subgraph takes TITLE=NAME,NAME, not {given!r:.80}.")
    return title, [name.strip() for name in names.split(",")]


async def _events(store: str, run_id: str, team: str) -> Sequence[Event]:
    async with open_runtime(store) as runtime:
        events = await runtime.events(run_id)
    if (ran := events[0].agent) != team:
        raise UsageError(
            f"Run '{run_id}' belongs to the team '{ran}', not '{team}'. Give that one."
        )
    return events
