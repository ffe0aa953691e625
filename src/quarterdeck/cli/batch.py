"""`quarterdeck run --from FILE`."""

from __future__ import annotations

import asyncio
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich.progress import MofNCompleteColumn, Progress

from quarterdeck.batch import COLUMNS, NOT_RUN, Batch, Outcome
from quarterdeck.cli.output import (
    as_text,
    command,
    exit_code,
    print_json,
    print_table,
    progress,
    say,
)
from quarterdeck.core.errors import UsageError
from quarterdeck.core.results import Status
from quarterdeck.core.text import count, one_line
from quarterdeck.files.tickets import read_tickets
from quarterdeck.files.writing import write_csv, write_text


def run_batch(
    batch: Batch, source: Path, encoding: str | None, out: Path | None, store: str, as_json: bool
) -> int:
    """Settle the tickets, print their results, and return the exit code."""
    if out is not None and out.suffix.lower() not in (".csv", ".jsonl"):
        raise UsageError(f"--out must end in .csv or .jsonl, not {out.name!r}.")
    if out is not None and out.resolve() == source.resolve():
        raise UsageError("--out would overwrite the tickets. Choose another file.")
    tickets = read_tickets(source, encoding)
    if not tickets:
        raise UsageError(f"{source} holds no tickets. Check the export.")
    done: dict[int, Outcome] = {}
    bar = Progress(
        *Progress.get_default_columns(), MofNCompleteColumn(), console=progress, transient=True
    )
    task = bar.add_task("Tickets", total=len(tickets))

    def on_outcome(number: int, outcome: Outcome) -> None:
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


def _print(outcomes: Sequence[Outcome], as_json: bool) -> None:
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


def _write(out: Path, outcomes: Sequence[Outcome]) -> None:
    if out.suffix.lower() == ".jsonl":
        write_text(out, (json.dumps(outcome) + "\n" for outcome in outcomes))
    else:
        rows = ({k: None if v == [] else v for k, v in each.items()} for each in outcomes)
        write_csv(out, COLUMNS, rows)
