"""`quarterdeck run --from FILE`. A ticket's id names its run, so none is ever run twice."""

from __future__ import annotations

import asyncio
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rich.progress import MofNCompleteColumn, Progress

from quarterdeck.cli.output import (
    as_text,
    command,
    exit_code,
    print_json,
    print_table,
    progress,
    say,
)
from quarterdeck.core.errors import BadValue, Conflict, CorruptJournal, NotFound, UsageError
from quarterdeck.core.limits import Limits
from quarterdeck.core.results import Status
from quarterdeck.core.text import check_name, count, one_line
from quarterdeck.files import BadFile
from quarterdeck.files.tickets import ExportedTicket, read_tickets
from quarterdeck.files.writing import write_csv, write_text
from quarterdeck.kernel.roster import Team
from quarterdeck.runtime import Runtime
from quarterdeck.values.codec import Json

COLUMNS = (
    "ticket",
    "run_id",
    "status",
    "reason",
    "output",
    "writes",
    "problems",
    "pending",
    "model_calls",
    "tokens",
    "cost",
    "source",
)
NOT_RUN = "not_run"

TicketResult = Mapping[str, Json]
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
        self,
        tickets: Sequence[ExportedTicket | BadFile],
        on_outcome: Callable[[int, TicketResult], None],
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

    async def _settle(self, ticket: ExportedTicket | BadFile) -> dict[str, Json]:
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

    async def _as_first_run(self, run_id: str, ticket: ExportedTicket) -> str:
        """A store may hold ticket 1041 as 1041.0, from before such ids were read as one."""
        if ticket.id.isdigit():
            with suppress(NotFound):
                return (await self.runtime.result(f"{run_id}.0")).run_id
        return run_id


def run_batch(
    batch: Batch,
    source: Path,
    *,
    encoding: str | None,
    columns: Sequence[str],
    out: Path | None,
    store: str,
    as_json: bool,
) -> int:
    """Settle the tickets, print their results, and return the exit code."""
    if out is not None and out.suffix.lower() not in (".csv", ".jsonl"):
        raise UsageError(f"--out must end in .csv or .jsonl, not {out.name!r}.")
    if out is not None and out.resolve() == source.resolve():
        raise UsageError("--out would overwrite the tickets. Choose another file.")
    tickets = read_tickets(source, encoding, _headings(columns))
    if not tickets:
        raise UsageError(f"{source} holds no tickets. Check the export.")
    done: dict[int, TicketResult] = {}
    bar = Progress(
        *Progress.get_default_columns(), MofNCompleteColumn(), console=progress, transient=True
    )
    task = bar.add_task("Tickets", total=len(tickets))

    def on_outcome(number: int, outcome: TicketResult) -> None:
        done[number] = outcome
        bar.advance(task)
        if not progress.is_terminal:
            ticket = one_line(outcome["ticket"] or "-", 60)
            say(progress, f"[{len(done)}/{len(tickets)}] {ticket} {outcome['status']}")

    try:
        with bar:
            asyncio.run(batch.settle(tickets, on_outcome))
    except KeyboardInterrupt:
        say(progress, "Interrupted. Run the same command to go on; no ticket is repeated.")
        raise
    outcomes = [done[number] for number in sorted(done)]
    _print(outcomes, as_json)
    if out is not None:
        _write(out, outcomes)
    statuses = Counter(outcome["status"] for outcome in outcomes)
    tally = ", ".join(f"{number} {status}" for status, number in statuses.most_common())
    say(progress, f"{count(len(outcomes), 'ticket')}: {tally}.")
    if Status.PAUSED in statuses:
        say(progress, "Decide, then run this again: ", (command(store, "approvals"), "cyan"))
    codes = {1 if status == NOT_RUN else exit_code(Status(status)) for status in statuses}
    return next(code for code in (1, 4, 3, 0) if code in codes)


def _headings(columns: Sequence[str]) -> dict[str, str]:
    headings: dict[str, str] = {}
    for given in columns:
        name, _, heading = map(str.strip, given.partition("="))
        if not heading or name in headings or heading in headings.values():
            raise UsageError(
                f"--column {given!r:.80} must be like text=short_description, with each column "
                "and each heading named once."
            )
        headings[name] = heading
    return headings


def _print(outcomes: Sequence[TicketResult], as_json: bool) -> None:
    if as_json:
        print_json(outcomes)
        return
    rows = (
        (
            one_line(each["ticket"] or "-", 60),
            each["status"],
            one_line(each["reason"] or as_text(each["output"]), 300),
        )
        for each in outcomes
    )
    print_table(("ticket", "status", "answer or reason"), rows, whole=2)


def _write(out: Path, outcomes: Sequence[TicketResult]) -> None:
    if out.suffix.lower() == ".jsonl":
        write_text(out, (json.dumps(outcome) + "\n" for outcome in outcomes))
    else:
        rows = ({k: None if v == [] else v for k, v in each.items()} for each in outcomes)
        write_csv(out, COLUMNS, rows)
