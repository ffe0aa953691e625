"""Asking a provider how a write ended, through its tool's `reconcile=`."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from quarterdeck.core.errors import (
    BadValue,
    Conflict,
    NotDone,
    NotFound,
    TeamChanged,
    describe,
    describe_failure,
)
from quarterdeck.core.store import Change, LedgerEntry, WriteOutcome, WriteQuery, WriteRow
from quarterdeck.journal import kinds, views, words
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot
from quarterdeck.kernel import roster, settling
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.services import Services
from quarterdeck.stores.archive import every_write
from quarterdeck.tools import arguments
from quarterdeck.tools.context import Arguments, Context
from quarterdeck.tools.tool import Accepted, Tool, own_copy
from quarterdeck.tools.verdicts import Verdict
from quarterdeck.values.codec import decode, loads
from quarterdeck.values.kept import Kept, keep_result

if TYPE_CHECKING:
    from quarterdeck.kernel.session import Sessions

_log = logging.getLogger("quarterdeck")
_AT_ONCE = 8  # questions to providers
_SWEEP_EVERY = 1.0  # seconds


class Found(NamedTuple):
    """What a provider said. There is a `result` unless the write was not done."""

    outcome: WriteOutcome
    result: Kept | None = None
    reason: str = ""


async def ask(services: Services, tool: Tool, context: Context, args: Arguments) -> Found | None:
    """None if the tool cannot ask, or the provider cannot tell yet."""
    if tool.reconcile is None:
        return None
    asking = services.threads.call(tool.reconcile, context, own_copy(args), tool.timeout)
    value, error, late = await asking
    if isinstance(error, NotDone):
        return Found("not_done", reason=describe_failure(error))
    try:
        if error is None:
            return _found(tool, value)
        why = f"it gave no answer in {tool.timeout:g} s" if late else describe_failure(error)
    except ValueError as nonsense:
        why = str(nonsense)
    _log.warning(
        "The reconcile= of '%s' could not tell how the write %s ended, and is asked again: %s",
        tool.name,
        context.idempotency_key,
        why,
    )
    return None


def _found(tool: Tool, value: object) -> Found:
    """Raises ValueError for what is no result. A forgotten `return` must not mean "it happened"."""
    result = value.result if isinstance(value, Accepted) else value
    if value is None or value is False or isinstance(value, Verdict | BaseException | type):
        raise ValueError(
            f"it returned {value!r:.80}. Return the write's result or qd.Accepted(...), or raise "
            "qd.NotDone."
        )
    try:
        kept = keep_result(result, tool.returns)
    except BadValue as error:
        raise ValueError(f"its {error}") from None
    return Found("accepted" if isinstance(value, Accepted) else "ok", kept)


def context_of(record: Record, services: Services, call: CallSlot) -> Context:
    approvers = tuple(call.intent["approvers"]) if call.intent else ()
    return views.context(
        record, services.deps, call.agent, call.name, call.idempotency_key, approvers
    )


class Reconciler:
    """Asks about the writes of one team, or of the guards with one name, that have not ended."""

    def __init__(self, sessions: Sessions, team: Team) -> None:
        self._sessions = sessions
        self._store = sessions.store
        self._team = team
        held = (tool for each in roster.walk(team) for tool in roster.tools_of(each))
        self._tools: Mapping[str, Tool] = {tool.name: tool for tool in held if tool.writes}
        self._query = WriteQuery(teams=(team.name,))

    async def sweep(self, everything: bool) -> list[LedgerEntry]:
        """Check the writes that are due, or else `everything`, and give those that changed."""
        turns = asyncio.Semaphore(_AT_ONCE)

        async def in_turn(row: WriteRow) -> WriteRow | None:
            async with turns:
                with contextlib.suppress(Conflict, NotFound, TeamChanged):  # it is another's
                    return await self._check(row)
            return None

        checked = await asyncio.gather(*map(in_turn, await self._candidates(everything)))
        return [row.read() for row in checked if row is not None]

    async def sweep_forever(self) -> None:
        """A write whose provider hangs holds up no other, since it is no longer due."""
        sweeps: set[asyncio.Task[None]] = set()

        async def sweep(everything: bool) -> None:
            try:
                await self.sweep(everything)
            except Exception as error:
                _log.error("Could not ask about the writes that are open. %s", describe(error))

        everything = True  # some may be from before their tool could ask
        try:
            while self._tools:
                if len(sweeps) < _AT_ONCE:
                    sweeps.add(task := asyncio.create_task(sweep(everything)))
                    task.add_done_callback(sweeps.discard)
                    everything = False
                await asyncio.sleep(_SWEEP_EVERY)
        finally:
            for task in list(sweeps):
                task.cancel()

    async def _candidates(self, everything: bool) -> list[WriteRow]:
        queries = [
            replace(self._query, is_watched=True, due_by=None if everything else time.time())
        ]
        if everything:
            queries += [replace(self._query, outcome=each) for each in ("accepted", "in_doubt")]
        if kinds.GUARD_MARK in getattr(self._team, "shape", ()):  # nothing resumes its dead runs
            queries.append(replace(self._query, outcome="running"))
        rows = {row.key: row for each in queries async for row in every_write(self._store, each)}
        now = time.time()
        return [
            row
            for row in rows.values()
            if row.tool in self._tools and (everything or (row.check_at or 0) <= now)
        ]

    async def _check(self, seen: WriteRow) -> WriteRow | None:
        """The row, if its outcome has changed."""
        store, tool = self._store, self._tools[seen.tool]
        if (run := await settling.run_of(store, seen)) is not None:
            await self._sessions.own_runs.check(self._team, run)
        if settling.is_being_tried(seen, run) or seen.key in Services.writing:
            return None
        row = await settling.tell(store, seen.key, None)
        began = time.time()
        can_ask = tool.reconcile is not None and row.args is not None
        should_ask = can_ask and words.is_worth_asking(row, began)
        # Storing the next time claims this one, so that several servers ask once.
        later = row._replace(check_at=words.next_check(row.tried_at, began) if should_ask else None)
        is_ours = row.check_at == seen.check_at or row.outcome != seen.outcome
        if is_ours and later != row and await store.amend(row, later, None, None) and should_ask:
            row = await self._ask(tool, later, began)
        return row if row.outcome != seen.outcome else None

    async def _ask(self, tool: Tool, row: WriteRow, began: float) -> WriteRow:
        services = self._sessions.services
        try:
            context, stored = await self._as_it_was_made(row)
            args = arguments.restore(tool, stored)
        except BadValue as error:
            _log.warning("The write %s cannot be asked about. %s", row.key, error)
            return row
        if (found := await ask(services, tool, context, args)) is None:
            return row
        # A provider may not list a write yet, so after doubt its no is not the last word.
        may_have = found.outcome == "not_done" and (row.is_open or bool(row.may_have))
        if (found.outcome, may_have) == (row.outcome, row.may_have):
            if not words.may_change(row, began):  # it has confirmed one of two words
                await self._store.amend(row, row._replace(check_at=None), None, None)
            return row
        word = Change(
            outcome=found.outcome,
            source="reconcile",
            by="reconcile",
            reason=settling.reason_text(found.reason),
            time=time.time(),
            at=began,
            may_have=may_have,
        )
        return await settling.tell(self._store, row.key, word, found.result)

    async def _as_it_was_made(self, row: WriteRow) -> tuple[Context, Kept]:
        services = self._sessions.services
        with contextlib.suppress(NotFound):
            record = await self._sessions.read(row.run_id or "")
            if (call := record.call_with(row.key)) is not None:
                return context_of(record, services, call), call.args
        approvers = tuple(loads(row.approvers))
        context = Context(
            run_id=row.run_id or "",
            caller=decode(loads(row.caller or "null")),
            deps=services.deps,
            idempotency_key=row.key,
            tool=row.tool,
            approved_by=approvers[-1] if approvers else None,
            approvers=approvers,
        )
        return context, Kept(loads(row.args or "{}"))
