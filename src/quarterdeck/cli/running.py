"""`quarterdeck run`, `resume` and `cancel`."""

from __future__ import annotations

import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from quarterdeck.cli.loading import load_team, load_team_or_tools, open_runtime, with_runtime
from quarterdeck.cli.options import (
    DEFAULT_STORE,
    ByOption,
    JsonOption,
    LimitOption,
    ModelOption,
    StoreOption,
    TeamArgument,
    VersionOption,
    json_or_text,
    limits_from,
    person,
)
from quarterdeck.cli.output import (
    command,
    exit_code,
    print_answers,
    print_json,
    print_outcome,
    progress,
    results,
    say,
)
from quarterdeck.cli.timeline import Narrator
from quarterdeck.cli.upkeep import resume_all
from quarterdeck.core.callers import pairs
from quarterdeck.core.errors import NotFound, UsageError
from quarterdeck.core.events import Event
from quarterdeck.core.results import Result, Status
from quarterdeck.runtime import Runtime
from quarterdeck.values.codec import MAX_SIZE

BATCH = "A batch of tickets"


def run(
    target: TeamArgument,
    text: Annotated[
        str | None,
        typer.Argument(metavar="[INPUT]", help="The request: text, a JSON object, or - for stdin."),
    ] = None,
    caller: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Whom the run acts for. Repeatable, or JSON."),
    ] = None,
    run_id: Annotated[
        str | None, typer.Option(help="Running the same id again resumes that run.")
    ] = None,
    follow_up: Annotated[
        bool, typer.Option("--follow-up", help="Continue the conversation of --run-id.")
    ] = False,
    while_waiting: Annotated[
        bool, typer.Option("--while-waiting", help="Answer a follow-up even if a write waits.")
    ] = False,
    source: Annotated[
        Path | None,
        typer.Option("--from", help="CSV, JSON or a folder of .eml.", rich_help_panel=BATCH),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Write one result a ticket, as .csv or .jsonl.", rich_help_panel=BATCH),
    ] = None,
    concurrency: Annotated[
        int, typer.Option(min=1, help="Tickets at once.", rich_help_panel=BATCH)
    ] = 4,
    prefix: Annotated[
        str, typer.Option(help="A ticket's run id is this and its id.", rich_help_panel=BATCH)
    ] = "ticket-",
    encoding: Annotated[
        str | None, typer.Option(help="The file's, if it is not detected.", rich_help_panel=BATCH)
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=HEADING",
            help="The heading of text, id, subject or email. Repeatable.",
            rich_help_panel=BATCH,
        ),
    ] = None,
    limit: LimitOption = None,
    model: ModelOption = None,
    version: VersionOption = "",
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Run a team on one request, or on each ticket of a file."""
    if (text is None) == (source is None):
        raise UsageError("Give either the request, in quotes, or --from FILE.")
    if follow_up and (run_id is None or caller):
        raise UsageError("--follow-up needs --run-id, and keeps that run's caller.")
    if while_waiting and not follow_up:
        raise UsageError("--while-waiting goes with --follow-up.")
    if source is None and out is not None:
        raise UsageError("--out goes with --from. For one run, use --json.")
    if source is None and column:
        raise UsageError("--column goes with --from.")
    if source is not None and run_id is not None:
        raise UsageError("--from takes each run's id from its ticket. Use --prefix, not --run-id.")
    who = pairs(caller, "--caller")
    limits = limits_from(limit)
    loaded = load_team(target)
    runtime = loaded.runtime(store, model, version=version)
    team = loaded.team
    if source is not None:
        from quarterdeck.cli.batch import Batch, run_batch

        batch = Batch(runtime, team, prefix, who, limits, concurrency)
        code = run_batch(
            batch,
            source,
            encoding=encoding,
            columns=column or (),
            out=out,
            store=store,
            as_json=as_json,
        )
        raise typer.Exit(code)
    request = json_or_text(_from_stdin() if text == "-" else text or "")
    if isinstance(request, str) and not request.strip():
        raise UsageError("The request is empty. Give its text in quotes.")

    async def start(on_event: Callable[[Event], None]) -> Result:
        if follow_up:
            return await runtime.follow_up(
                team,
                run_id or "",
                request,
                limits=limits,
                on_event=on_event,
                while_waiting=while_waiting,
            )
        result = await runtime.run(
            team, request, caller=who or None, run_id=run_id, limits=limits, on_event=on_event
        )
        if not who and any("'NoneType'" in problem.detail for problem in result.problems):
            say(progress, ("Note: ", "yellow"), "ctx.caller is None without --caller NAME=VALUE.")
        return result

    _watch(
        runtime, start, run_id, target, {"--model": model, "--app-version": version}, store, as_json
    )


def resume(
    target: TeamArgument,
    run_id: Annotated[str, typer.Argument(help="The run to go on with.")] = "",
    everything: Annotated[
        bool, typer.Option("--all", help="Ask about open writes, then resume each run that is due.")
    ] = False,
    limit: LimitOption = None,
    model: ModelOption = None,
    version: VersionOption = "",
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Go on with a run that paused, stopped or lost its process."""
    if everything == bool(run_id):
        raise UsageError("Give either a run's id or --all.")
    open_runtime(store)
    limits = limits_from(limit)
    if everything:
        named = load_team_or_tools(target)
        runtime = named.runtime(store, model, version=version)
        raise typer.Exit(resume_all(runtime, named.team, limits, store, as_json))
    loaded = load_team(target)
    runtime = loaded.runtime(store, model, version=version)

    async def start(on_event: Callable[[Event], None]) -> Result:
        return await runtime.resume(loaded.team, run_id, limits=limits, on_event=on_event)

    _watch(
        runtime, start, run_id, target, {"--model": model, "--app-version": version}, store, as_json
    )


def cancel(
    run_id: Annotated[str, typer.Argument(help="The run to stop.")],
    by: ByOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Stop a run for good, wherever it is running."""

    async def stop() -> Result:
        async with open_runtime(store) as runtime:
            await runtime.cancel(run_id, by=person(by))
            return await runtime.result(run_id)

    result = asyncio.run(stop())
    if as_json:
        print_json(result.to_json())
    elif result.status is Status.RUNNING:
        say(results, f"Asked the process that runs {run_id} to stop it.")
    else:
        print_outcome(results, result, store)


def _watch(
    runtime: Runtime,
    start: Callable[[Callable[[Event], None]], Awaitable[Result]],
    run_id: str | None,
    target: str,
    kept: Mapping[str, str | None],
    store: str,
    as_json: bool,
) -> NoReturn:
    """Print a run as it goes, then its result. `run_id` may name a run that has begun already.

    The command that goes on with it repeats the options that are `kept`.
    """
    seen = set()

    async def follow(runtime: Runtime) -> Result:
        earlier: Sequence[Event] = ()
        if run_id:
            with contextlib.suppress(NotFound):
                earlier = await runtime.events(run_id)
        narrator = Narrator(progress, earlier)

        def on_event(event: Event) -> None:
            seen.add(event.run_id)
            narrator(event)

        return await start(on_event)

    def print_next(run_id: str) -> None:
        options = (word for flag, value in kept.items() if value for word in (flag, value))
        words = ("resume", target, run_id, *options)
        say(progress, "To go on: ", (command(store, *words), "cyan"))

    try:
        result = with_runtime(runtime, follow)
    except BaseException:
        for begun in seen:
            print_next(begun)
        raise
    print_outcome(progress, result, store)
    if not result.status.final:
        print_next(result.run_id)
    if as_json:
        print_json(result.to_json())
    else:
        print_answers(result)
    raise typer.Exit(exit_code(result.status))


def _from_stdin() -> str:
    return sys.stdin.buffer.read(4 * MAX_SIZE + 1).decode("utf-8-sig", "replace")
