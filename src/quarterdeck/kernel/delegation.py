"""Giving a worker a task: its depth, its timeout, and the check of what it returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from quarterdeck.core.codec import Json, encode
from quarterdeck.core.errors import StepFailed, describe
from quarterdeck.core.results import Report, Status
from quarterdeck.core.schema import explain
from quarterdeck.core.values import restore
from quarterdeck.kernel import roster
from quarterdeck.kernel.execution import Branch, Execution, Frame, SignOff
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.signals import Halted, failed_positions
from quarterdeck.kernel.timeouts import Timeout
from quarterdeck.kernel.writer import Author

if TYPE_CHECKING:
    from quarterdeck.kernel.run import Run


async def assign(
    ex: Execution,
    run: Run,
    worker: Team,
    task: Any,
    reason: str,
    sign_off: SignOff | None,
    with_history: bool,
) -> tuple[str, Report]:
    branch = ex.branch()
    key, frame = branch.next_key(), branch.frame
    author = frame.author
    if worker not in frame.team.agents:
        _admit(ex, worker)
    slot = ex.recorded(key, "delegation", worker.name)
    if slot is None:
        if ex.stop is not None:
            raise ex.stop
        try:
            ex.budget.check_depth(len(author.path))
        except Halted as stop:
            raise ex.halt(stop) from None
        data = {"worker": worker.name, "task": encode(task, "task"), "reason": reason}
        ex.journal.add("delegation", key, author, data)
        slot = ex.record.slots[key]
    if slot.result is None:
        inner = Frame(
            worker,
            Author((*author.path, worker.name), author.owner, author.writers),
            frame.signer if sign_off is None else (sign_off, frame),
            with_history and frame.sees_history,
        )
        try:
            outcome = {"output": await lead(ex, run, key, inner, task)}
        except Exception as error:
            outcome = failure_data(error)
        ex.journal.add("report", key, inner.author, {"worker": worker.name, **outcome})
    return key, _report(ex, key, worker, task)


async def lead(ex: Execution, run: Run, key: str, frame: Frame, task: Any) -> Json:
    """Run a team's code under `key`, and return its checked, encoded output."""
    team = frame.team
    timeout = getattr(team, "timeout", None)
    for attempt in (1, 2):
        # The second try replays the first from the journal, so it knows what it has written.
        clock = Timeout(ex.timeouts, timeout)
        try:
            with clock:
                output = await ex.within(Branch(key, frame), team.lead, run, task)
            break
        except TimeoutError:
            if not clock.expired:
                raise
            ex.journal.add("timeout", key, frame.author, {"seconds": timeout, "attempt": attempt})
    else:
        reason = f"'{team.name}' timed out twice, at {timeout:g} s each. Resume to try again."
        raise ex.halt(Halted(Status.BLOCKED, reason))
    if adapter := roster.returns_adapter(team):
        try:
            output = adapter.validate_python(output, by_alias=True, by_name=True)
        except ValueError as error:
            raise StepFailed(f"'{team.name}' returned the wrong type: {explain(error)}") from None
    return encode(output, f"the output of '{team.name}'")


def failure_data(error: Exception) -> dict[str, Json]:
    status = error.status if isinstance(error, StepFailed) else "failed"
    return {"error": describe(error), "status": status, "causes": failed_positions(error)}


def failure(key: str, data: Json, message: str) -> StepFailed:
    """The exception for a recorded failure: the same live and on replay."""
    error = StepFailed(message, status=data["status"])
    error.positions = [*data["causes"], key]
    return error


def _admit(ex: Execution, worker: Team) -> None:
    """Code may delegate to someone its team does not list, but not to a second writer."""
    roster.check_team(worker)
    known = list(roster.walk(ex.team))
    if worker in known or not roster.writers(worker) or getattr(ex.team, "many_writers", False):
        return
    listed = (each for each in known if any(tool.writes for tool in roster.tools_of(each)))
    writer = ex.outside_writer = ex.outside_writer or next(listed, worker)
    if writer is not worker:
        raise roster.two_writers(writer, worker)


def _report(ex: Execution, key: str, worker: Team, task: Any) -> Report:
    record, inside = ex.record, f"{key}."
    slot = record.slots[key]
    recent, problems = record.writes[slot.request["first_write"] :], record.problems.items()
    return Report(
        worker.name,
        task,
        restore(slot.result.get("output"), roster.returns_adapter(worker)),
        slot.result.get("error"),
        tuple([write for at, write in recent if at.startswith(inside)]) if recent else (),
        tuple([each for at, each in problems if at.startswith(inside)]) if problems else (),
        slot.result.get("status", "completed"),
        (*slot.result["causes"], key) if "error" in slot.result else (),
    )
