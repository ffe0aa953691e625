"""Freezing, unfreezing and reading the ledger, with the application's arguments checked."""

from __future__ import annotations

import asyncio
import math
import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import get_args

from quarterdeck.core.errors import Conflict, CorruptJournal, NotFound, UsageError
from quarterdeck.core.store import Freeze, LedgerEntry, RunQuery, Store, WriteOutcome, WriteQuery
from quarterdeck.core.text import check_name, one_line
from quarterdeck.journal import kinds
from quarterdeck.journal.slots import is_same_person
from quarterdeck.tools.tool import DEFINED_WRITES, Tool

Moment = datetime | date | float

_PAGE = 500
_RECENT_RUNS = 500  # whose teams are searched for a tool that has never written
_WRITE_TOOL = re.compile(r" write tool '([^']+)'$")  # as a message's `shape` names one


async def freeze(
    store: Store,
    tool: str | Tool | None,
    by: str,
    reason: str,
    force: bool,
    declared: Collection[str] = (),
) -> list[LedgerEntry]:
    """`declared` are a server's own write tools, for the error to list with those in the store."""
    name = tool_name(tool)
    signature = _signature(by, reason)
    if isinstance(tool, Tool) and not tool.writes:
        raise UsageError(f"Nothing was frozen: '{name}' only reads, and a freeze stops writes.")
    if isinstance(tool, str) and not force and tool not in DEFINED_WRITES:
        await _check_write_tool(store, tool, declared)
    await store.freeze(name, *signature)
    # A write can go from running to in doubt between the reads, and not back while it is frozen.
    found = {
        entry.id: entry
        for outcome in ("running", "in_doubt")
        for entry in await writes(store, WriteQuery(tool=name, outcome=outcome), None)
    }
    return sorted(found.values(), key=lambda entry: entry.time)


async def _check_write_tool(store: Store, name: str, declared: Collection[str]) -> None:
    """Refuse a name that is not in the ledger, a recent run's team or an open item."""
    if await store.writes(WriteQuery(tool=name, limit=1)):
        return
    known = set(declared)
    for run in await store.runs(RunQuery(limit=_RECENT_RUNS)):
        with suppress(NotFound, CorruptJournal):  # one run must not stand in the way of a freeze
            if message := await store.last_event(run.run_id, kinds.MESSAGE.name, ""):
                parts = map(_WRITE_TOOL.search, message.data.get("shape", ()))
                known |= {part[1] for part in parts if part}
        if name in known:
            return
    # A team's code may call a tool that the team does not declare.
    known |= {item.tool for item in await store.pending(limit=_PAGE) if item.tool}
    if name not in known:
        listed = ", ".join(sorted(known)) or "none"
        raise UsageError(
            f"Nothing was frozen, and writes go on: no write tool named '{name}' is known here. "
            f"Known write tools: {listed}. Give one of them, or no name to stop every write. If "
            "the name is right and the tool is new, freeze it with force=True, or --force."
        )


async def unfreeze(
    store: Store,
    tool: str | Tool | None,
    by: str,
    reason: str,
    frozen_by: str | None,
    since: float | None = None,
) -> list[Freeze]:
    """Lift one person's freezes of this tool, or only the one that began at `since`."""
    name = tool_name(tool)
    by, reason = _signature(by, reason)
    made = [each for each in await store.freezes() if each.tool == name]
    chosen = [each for each in made if each.until is None and since in (None, each.since)]
    if frozen_by is not None:
        check_name(frozen_by, "frozen_by")
    elif chosen and since is None:
        frozen_by = _whose_to_lift(made, by)
    for each in chosen:
        if frozen_by is None or is_same_person(each.by, frozen_by):
            await store.unfreeze(each, by, reason)
    return await freezes(store, lifted=False)


def _whose_to_lift(made: Sequence[Freeze], by: str) -> str:
    """One's own, or else those of the only person who has any in force."""
    standing = [each for each in made if each.until is None]
    # One's own counts even once it is lifted, or unfreezing twice would lift a colleague's.
    alongside = (each for each in made if each.until is None or each.until > standing[0].since)
    if any(is_same_person(each.by, by) for each in alongside):
        return by
    if all(is_same_person(each.by, standing[0].by) for each in standing):
        return standing[0].by
    people = ", ".join(dict.fromkeys(each.by for each in standing))
    raise Conflict(
        f"Nothing was lifted, because several people have frozen this: {people}. Say whose "
        "freeze to lift, with frozen_by or --frozen-by."
    )


async def freezes(store: Store, lifted: bool) -> list[Freeze]:
    found = await store.freezes()
    return [each for each in found if lifted or each.until is None]


async def writes(store: Store, query: WriteQuery, limit: int | None) -> list[LedgerEntry]:
    if query.outcome not in (None, *get_args(WriteOutcome)):
        known = ", ".join(get_args(WriteOutcome))
        raise UsageError(f"Unknown outcome {query.outcome!r:.40}. Use one of: {known}.")
    for name in ("approved_by", "run_id", "after", "version"):
        if not isinstance(value := getattr(query, name), str | None):
            raise UsageError(f"{name} must be text, not {value!r:.80}.")
    if not isinstance(limit, int | None):
        raise UsageError(f"limit must be a whole number or None, not {limit!r:.80}.")
    found: list[LedgerEntry] = []
    while (size := _PAGE if limit is None else min(_PAGE, limit - len(found))) > 0:
        page = await store.writes(replace(query, limit=size))
        found += [row.read() for row in page]
        if len(page) < size:
            break
        query = replace(query, after=page[-1].key)
        await asyncio.sleep(0)  # a SQLite store answers without yielding
    return found


def unsettled(query: WriteQuery, open_for: timedelta | float | None) -> WriteQuery:
    """The query, for only the writes that began at least this long ago and have not ended."""
    if open_for is None:
        return query
    until = time.time() - duration(open_for, "open_for")
    if query.until is not None:
        until = min(until, query.until)
    return replace(query, until=until, is_unsettled=True)


def duration(given: timedelta | float, what: str) -> float:
    age = given.total_seconds() if isinstance(given, timedelta) else given
    if type(age) not in (int, float) or not 0 <= age < math.inf:
        raise UsageError(f"{what} must be a timedelta or seconds, 0 or more, not {age!r:.80}.")
    return age


def tool_name(tool: str | Tool | None) -> str | None:
    name = tool.name if isinstance(tool, Tool) else tool
    if name is not None and not (isinstance(name, str) and re.fullmatch(r"[\w-]{1,64}", name)):
        raise UsageError(f"{name!r:.80} is not a tool's name. Give one, or none for every write.")
    return name


def team_names(team: str | Collection[str] | None) -> tuple[str, ...]:
    if team is None:
        return ()
    names = team if isinstance(team, Collection) and not isinstance(team, str) and team else [team]
    return tuple(check_name(name, "team") for name in names)


def seconds(moment: Moment | None, what: str) -> float | None:
    """Unix seconds. A date is its midnight, and without a zone a time is local."""
    if isinstance(moment, date):
        moment = moment if isinstance(moment, datetime) else datetime(*moment.timetuple()[:3])
        try:
            return moment.timestamp()
        except (ValueError, OverflowError):  # before or after all that a clock can show
            return math.copysign(1e18, moment.year - 1970)
    if moment is not None and not (type(moment) in (int, float) and abs(moment) < 1e18):
        raise UsageError(f"{what} must be a datetime, a date or Unix seconds, not {moment!r:.80}.")
    return None if moment is None else float(moment)


def _signature(by: str, reason: str) -> tuple[str, str]:
    return check_name(by, "by (the name of the person who decides)"), one_line(
        str(reason or ""), 2000
    )
