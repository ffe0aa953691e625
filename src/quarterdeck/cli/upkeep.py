"""`quarterdeck check`, `prune`, `erase`, `export` and `import`, and `resume --all`."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quarterdeck.cli.loading import load_team, open_runtime, with_runtime
from quarterdeck.cli.options import (
    DEFAULT_STORE,
    ByOption,
    JsonOption,
    StoreOption,
    TeamArgument,
    duration,
    person,
)
from quarterdeck.cli.output import print_json, print_outcome, progress, results, say
from quarterdeck.core.callers import parse_caller
from quarterdeck.core.errors import QuarterdeckError, RunBusy, UsageError
from quarterdeck.core.limits import Limits
from quarterdeck.core.outages import outages_allowed
from quarterdeck.core.results import Status
from quarterdeck.core.text import count
from quarterdeck.guard.guarded import GATEWAY
from quarterdeck.kernel.roster import Team, tools_of, walk
from quarterdeck.runtime import Runtime
from quarterdeck.tools.subjects import describe_subject
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json

if TYPE_CHECKING:
    from quarterdeck.stores.transfer import Transferred


_RESUMED_AT_ONCE = 8


def prune(
    older_than: Annotated[
        str, typer.Option(metavar="AGE", help="Time since a run ended, as 30d, 12h or 2w.")
    ],
    team: Annotated[str | None, typer.Option(metavar="NAME", help="Only this team's runs.")] = None,
    stopped: Annotated[
        bool, typer.Option("--stopped", help="Also failed, blocked and exhausted runs.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Remove old completed and cancelled runs. Their ids can never run again."""
    seconds = duration(older_than, "--older-than")
    removed = with_runtime(
        open_runtime(store), lambda r: r.prune(seconds, team=team, stopped=stopped, dry_run=dry_run)
    )
    if as_json:
        print_json({"removed": removed, "dry_run": dry_run})
    else:
        say(results, f"{'Would remove' if dry_run else 'Removed'} {count(removed, 'run')}.")


def erase(
    caller: Annotated[
        list[str],
        typer.Option(metavar="NAME=VALUE", help="The whole caller, as given to its runs. Or JSON."),
    ],
    partial: Annotated[
        bool, typer.Option("--partial", help="Also callers that have other fields besides these.")
    ] = False,
    leave_near: Annotated[
        bool, typer.Option("--leave-near", help="Do not fail if nearly equal callers are left.")
    ] = False,
    by: ByOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Cancel and remove all of one caller's runs, and clear the caller from the ledger."""
    who = parse_caller(caller, "--caller")
    erased = with_runtime(
        open_runtime(store),
        lambda runtime: runtime.erase(who, by=person(by), partial=partial, leave_near=leave_near),
    )
    if as_json:
        print_json(asdict(erased))
    else:
        say(results, f"Erased {count(erased.removed, 'run')}.")
    if erased.writes:
        say(progress, f"Cleared the caller from {count(erased.writes, 'write')} in the ledger.")
    if erased.near:
        say(progress, f"Left {count(erased.near, 'run')} whose caller is nearly the same.")
    elif not (erased.removed or erased.kept or erased.writes):
        say(progress, "No run or write has this caller. Check its fields' names and values.")
    for run_id in erased.kept:
        say(progress, f"Kept {run_id}: it has a write in doubt, or is still stopping.")
    if erased.kept:
        say(progress, "Resolve what `quarterdeck approvals` lists for them, then erase again.")
        raise typer.Exit(1)


def export(
    file: Annotated[Path, typer.Argument(help="A new JSON Lines file.")],
    run_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="By default, all of them.")
    ] = None,
    move: Annotated[
        bool, typer.Option("--move", help="Retire them here, so that they go on only there.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Write runs to a file, for another store to import."""
    done = with_runtime(
        open_runtime(store), lambda runtime: runtime.export_runs(file, run_ids or None, move=move)
    )
    _report("Exported", done, as_json)


def import_(
    file: Annotated[Path, typer.Argument(help="What `quarterdeck export` wrote.")],
    take_over: Annotated[
        bool,
        typer.Option(
            "--take-over",
            help="No other store will run these, so let them go on here.",
        ),
    ] = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Add the runs of an export to this store."""
    if store == "memory://":
        raise UsageError("A memory:// store would lose the runs as this command ends. Use another.")
    done = with_runtime(
        Runtime(store), lambda runtime: runtime.import_runs(file, take_over=take_over)
    )
    _report("Imported", done, as_json)


def resume_all(
    runtime: Runtime, team: Team | list[Tool], limits: Limits | None, store: str, as_json: bool
) -> int:
    """Ask about open writes, resume each run that is due, and give the exit code.

    A run that cannot go on stops no other. For tools it only asks, since their runs go on in a
    guard's application or a gateway.
    """
    outcomes: list[Json] = []

    async def resume_each(team: Team, run_ids: list[str]) -> None:
        while run_ids:
            run_id = run_ids.pop()
            try:
                result = await runtime.resume(team, run_id, limits=limits, retry=False)
            except RunBusy:
                say(progress, f"Another process has taken {run_id}.")
            except QuarterdeckError as error:
                say(progress, ("Error: ", "bold red"), str(error))
                outcomes.append({"run_id": run_id, "status": "error", "reason": str(error)})
            else:
                print_outcome(progress, result, store)
                outcomes.append(result.to_json())

    async def resume_due(runtime: Runtime) -> None:
        ended = await runtime.reconcile(team)  # first, since a doubt's end makes its run due
        if isinstance(team, list):
            ended += await runtime.reconcile(team, name=GATEWAY)
        for entry in ended:
            say(progress, f"The write {entry.id} of '{entry.tool}' is now {entry.outcome}.")
        if isinstance(team, list):
            return
        run_ids = list(reversed(await runtime.due(team)))
        await asyncio.gather(*(resume_each(team, run_ids) for _ in range(_RESUMED_AT_ONCE)))

    with_runtime(runtime, resume_due)
    statuses = [outcome["status"] for outcome in outcomes]
    if as_json:
        print_json(outcomes)
    else:
        say(results, f"Resumed {count(len(statuses) - statuses.count('error'), 'run')}.")
    return int("error" in statuses or Status.FAILED in statuses)


def _report(verb: str, done: Transferred, as_json: bool) -> None:
    if as_json:
        print_json(asdict(done))
    else:
        say(results, f"{verb} {count(done.copied, 'run')}.")
    if done.held:
        say(
            progress,
            f"Holding {count(done.held, 'run')}, which the old store may still run. To go on here, "
            "export with --move, or stop using that store and import again with --take-over.",
        )
    for run_id, why in done.skipped.items():
        say(progress, f"Skipped {run_id}: {why}.")
    if done.skipped:
        raise typer.Exit(1)


def check(
    target: TeamArgument, store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False
) -> None:
    """List each write's subject, and the runs that this code could not take up. Runs no tool."""
    open_runtime(store)
    with outages_allowed() as outages:
        loaded = load_team(target)
    name = loaded.team.name

    async def find() -> tuple[Mapping[str, str], bool]:
        async with loaded.runtime(store) as runtime:
            return await runtime.check(loaded.team), bool(await runtime.runs(team=name, limit=1))

    stranded, has_runs = asyncio.run(find())
    tools = (tool for each in walk(loaded.team) for tool in tools_of(each) if tool.writes)
    subjects = {tool.name: describe_subject(tool) for tool in tools}
    for tool, subject in () if as_json else subjects.items():
        say(results, f"The subject of '{tool}': {subject}.")
    for outage in outages:
        say(progress, (outage, "yellow"))
    if as_json:
        found = {"team": name, "stranded": dict(stranded), "subjects": subjects}
        print_json(found | ({"unchecked": outages} if outages else {}))
    elif stranded:
        for reason in stranded.values():
            say(results, reason)
        say(results, f"This code would strand {count(len(stranded), 'run')} of '{name}'.")
    elif has_runs:
        proviso = ", if the tools of each server that is down have not changed" if outages else ""
        say(results, f"This code can take up every unfinished run of '{name}'{proviso}.")
    else:
        say(results, f"The store has no run of '{name}'. A renamed team takes up no earlier run.")
    raise typer.Exit(1 if stranded else 0)
