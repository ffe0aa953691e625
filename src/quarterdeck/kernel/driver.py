"""Driving a run from where its journal stands until it ends or pauses."""

from __future__ import annotations

import asyncio
import contextlib

from quarterdeck.core.codec import Json, decode, encode
from quarterdeck.core.errors import BadValue, StepFailed, describe
from quarterdeck.core.results import Result, Status
from quarterdeck.kernel.delegation import lead
from quarterdeck.kernel.ending import Ending, end
from quarterdeck.kernel.execution import Execution, Frame
from quarterdeck.kernel.roster import returns_adapter
from quarterdeck.kernel.run import Run
from quarterdeck.kernel.signals import Aborted, Halted, Paused, failed_positions
from quarterdeck.kernel.writer import Author

_INTERRUPTED = "The run was interrupted. Resume it to go on."


async def drive(ex: Execution) -> Result:
    """Run the team's code, then end the run. Raises `Aborted` if the run could not be ended."""
    outputs: list[Json] = []
    errors: list[BaseException] = []

    async def main() -> None:
        try:
            outputs.append(await _lead_until_stuck(ex))
        except BaseException as error:
            errors.append(error)
        ex.finish()

    ex.task = asyncio.create_task(main())
    ex.task.add_done_callback(ex.finish)  # for a task that is cancelled before it starts
    timer = None if ex.ends_at is None else ex.loop.call_at(ex.ends_at, ex.out_of_time)
    outer_cancel: BaseException | None = None
    while not ex.over.is_set():
        try:
            await ex.over.wait()
        except asyncio.CancelledError as cancel:  # Ctrl-C, or the caller gave up
            outer_cancel = cancel
            ex.interrupt(Halted(Status.QUEUED, _INTERRUPTED))
    ex.timeouts.close()
    if timer is not None:
        timer.cancel()

    error = errors[0] if errors else None
    if isinstance(error, Aborted | Halted):
        ex.halt(error)
    elif error is not None and not isinstance(error, Exception | Paused | asyncio.CancelledError):
        outer_cancel = error  # KeyboardInterrupt, SystemExit and their like
        ex.halt(Halted(Status.QUEUED, _INTERRUPTED))
    if isinstance(ex.stop, Aborted):
        raise ex.stop
    result = await end(ex.journal, _ending(ex, outputs, error), returns_adapter(ex.team))
    if outer_cancel is not None:
        raise outer_cancel
    return result


async def _lead_until_stuck(ex: Execution) -> Json:
    record, run = ex.record, Run(ex)
    owner = record.history[-1].owner if record.history else record.team
    while True:
        frame = Frame(ex.team, Author((record.team,), owner, record.writers))
        try:
            return await lead(ex, run, str(record.turn), frame, decode(record.message["input"]))
        except Paused:
            # A write that waited for another branch to settle one in doubt can now go ahead.
            if not ex.held_back or record.unsettled:
                raise
            ex.held_back = False


def _ending(ex: Execution, outputs: list[Json], error: BaseException | None) -> Ending:
    retry: list[str] = []
    if isinstance(ex.stop, Halted):
        status, reason = ex.stop.status, ex.stop.reason
    elif outputs:
        return Ending(Status.COMPLETED, ex.conclusion, outputs[0], ex.worked(), doubts=ex.doubts)
    elif isinstance(error, Paused):
        status, reason = Status.PAUSED, ""
    else:
        status = Status(error.status) if isinstance(error, StepFailed) else Status.FAILED
        reason, retry = describe(error or asyncio.CancelledError()), failed_positions(error)
    return Ending(status, reason, _so_far(ex), ex.worked(), retry, ex.asked, ex.doubts)


def _so_far(ex: Execution) -> Json:
    """What the team last set with `so_far`, or else the last output that a worker gave it."""
    if ex.so_far is not None:
        with contextlib.suppress(BadValue):
            return encode(ex.so_far)
    this_message = f"{ex.record.turn}."
    for key, slot in reversed(ex.record.slots.items()):
        is_report = slot.kind == "delegation" and len(slot.path) == 1
        if is_report and key.startswith(this_message) and "output" in (slot.result or ()):
            return slot.result["output"]
    return None
