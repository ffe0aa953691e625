"""`quarterdeck runs` and `show`."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Annotated

import typer

from quarterdeck.cli.loading import open_runtime
from quarterdeck.cli.options import DEFAULT_STORE, CallerOption, JsonOption, StoreOption
from quarterdeck.cli.output import (
    as_text,
    print_json,
    print_outcome,
    print_table,
    progress,
    results,
    say,
    status_part,
    when,
)
from quarterdeck.cli.timeline import Timeline
from quarterdeck.core.callers import parse_caller
from quarterdeck.core.codec import encode, plain
from quarterdeck.core.events import Event
from quarterdeck.core.results import Result, Status
from quarterdeck.core.store import RunInfo
from quarterdeck.core.text import one_line

_LISTED = ("run_id", "team", "status", "reason", "preview", "origin", "tokens", "cost")
_TIMES = ("created_at", "updated_at")


def runs(
    status: Annotated[str | None, typer.Option(help="Only runs with this status.")] = None,
    team: Annotated[str | None, typer.Option(help="Only this team's, by name.")] = None,
    search: Annotated[str | None, typer.Option(help="Part of the id, request or caller.")] = None,
    caller: CallerOption = None,
    after: Annotated[str | None, typer.Option(help="Start after this run.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 20,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """List runs, newest first."""

    async def read() -> Sequence[RunInfo]:
        async with open_runtime(store) as runtime:
            return await runtime.runs(
                team=team,
                status=status,
                search=search,
                caller=parse_caller(caller, "--caller"),
                after=after,
                limit=limit,
            )

    found = asyncio.run(read())
    if as_json:
        rows = [{name: getattr(info, name) for name in (*_LISTED, *_TIMES)} for info in found]
        print_json([plain(encode(row)) for row in rows])
    elif not found:
        say(results, "No runs match.")
    else:
        print_table(
            ("run", "status", "started", "team", "tokens", "request"),
            (
                (
                    info.run_id,
                    status_part(info.status),
                    when(info.created_at),
                    info.team,
                    f"{info.tokens:,}",
                    one_line(info.preview, 60),
                )
                for info in found
            ),
            whole=2,
        )
    if len(found) == limit:
        say(progress, f"There may be more: add --after {found[-1].run_id}")


def show(
    run_id: Annotated[str, typer.Argument(help="From `quarterdeck runs`.")],
    full: Annotated[bool, typer.Option("--full", help="Add model calls; cut no text.")] = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Show a run's timeline: who acted, why, and how it stands."""

    async def read() -> tuple[Result, Sequence[Event]]:
        async with open_runtime(store) as runtime:
            return await runtime.result(run_id), await runtime.events(run_id)

    result, events = asyncio.run(read())
    if as_json:
        print_json({**result.to_json(), "events": [event.to_json() for event in events]})
        return
    timeline = Timeline(results, full=full)
    for event in events:
        timeline(event)
    results.print()
    print_outcome(results, result, store)
    if result.status is Status.COMPLETED:
        say(results, "\n", as_text(result.output))
