"""The half of a `Runtime` that runs no team: deciding on, reading and removing stored runs."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from quarterdeck.core.callers import wanted_fields
from quarterdeck.core.errors import UsageError
from quarterdeck.core.events import Event
from quarterdeck.core.results import Pending, Result, Status
from quarterdeck.core.store import Freeze, LedgerEntry, RunInfo, RunQuery, WriteQuery
from quarterdeck.core.text import check_name
from quarterdeck.kernel import decisions, settling
from quarterdeck.kernel.leases import has_died
from quarterdeck.kernel.lifecycle import Lifecycle
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.session import Sessions
from quarterdeck.stores import archive, controls
from quarterdeck.tools.tool import Tool

if TYPE_CHECKING:
    from quarterdeck.stores.transfer import Transferred


class Operations:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._lifecycle = Lifecycle(sessions)
        self._store = sessions.store
        self._services = sessions.services
        self._is_open = False

    async def approve(
        self,
        item_id: str,
        *,
        by: str,
        args: Mapping[str, Any] | None = None,
        roles: Collection[str] = (),
        reason: str | None = None,
    ) -> Pending:
        """Approve or confirm one call. `roles` are those that `by` has.

        `args` replace those of the call's arguments that they name. `reason` is the policy's
        reason for the edited call, if the approver was shown it.

        Arguments that are sent back unchanged, also as plain JSON, are no edit.

        An edit changes only what differs, even if a whole object is sent back, and outranks the
        supervisor's sign-off. One that fails the tool's schema, or that a validator turns into
        another value, comes back as a new item on resume. Raises `NotAllowed` without the item's
        role, or if a role or several approvers are asked for and `by` is the run's `origin`. Raises
        `AlreadyDecided` for a second decision.
        """
        await self._open()
        return await decisions.approve(self._store, item_id, by, args, roles, reason)

    async def reject(self, item_id: str, *, by: str, reason: str = "") -> Pending:
        """Refuse or decline one call. The model is given the reason."""
        await self._open()
        return await decisions.reject(self._store, item_id, by, reason)

    async def withdraw(self, item_id: str, *, by: str) -> Pending:
        """Take back the call of an approval or confirmation, even an approved one.

        Raises `Conflict` once its intent is stored, and `RunBusy` while the run is working.
        """
        check_name(by, "by")
        await self._open()
        item = await self._store.item(_checked_id(item_id))
        await self._lifecycle.withdraw(item, by)
        return item

    async def resolve(
        self,
        item_id: str,
        *,
        by: str,
        happened: bool | None = None,
        result: Any = None,
        retry: bool = True,
        roles: Collection[str] = (),
    ) -> Pending:
        """Say whether a write in doubt happened, and if so what it would have returned.

        One that did not happen goes through the gate again on resume, unless `retry` is False.
        Raises `NotAllowed` unless `roles` has the role that the write's approval took.

        An item of kind `failed_write` or `overruled` is closed, and needs only `by`.
        """
        await self._open()
        return await decisions.resolve(self._store, item_id, by, happened, result, retry, roles)

    async def settle(
        self,
        key: str,
        *,
        happened: bool,
        by: str,
        reason: str = "",
        at: controls.Moment | None = None,
    ) -> LedgerEntry:
        """Give the true end of the write with this idempotency key, however late.

        `at` is the provider's time, by default now. The latest word wins, and word from before the
        write's latest try can only confirm one that is accepted or was not found. Saying the same
        twice changes nothing, and nothing is tried again. An unknown key raises `NotFound`.
        """
        moment = controls.seconds(at, "at")
        await self._open()
        return await settling.settle(self._store, key, happened, by, reason, moment)

    async def answer(self, item_id: str, text: str, *, by: str, key: str = "") -> Pending:
        """Answer a question. `key` is journaled, so that a resent answer can be recognised."""
        await self._open()
        return await decisions.answer(self._store, item_id, by, text, key)

    async def cancel(self, run_id: str, *, by: str = "application") -> None:
        """Stop a run for good, in whichever process it is running.

        If this runtime is running it, it has ended by the time that this returns.
        """
        await self._open()
        await self._lifecycle.cancel(_checked_id(run_id), check_name(by, "by"))

    async def result(self, run_id: str, team: Team | None = None) -> Result:
        """How a run stands, without advancing it. With `team`, the output has its return type."""
        await self._open()
        return await self._lifecycle.result(_checked_id(run_id), team)

    async def events(
        self, run_id: str, *, after: int = 0, limit: int | None = None
    ) -> Sequence[Event]:
        """A run's journal, from the event after `seq` number `after`, up to `limit` events."""
        await self._open()
        limit = limit and max(limit, 0)
        return await self._store.events(_checked_id(run_id), after, limit)

    async def runs(
        self,
        *,
        team: str | None = None,
        status: str | None = None,
        origin: str | None = None,
        search: str | None = None,
        caller: Any = None,
        after: str | None = None,
        limit: int = 50,
    ) -> Sequence[RunInfo]:
        """Runs, newest first. For the next page, pass the last run's id as `after`.

        `caller` matches the runs whose caller has these fields, whatever others it has, ignoring
        case and outer spaces. Text matches the value of any field.
        """
        query = await self._run_query(team, status, origin, search, caller)
        return await self._store.runs(replace(query, after=after, limit=max(limit, 0)))

    async def count_runs(
        self,
        *,
        team: str | None = None,
        status: str | None = None,
        origin: str | None = None,
        search: str | None = None,
        caller: Any = None,
    ) -> int:
        """How many runs `runs` would list, on all pages."""
        query = await self._run_query(team, status, origin, search, caller)
        return await self._store.count_runs(query)

    async def pending(
        self, run_id: str | None = None, *, after: str | None = None, limit: int = 100
    ) -> Sequence[Pending]:
        """What waits for a person, oldest first. For the next page, pass the last id as `after`.

        Items that have expired are left out. Those that report how a write ended come first.
        """
        await self._open()
        return await self._store.pending(run_id, after, max(limit, 0))

    async def due(self, team: Team) -> Sequence[str]:
        """The runs that need only a `resume`: queued, decided, expired, or whose process died."""
        await self._open()
        held = archive.every_run(self._store, RunQuery(team.name, Status.RUNNING))
        dead = [run async for run in held if has_died(run.holder or "")]
        own_runs = self._sessions.own_runs
        orphans = [run.run_id for run in await own_runs.among(team, dead)]
        return list(dict.fromkeys([*orphans, *await own_runs.due(team, 2**31 - 1)]))

    async def freeze(
        self, tool: str | Tool | None = None, *, by: str, reason: str = "", force: bool = False
    ) -> list[LedgerEntry]:
        """Stop a tool's writes, or every write, in all processes. Runs that reach one pause.

        Returns the writes that had begun, and are running or in doubt. From then on, not even an
        idempotent retry begins.

        A name that neither this program nor the store knows as a write tool's raises `UsageError`,
        and freezes nothing, unless you pass `force=True`.
        """
        await self._open()
        return await controls.freeze(self._store, tool, by, reason, force)

    async def unfreeze(
        self,
        tool: str | Tool | None = None,
        *,
        by: str,
        reason: str = "",
        frozen_by: str | None = None,
    ) -> list[Freeze]:
        """Lift the freeze that was made with this `tool`, and return those that remain.

        If several people have frozen it, only your own freeze is lifted, or that of `frozen_by`.
        With neither, this raises `Conflict`.
        """
        await self._open()
        return await controls.unfreeze(self._store, tool, by, reason, frozen_by)

    async def freezes(self, *, lifted: bool = False) -> list[Freeze]:
        """The freezes in force, oldest first. `lifted` adds those that have ended."""
        await self._open()
        return await controls.freezes(self._store, lifted)

    async def writes(
        self,
        *,
        since: controls.Moment | None = None,
        until: controls.Moment | None = None,
        tool: str | Tool | None = None,
        caller: Any = None,
        approved_by: str | None = None,
        outcome: str | None = None,
        run_id: str | None = None,
        team: str | Collection[str] | None = None,
        version: str | None = None,
        open_for: timedelta | float | None = None,
        after: str | None = None,
        limit: int | None = None,
        newest_first: bool = False,
    ) -> list[LedgerEntry]:
        """The ledger: each write whose intent was stored, from `since` to just before `until`.

        They are oldest first. `caller` matches as in `runs`. For the next page, pass the last
        entry's `id` as `after`.

        `open_for` keeps those that began at least so long ago, and are still accepted, in doubt or
        running. A date or time without a zone is local. Without `limit`, every match is returned.
        """
        query = WriteQuery(
            controls.seconds(since, "since"), controls.seconds(until, "until"),
            controls.tool_name(tool), wanted_fields(caller), approved_by, outcome, run_id,
            controls.team_names(team), after, newest_first=newest_first, version=version,
        )  # fmt: skip
        await self._open()
        return await controls.writes(self._store, controls.unsettled(query, open_for), limit)

    async def prune(
        self,
        older_than: timedelta | float,
        *,
        team: str | None = None,
        stopped: bool = False,
        dry_run: bool = False,
    ) -> int:
        """Remove the runs that completed or were cancelled this long ago, and say how many.

        `stopped` adds failed, blocked and exhausted runs. One with anything pending, or with an
        accepted write, always stays.

        It works in batches of 500. The id of a removed run can never run again, in a guard too.
        """
        await self._open()
        return await archive.prune(self._store, older_than, team, stopped, dry_run)

    async def erase(
        self,
        caller: Any,
        *,
        by: str = "application",
        partial: bool = False,
        leave_near: bool = False,
    ) -> archive.Erased:
        """Cancel and remove the runs whose `caller` equals this one, and clear it from the ledger.

        With `partial`, a caller matches if it has these fields, whatever others it has. They are
        compared as text, so 7 matches "7".

        After erasing, it raises `Conflict` if a near match is left: a caller with more or fewer
        fields, or in another case. If those are other people, pass `leave_near=True`.

        The ledger is cleared for pruned runs too. It keeps each write's tool, time, outcome,
        approvers and key.
        """
        await self._open()
        return await archive.erase(
            self._store, caller, partial, leave_near, lambda run_id: self.cancel(run_id, by=by)
        )

    async def export_runs(
        self,
        path: str | os.PathLike[str],
        run_ids: Sequence[str] | None = None,
        *,
        move: bool = False,
    ) -> Transferred:
        """Write these runs, or else all that the store holds, to a new JSON Lines file.

        Only its owner can read the file. A run is skipped while a lease on it lasts.

        With `move`, the runs are retired here, and go on in the store that imports the file.
        Without it they stay this store's, and their copies are held.
        """
        from quarterdeck.stores.transfer import export_runs

        await self._open()
        return await export_runs(self._store, path, run_ids, move)

    async def import_runs(
        self, path: str | os.PathLike[str], *, take_over: bool = False
    ) -> Transferred:
        """Add the runs of an export. The whole file is checked before anything is added.

        Runs that the export did not move are held: they can be read, but not resumed, followed up,
        decided or cancelled. `take_over` says that no other store will run the file's runs, and
        releases them, also those that an earlier import left held.

        A held run is brought up to date. One that this store works on is left as it is.
        """
        from quarterdeck.stores.transfer import import_runs

        await self._open()
        return await import_runs(self._store, path, take_over)

    async def _open(self) -> None:
        self._services.enter_loop()
        if not self._is_open:
            await self._store.open()
            self._is_open = True

    async def _run_query(
        self,
        team: str | None,
        status: str | None,
        origin: str | None,
        search: str | None,
        caller: Any,
    ) -> RunQuery:
        if status is not None and status not in list(Status):
            raise UsageError(f"Unknown status {status!r:.40}. Use one of: {', '.join(Status)}.")
        await self._open()
        wanted = None if status is None else Status(status)
        return RunQuery(team, wanted, origin, search, fields=wanted_fields(caller))


def _checked_id(given: object) -> str:
    if not isinstance(given, str):
        raise UsageError(f"An id is text, as in `result.run_id`, not {given!r:.80}.")
    return given
