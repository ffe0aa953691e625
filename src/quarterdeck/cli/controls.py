"""`quarterdeck freeze`, `unfreeze`, `freezes`, `writes` and `settle`."""

from __future__ import annotations

import json
import sys
from collections.abc import AsyncIterator, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Annotated

import typer

from quarterdeck.cli.loading import open_runtime, with_runtime
from quarterdeck.cli.options import (
    DEFAULT_STORE,
    ByOption,
    CallerOption,
    JsonOption,
    StoreOption,
    duration,
    person,
)
from quarterdeck.cli.output import (
    Part,
    as_text,
    call_text,
    command,
    print_json,
    print_table,
    progress,
    results,
    say,
    when,
)
from quarterdeck.core.callers import parse_caller
from quarterdeck.core.errors import UsageError
from quarterdeck.core.store import Freeze, LedgerEntry
from quarterdeck.core.text import count, one_line, printable
from quarterdeck.runtime import Runtime

ToolArgument = Annotated[str | None, typer.Argument(help="A write tool. By default, every write.")]
ReasonOption = Annotated[str, typer.Option(help="Why. It is recorded.")]

_TABLE_ROWS = 50
_PAGE = 1000  # entries of the ledger that are read at once


def freeze(
    tool: ToolArgument = None,
    reason: ReasonOption = "",
    force: Annotated[
        bool, typer.Option("--force", help="Freeze a tool that this store does not know yet.")
    ] = False,
    by: ByOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Stop writes in every process. Their runs pause, and keep their approvals."""
    if store == "memory://":
        raise UsageError("Nothing was frozen: no other process sees memory://. Give their --store.")

    async def work(runtime: Runtime) -> tuple[list[LedgerEntry], list[Freeze]]:
        in_flight = await runtime.freeze(tool, by=person(by), reason=reason, force=force)
        return in_flight, await runtime.freezes()

    in_flight, frozen = with_runtime(open_runtime(store), work)
    if as_json:
        flying = [entry.to_json() for entry in in_flight]
        print_json({"freezes": list(map(asdict, frozen)), "in_flight": flying})
    else:
        say(results, f"Froze {_scope(tool)}. {count(len(in_flight), 'write')} had already begun.")
        if in_flight:
            _print_writes(in_flight)
    if tool and force:
        say(progress, f"The name was not checked. Only a tool named exactly '{tool}' is stopped.")


def unfreeze(
    tool: ToolArgument = None,
    reason: ReasonOption = "",
    frozen_by: Annotated[
        str | None, typer.Option(help="Whose freeze to lift, if several people have made one.")
    ] = None,
    by: ByOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Lift a freeze. The runs that waited for it become due."""

    async def work(runtime: Runtime) -> tuple[bool, list[Freeze]]:
        before = await runtime.freezes()
        left = await runtime.unfreeze(tool, by=person(by), reason=reason, frozen_by=frozen_by)
        return any(each not in left for each in before), left

    was_lifted, left = with_runtime(open_runtime(store), work)
    if as_json:
        print_json({"freezes": list(map(asdict, left))})
        return
    is_still_frozen = any(each.tool == tool for each in left)
    whose = f" by {frozen_by or person(by)}" if is_still_frozen else ""
    did = "Lifted the" if was_lifted else "There was no"
    say(results, f"{did} freeze on {_scope(tool)}{whose}.")
    if left:
        say(results, "Still in force:")
        _print_freezes(left)
    if was_lifted and not is_still_frozen:
        resume = command(store, "resume", "MODULE:TEAM", "--all")
        say(progress, f"A server or a worker takes up the runs that waited. Or run: {resume}")


def freezes(
    lifted: Annotated[bool, typer.Option("--lifted", help="Also those that have ended.")] = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """List the freezes in force."""
    found = with_runtime(open_runtime(store), lambda runtime: runtime.freezes(lifted=lifted))
    if as_json:
        print_json(list(map(asdict, found)))
    elif found:
        _print_freezes(found)
    else:
        say(results, "Nothing is frozen.")


def writes(
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="From then, as 2026-03-01 or 2026-03-01T09:00Z."),
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="To just before then.")] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tool's.")] = None,
    caller: CallerOption = None,
    approved_by: Annotated[str | None, typer.Option(metavar="NAME", help="One approver's.")] = None,
    outcome: Annotated[
        str | None, typer.Option(help="ok, accepted, not_done, in_doubt or running.")
    ] = None,
    open_for: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Still accepted or in doubt after this long, as 12h."),
    ] = None,
    version: Annotated[
        str | None, typer.Option("--app-version", metavar="TEXT", help="Allowed by this version.")
    ] = None,
    changes: Annotated[
        bool, typer.Option("--changes", help="Print each write's origin, and all said of its end.")
    ] = False,
    after: Annotated[str | None, typer.Option(metavar="KEY", help="Start after this one.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="The most to list.")] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """List the ledger: the newest 50 writes as a table, or all, oldest first, as JSON or CSV.

    A date or time without a zone is local. CSV gives times in UTC.
    """
    if as_json and as_csv:
        raise UsageError("Give --json or --csv, not both.")
    start = _moment(since, "--since")
    end = _moment(until, "--until")
    who = parse_caller(caller, "--caller")
    age = None if open_for is None else duration(open_for, "--open-for")
    as_table = not (as_json or as_csv)

    async def page(runtime: Runtime, last: str | None, size: int) -> list[LedgerEntry]:
        return await runtime.writes(
            since=start,
            until=end,
            tool=tool,
            caller=who,
            approved_by=approved_by,
            outcome=outcome,
            version=version,
            open_for=age,
            after=last,
            limit=size,
            newest_first=as_table,
        )

    async def pages(runtime: Runtime) -> AsyncIterator[list[LedgerEntry]]:
        """A page at a time, so that a long ledger need not fit in memory."""
        left = limit or sys.maxsize
        last = after
        while found := await page(runtime, last, min(left, _PAGE)):
            yield found
            left -= len(found)
            last = found[-1].id

    async def print_all(runtime: Runtime) -> None:
        from quarterdeck.files.writing import ledger_csv

        await page(runtime, after, 1)  # so that a bad filter prints nothing
        texts = ledger_csv(lambda: pages(runtime)) if as_csv else _as_json(pages(runtime))
        async for text in texts:
            sys.stdout.buffer.write((printable(text) if sys.stdout.isatty() else text).encode())
        sys.stdout.flush()

    if not as_table:
        with_runtime(open_runtime(store), print_all)
        return
    rows = limit or _TABLE_ROWS
    found = with_runtime(open_runtime(store), lambda runtime: page(runtime, after, rows + 1))
    if found and changes:
        for entry in found[:rows]:
            _print_history(entry)
    elif found:
        _print_writes(found[:rows])
    else:
        say(results, "No writes match.")
    if len(found) > rows:
        say(progress, f"There are more. For the next page, add --after {found[rows - 1].id}")


def settle(
    key: Annotated[str, typer.Argument(help="The idempotency key, from `quarterdeck writes`.")],
    happened: Annotated[
        bool | None, typer.Option("--happened/--not-happened", help="What the provider says.")
    ] = None,
    reason: ReasonOption = "",
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="The provider's time. By default, now.")
    ] = None,
    by: ByOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Give the true end of a write, however late. The latest word wins, and nothing is retried."""
    if happened is None:
        raise UsageError("Check the provider, then pass --happened or --not-happened.")
    moment = _moment(at, "--at")
    entry = with_runtime(
        open_runtime(store),
        lambda r: r.settle(key, happened=happened, by=person(by), reason=reason, at=moment),
    )
    if as_json:
        print_json(entry.to_json())
        return
    _print_history(entry)
    if entry.outcome == "running":
        say(progress, "Its tool has not returned yet. This word is kept, and counts once it has.")
    elif entry.outcome != ("ok" if happened else "not_done"):
        say(progress, "This word is only recorded: a later word or a later try outranks it.")


async def _as_json(pages: AsyncIterator[list[LedgerEntry]]) -> AsyncIterator[str]:
    yield "["
    separator = "\n"
    async for page in pages:
        yield separator + ",\n".join(json.dumps(entry.to_json()) for entry in page)
        separator = ",\n"
    yield "\n]\n"


def _scope(tool: str | None) -> str:
    return "every write" if tool is None else f"'{tool}'"


def _moment(text: str | None, flag: str) -> datetime | None:
    try:
        return None if text is None else datetime.fromisoformat(text.strip())
    except ValueError:
        raise UsageError(
            f"{flag} takes a date or a time, as 2026-03-01 or 2026-03-01T09:00Z, not {text!r:.40}."
        ) from None


def _print_writes(entries: Sequence[LedgerEntry]) -> None:
    rows = [_cells(entry) for entry in entries]
    used = [name for name in rows[0] if any(row[name] for row in rows)]
    print_table(used, ([row[name] for name in used] for row in rows))


def _cells(entry: LedgerEntry) -> dict[str, Part]:
    return {
        "idempotency key": entry.idempotency_key,
        "time": when(entry.time),
        "outcome": (entry.outcome, "green" if entry.outcome == "ok" else "yellow"),
        "call": one_line(call_text(entry.tool, entry.args or {}), 120),
        "caller": "(erased)" if entry.erased else one_line(as_text(entry.caller or ""), 60),
        "approved by": one_line(", ".join(entry.approvers), 120),
        "confirmed by": one_line(entry.confirmed_by or "", 60),
        "version": one_line(entry.version, 60),
    }


def _print_history(entry: LedgerEntry) -> None:
    cells = _cells(entry)
    say(results, (entry.id, "bold"), "  ", cells.pop("outcome"), "  ", cells.pop("call"))
    del cells["idempotency key"]
    cells |= {"run": entry.run_id or "", "model": entry.model, "prompts": entry.prompts}
    for label, value in cells.items():
        if value:
            say(results, (f"  {label}: ", "dim"), value)
    for change in entry.changes:
        said = "closed its report" if change.source == "resolve" else f"said {change.outcome}"
        as_of = f", as of {when(change.at)}" if when(change.at) != when(change.time) else ""
        why = f" ({one_line(change.reason, 400)})" if change.reason else ""
        say(results, (f"  {when(change.time)}: ", "dim"), f"{change.by} {said}{as_of}{why}")


def _print_freezes(found: Sequence[Freeze]) -> None:
    def lifted(each: Freeze) -> str:
        why = f": {each.lifted_reason}" if each.lifted_reason else ""
        return "" if each.until is None else f"{when(each.until)} by {each.lifted_by}{why}"

    rows = ((_scope(f.tool), when(f.since), f.by, f.reason, lifted(f)) for f in found)
    print_table(("frozen", "since", "by", "reason", "lifted"), rows)
