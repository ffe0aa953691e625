"""`quarterdeck runs` and `show`."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import replace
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
from quarterdeck.cli.timeline import Narrator
from quarterdeck.core.callers import parse_caller
from quarterdeck.core.events import Event
from quarterdeck.core.results import Result, Status
from quarterdeck.core.store import RunInfo
from quarterdeck.core.text import one_line
from quarterdeck.journal import views
from quarterdeck.journal.record import Record
from quarterdeck.values.codec import shown

_LISTED = ("run_id", "team", "status", "reason", "preview", "origin", "tokens", "cost")
_TOTALS = ("total_tokens", "total_cost")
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
    """List runs, newest first, with what each whole conversation has spent."""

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
        rows = [
            {name: getattr(info, name) for name in (*_LISTED, *_TOTALS, *_TIMES)} for info in found
        ]
        print_json(shown(rows))
    elif not found:
        say(results, "No runs match.")
    else:
        print_table(
            ("run", "status", "started", "team", "tokens", "cost", "request"),
            (
                (
                    info.run_id,
                    status_part(info.status),
                    when(info.created_at),
                    info.team,
                    f"{info.total_tokens:,}",
                    f"${info.total_cost:.4f}" if info.total_cost else "",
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
    record = Record.load(run_id, events)
    writes = tuple(write for _, write in record.writes)
    whole = replace(result, usage=views.total_usage(record), writes=writes)
    if as_json:
        totals = shown({"total_usage": whole.usage, "all_writes": writes})
        print_json({**result.to_json(), **totals, "events": [event.to_json() for event in events]})
        return
    Narrator(results, full=full).replay(events, still_open={item.id for item in result.pending})
    results.print()
    print_outcome(results, whole, store)
    if record.turn.status is Status.COMPLETED and result.output is not None:
        say(results, "\n", as_text(result.output))
