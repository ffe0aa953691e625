"""`quarterdeck runs`, `show`, `diagram` and `case`: the commands that read runs and teams."""

from __future__ import annotations

import asyncio
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from quarterdeck.cli.loading import load_team, open_runtime, with_runtime
from quarterdeck.cli.options import (
    DEFAULT_STORE,
    CallerOption,
    JsonOption,
    StoreOption,
    TeamArgument,
    person,
)
from quarterdeck.cli.output import (
    print_answers,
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
from quarterdeck.core.errors import UsageError
from quarterdeck.core.events import Event
from quarterdeck.core.results import Result
from quarterdeck.core.store import RunInfo
from quarterdeck.core.text import one_line
from quarterdeck.journal import views
from quarterdeck.journal.record import Record
from quarterdeck.teams import mermaid
from quarterdeck.values.codec import shown

_LISTED = ("run_id", "team", "status", "reason", "preview", "origin", "tokens", "cost")
_TOTALS = ("total_tokens", "total_cost", "unpriced_calls")
_TIMES = ("created_at", "updated_at")


def runs(
    status: Annotated[str | None, typer.Option(help="Only runs with this status.")] = None,
    team: Annotated[str | None, typer.Option(help="Only this team's, by name.")] = None,
    search: Annotated[str | None, typer.Option(help="Part of the id, messages or caller.")] = None,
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
                    _cost_of(info),
                    one_line(info.preview, 60),
                )
                for info in found
            ),
            whole=2,
        )
    if len(found) == limit:
        say(progress, f"There may be more: add --after {found[-1].run_id}")


def _cost_of(run: RunInfo) -> str:
    if not run.total_cost:
        return ""
    return f"{'≥ ' if run.unpriced_calls else ''}${run.total_cost:.4f}"


def show(
    run_id: Annotated[str, typer.Argument(help="From `quarterdeck runs`.")],
    full: Annotated[
        bool, typer.Option("--full", help="Add model calls and event numbers; cut no text.")
    ] = False,
    prompts: Annotated[
        bool, typer.Option("--prompts", help="Only the prompts behind its writes, by digest.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Show a run's timeline: who acted, why, and how it stands."""

    async def read() -> tuple[Result, Sequence[Event]]:
        async with open_runtime(store) as runtime:
            return await runtime.result(run_id), await runtime.events(run_id)

    result, events = asyncio.run(read())
    record = Record.load(run_id, events)
    if prompts:
        _print_prompts(record, as_json)
        return
    writes = tuple(call.write for call in record.standing_writes() if call.write)
    whole = replace(result, usage=views.total_usage(record), writes=writes)
    if as_json:
        totals = shown({"total_usage": whole.usage, "all_writes": writes})
        print_json({**result.to_json(), **totals, "events": [event.to_json() for event in events]})
        return
    Narrator(results, full=full).replay(events, still_open={item.id for item in result.pending})
    results.print()
    print_outcome(results, whole, store)
    if result.output is not None and result.answers:  # a guard's run has none of its own
        results.print()
        print_answers(result)


def _print_prompts(record: Record, as_json: bool) -> None:
    if as_json:
        print_json(record.prompts)
        return
    for digest, texts in record.prompts.items():
        for agent, text in texts.items():
            say(results, (f"prompts {digest}, of {one_line(agent, 60)}:", "bold"))
            say(results, textwrap.indent(text, "  "))
    if not record.prompts:
        say(results, "This run has no prompts on record. They are kept when they lead to a write.")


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
        "path": None if run is None else _events_of_team(store, run, team.name),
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


def _events(store: str, run_id: str) -> Sequence[Event]:
    return with_runtime(open_runtime(store), lambda runtime: runtime.events(run_id))


def _events_of_team(store: str, run_id: str, team: str) -> Sequence[Event]:
    events = _events(store, run_id)
    if (ran := events[0].agent) != team:
        raise UsageError(
            f"Run '{run_id}' belongs to the team '{ran}', not '{team}'. Give that one."
        )
    return events


def case(
    run_id: Annotated[str, typer.Argument(help="From `quarterdeck runs`.")],
    out: Annotated[Path | None, typer.Option(help="A new YAML file, in place of stdout.")] = None,
    case_id: Annotated[str | None, typer.Option("--id", help="By default, the run's.")] = None,
    by: Annotated[
        str | None, typer.Option(metavar="NAME", help="The case's author. By default, your login.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Turn a run into a case for `compare`, with its reads, and with checks to fill in."""
    from quarterdeck.compare.suite.from_run import case_of, case_yaml
    from quarterdeck.files.writing import write_text
    from quarterdeck.testing.forks.past import read_run, reading

    if out is not None and out.is_file():
        raise UsageError(f"{out} exists, and may hold checks that you wrote. Name a new file.")

    async def read() -> Sequence[Event]:
        async with reading(open_runtime(store).store) as reader:
            return (await read_run(reader, run_id))[1]

    record = Record.load(run_id, asyncio.run(read()))
    data = case_of(record, person(by), case_id)
    if out is not None:
        write_text(out, case_yaml(record, data))
        say(progress, f"Wrote {out}. Under expect, fill in what should have happened.")
    if as_json:
        print_json(data)
    elif out is None:
        sys.stdout.write(case_yaml(record, data))
