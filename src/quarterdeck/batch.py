"""Settling many tickets at once. A ticket's id names its run, so none is ever run twice."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from quarterdeck.core.errors import BadValue, Conflict, CorruptJournal, NotFound, UsageError
from quarterdeck.core.limits import Limits
from quarterdeck.core.text import check_name
from quarterdeck.files import BadFile
from quarterdeck.files.tickets import Ticket
from quarterdeck.kernel.roster import Team
from quarterdeck.runtime import Runtime
from quarterdeck.values.codec import Json

COLUMNS = (
    "ticket", "run_id", "status", "reason", "output", "writes", "problems", "pending",
    "model_calls", "tokens", "cost", "source",
)  # fmt: skip
NOT_RUN = "not_run"

Outcome = Mapping[str, Json]
"""One ticket's result, by `COLUMNS`."""


@dataclass(frozen=True, slots=True)
class Batch:
    runtime: Runtime
    team: Team
    prefix: str
    caller: Mapping[str, Json]
    limits: Limits | None
    concurrency: int

    async def settle(
        self, tickets: Sequence[Ticket | BadFile], on_outcome: Callable[[int, Outcome], None]
    ) -> None:
        """A bad ticket gets a result that says so. A fault that all would meet is raised."""
        queue = iter(enumerate(tickets))

        async def work() -> None:
            for number, ticket in queue:
                on_outcome(number, dict.fromkeys(COLUMNS) | await self._settle(ticket))

        try:
            async with self.runtime, asyncio.TaskGroup() as group:
                for _ in range(min(self.concurrency, len(tickets))):
                    group.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _settle(self, ticket: Ticket | BadFile) -> dict[str, Json]:
        if isinstance(ticket, BadFile):
            return {"status": NOT_RUN, "reason": str(ticket)}
        run_id = self.prefix + ticket.id
        row = {"ticket": ticket.id, "run_id": run_id, "source": ticket.where}
        caller = {**self.caller, **({"email": ticket.email} if ticket.email else {})}
        try:
            check_name(run_id, "A ticket's id, with the prefix,")
        except UsageError as error:
            return row | {"status": NOT_RUN, "reason": f"{ticket.where}: {error}"}
        try:
            row["run_id"] = run_id = await self._as_first_run(run_id, ticket)
            result = await self.runtime.run(
                self.team, ticket.text, caller=caller or None, run_id=run_id, limits=self.limits
            )
        except (BadValue, Conflict, CorruptJournal, NotFound) as error:
            return row | {"status": NOT_RUN, "reason": f"{ticket.where}: {error}"}
        data = result.to_json()
        return row | {
            **{name: data[name] for name in ("status", "reason", "output")},
            "writes": [{"tool": write["tool"], "args": write["args"]} for write in data["writes"]],
            "problems": [str(problem) for problem in result.problems],
            "pending": [item.id for item in result.pending],
            "model_calls": result.usage.model_calls,
            "tokens": result.usage.total_tokens,
            "cost": data["usage"]["cost"],
        }

    async def _as_first_run(self, run_id: str, ticket: Ticket) -> str:
        """A store may hold ticket 1041 as 1041.0, from before such ids were read as one."""
        if ticket.id.isdigit():
            with suppress(NotFound):
                return (await self.runtime.result(f"{run_id}.0")).run_id
        return run_id
