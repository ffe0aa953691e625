"""Giving a worker a task: its depth, its timeout, and the check of what it returns."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from quarterdeck.core.errors import BadValue, StepFailed, describe_failure
from quarterdeck.core.results import Report, Status
from quarterdeck.journal import kinds, payloads
from quarterdeck.journal.positions import is_inside
from quarterdeck.journal.slots import DelegationSlot
from quarterdeck.kernel import roster
from quarterdeck.kernel.execution import Execution, Frame, SignOff
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.signals import Halted, failed_positions
from quarterdeck.kernel.writer import Author
from quarterdeck.values.codec import encode
from quarterdeck.values.kept import Kept, keep_output, restore
from quarterdeck.values.schema import explain

T = TypeVar("T")


async def assign(
    ex: Execution,
    run: Any,
    worker: Team,
    task: Any,
    reason: str,
    sign_off: SignOff | None,
    with_history: bool,
) -> Report:
    """`run` is only handed on to the worker."""
    key, frame = ex.next_position()
    author = frame.author
    if worker not in frame.team.agents:
        ex.one_writer.admit(worker)
    slot = ex.recorded(key, DelegationSlot, worker.name)
    if slot is None:
        if ex.stop is not None:
            raise ex.stop
        try:
            ex.budget.check_depth(len(author.path))
        except Halted as stop:
            raise ex.halt(stop) from None
        given: payloads.Delegation
        given = {"worker": worker.name, "task": encode(task, "task"), "reason": reason}
        ex.journal.add(kinds.DELEGATION, key, author, given)
        slot = ex.record.at(key, DelegationSlot)
    if (report := slot.report) is None:
        inner = Frame(
            worker,
            Author((*author.path, worker.name), author.owner, author.writers),
            frame.signer if sign_off is None else (sign_off, frame),
            with_history and frame.sees_history,
        )
        report = {"worker": worker.name}
        try:
            report["output"], form = await lead(ex, run, key, inner, task)
            if form is not None:
                report["form"] = form
        except Exception as error:
            note_failure(report, error)
        ex.journal.add(kinds.REPORT, key, inner.author, report)
    return _as_report(ex, slot, report, worker, task)


async def lead(ex: Execution, run: Any, key: str, frame: Frame, task: Any) -> Kept:
    """Run a team's code under `key`, and return its checked output."""
    team = frame.team
    if (seconds := getattr(team, "timeout", None)) is None:
        output = await ex.within(key, frame, team.lead, run, task)
    else:
        for attempt in (1, 2):
            # The second try replays the first from the journal, so it knows what it has written.
            try:
                async with asyncio.timeout_at(ex.loop.time() + seconds) as clock:
                    ex.timeouts.add(clock)
                    try:
                        output = await ex.within(key, frame, team.lead, run, task)
                    finally:
                        ex.timeouts.discard(clock)
                break
            except TimeoutError:
                if not clock.expired():
                    raise
                timeout = payloads.Timeout(seconds=seconds, attempt=attempt)
                ex.journal.add(kinds.TIMEOUT, key, frame.author, timeout)
        else:
            reason = f"'{team.name}' timed out twice, at {seconds:g} s each. Resume to try again."
            raise ex.halt(Halted(Status.BLOCKED, reason))
    adapter, is_valid = roster.returns_adapter(team), getattr(team, "_validates_output", False)
    try:
        return keep_output(output, adapter, f"the output of '{team.name}'", valid=is_valid)
    except BadValue:
        raise
    except ValueError as error:
        raise StepFailed(f"'{team.name}' returned the wrong type: {explain(error)}") from None


def note_failure(data: payloads.Failure, error: Exception) -> None:
    data["error"] = describe_failure(error)
    data["status"] = error.status if isinstance(error, StepFailed) else "failed"
    data["causes"] = failed_positions(error)
    if isinstance(error, StepFailed) and error.fault:
        data["fault"] = error.fault


def failure(message: str, status: payloads.FailedAs, positions: Sequence[str]) -> StepFailed:
    """The exception for a recorded failure: the same live and on replay."""
    error = StepFailed(message, status=status)
    error.positions = list(positions)
    return error


def _as_report(
    ex: Execution, slot: DelegationSlot, data: payloads.Report, worker: Team, task: Any
) -> Report:
    record, key = ex.record, slot.key
    writes = [(call.key, call.write) for call in record.writes[slot.first_write :] if call.write]
    problems = record.turn.problems.items()
    return Report(
        worker.name,
        task,
        restore(data.get("output"), roster.returns_adapter(worker), data.get("form")),
        data.get("error"),
        _inside(key, writes) if writes else (),
        _inside(key, problems) if problems else (),
        data.get("status", "completed"),
        (*data["causes"], key) if "error" in data else (),
    )


def _inside(key: str, found: Iterable[tuple[str, T]]) -> tuple[T, ...]:
    return tuple([each for at, each in found if is_inside(at, key)])
