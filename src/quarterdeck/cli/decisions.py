"""`quarterdeck approvals`, `approve`, `reject`, `withdraw`, `resolve` and `answer`."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Annotated

import typer

from quarterdeck.cli.loading import open_runtime, with_runtime
from quarterdeck.cli.options import (
    DEFAULT_STORE,
    ByOption,
    JsonOption,
    StoreOption,
    json_or_text,
    listed,
    person,
)
from quarterdeck.cli.output import (
    command,
    needs_text,
    print_json,
    print_pending,
    progress,
    results,
    say,
)
from quarterdeck.core.callers import pairs
from quarterdeck.core.errors import NotAllowed, UsageError
from quarterdeck.core.results import Pending
from quarterdeck.journal.timeline import is_guarded
from quarterdeck.journal.words import ITEM_KINDS, parse_item_id
from quarterdeck.runtime import Runtime
from quarterdeck.values.codec import shown

ItemArgument = Annotated[str, typer.Argument(metavar="ID", help="From `quarterdeck approvals`.")]
RoleOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A role that you hold, if the item asks for one."),
]


def approvals(
    run_id: Annotated[str | None, typer.Option("--run", help="Only this run's.")] = None,
    after: Annotated[str | None, typer.Option(help="Start after this item.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 50,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """List what waits for a person: approvals, confirmations, questions, and writes to check."""
    items = with_runtime(
        open_runtime(store), lambda runtime: runtime.pending(run_id, after=after, limit=limit)
    )
    if as_json:
        print_json(shown(list(items)))
    elif not items:
        say(results, "Nothing is waiting.")
    else:
        for item in items:
            print_pending(results, item, store)
    if len(items) == limit:
        say(progress, f"There may be more: add --after {items[-1].id}")


def approve(
    item: ItemArgument,
    args: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Change an argument. Repeatable, or JSON."),
    ] = None,
    role: RoleOption = None,
    by: ByOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Approve one call, as it is or with changed arguments, or confirm one for the user."""
    edit = pairs(args, "--args")
    roles = listed(role)

    async def decide(runtime: Runtime) -> Pending:
        async with _naming_the_option(runtime, item, roles):
            return await runtime.approve(item, by=person(by), args=edit, roles=roles)

    _decide("Approved", decide, store, as_json)


def reject(
    item: ItemArgument,
    reason: Annotated[str, typer.Option(help="The model is told this.")] = "",
    by: ByOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Refuse one call, or decline one for the user."""
    _decide("Rejected", lambda r: r.reject(item, by=person(by), reason=reason), store, as_json)


def withdraw(
    item: ItemArgument,
    by: ByOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Take back a waiting call for the user, even an approved one."""
    _decide("Withdrew", lambda r: r.withdraw(item, by=person(by)), store, as_json)


def resolve(
    item: ItemArgument,
    happened: Annotated[
        bool | None,
        typer.Option("--happened/--not-happened", help="What the receiving system shows."),
    ] = None,
    result: Annotated[
        str | None, typer.Option(help="What the tool would have returned: text or JSON.")
    ] = None,
    retry: Annotated[bool, typer.Option(help="Try again, if it did not happen.")] = True,
    role: RoleOption = None,
    by: ByOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Say whether a write in doubt happened, or close the report of one that ended otherwise."""
    if happened is None and not parse_item_id(item):
        raise UsageError("Check the receiving system, then pass --happened or --not-happened.")
    value = None if result is None else json_or_text(result)
    roles = listed(role)

    async def decide(runtime: Runtime) -> Pending:
        async with _naming_the_option(runtime, item, roles):
            return await runtime.resolve(
                item, happened=happened, result=value, retry=retry, by=person(by), roles=roles
            )

    _decide("Resolved", decide, store, as_json)


def answer(
    item: ItemArgument,
    text: Annotated[str, typer.Argument(help="The answer.")],
    by: ByOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Answer a question that a run asked."""
    _decide("Answered", lambda r: r.answer(item, text, by=person(by)), store, as_json)


@asynccontextmanager
async def _naming_the_option(
    runtime: Runtime, item_id: str, roles: list[str]
) -> AsyncIterator[None]:
    """A refusal for want of a role says how to give one."""
    try:
        yield
    except NotAllowed as error:
        if (await runtime.store.item(item_id)).role in (None, *roles):
            raise
        raise UsageError(f"{error} If you hold that role, say so with --role.") from None


def _decide(
    done: str, decide: Callable[[Runtime], Awaitable[Pending]], store: str, as_json: bool
) -> None:
    async def main() -> tuple[Pending, Pending | None, bool]:
        async with open_runtime(store) as runtime:
            item = await decide(runtime)
            if item.kind in ITEM_KINDS:  # its run may be gone
                return item, None, False
            waiting = await runtime.pending(item.run_id, limit=10_000)
            still_open = next((each for each in waiting if each.id == item.id), None)
            [first] = await runtime.events(item.run_id, limit=1)
            return item, still_open, is_guarded(first)

    item, still_open, guarded = asyncio.run(main())
    if as_json:
        print_json(shown(item))
        return
    if item.kind in ITEM_KINDS:  # no run waited for it
        say(results, f"{done} {item.id}.")
        return
    if item.kind == "confirmation":
        done = {"Approved": "Confirmed", "Rejected": "Declined"}.get(done, done)
    say(results, f"{done} {item.id} of run {item.run_id}.")
    if still_open:
        so_far = len(still_open.approved_by)
        say(results, f"It still waits: it needs {needs_text(still_open)}, and has {so_far}.")
        return
    if guarded:
        say(progress, "It is a guarded run, which goes on when your application resumes its agent.")
        return
    resume = command(store, "resume", "MODULE:TEAM", item.run_id)
    say(progress, "A server or worker now goes on with it. Without one: ", (resume, "cyan"))
