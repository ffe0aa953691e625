"""Driving a run from where its journal stands until it ends or pauses."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from quarterdeck.core.errors import BadValue, StepFailed, describe
from quarterdeck.core.results import Result, Status
from quarterdeck.kernel.delegation import lead
from quarterdeck.kernel.ending import Ending, end
from quarterdeck.kernel.execution import Execution, Frame
from quarterdeck.kernel.model_calls import text_sink
from quarterdeck.kernel.roster import restored_input, returns_adapter
from quarterdeck.kernel.run import Run
from quarterdeck.kernel.signals import Aborted, Halted, Paused, failed_positions
from quarterdeck.kernel.writer import author_of
from quarterdeck.values.codec import decode, encode
from quarterdeck.values.kept import Kept

Work = Callable[[Execution], Awaitable[Kept]]


async def drive(ex: Execution, work: Work | None = None) -> Result:
    """Run the team's code, then end the run. Raises `Aborted` if the run could not be ended."""
    outcome, to_raise = await play(ex, work)
    ending = _ending(ex, outcome)
    if ex.on_text is not None and ex.stop is None and isinstance(outcome, Kept):
        _stream_answer(ex, decode(outcome.data))
    result = await end(ex.journal, ending, returns_adapter(ex.team))
    if to_raise is not None:
        raise to_raise
    return result


async def play(
    ex: Execution, work: Work | None = None
) -> tuple[Kept | BaseException, BaseException | None]:
    """The team's output or what stopped it, and what to raise once the run has ended."""
    outcome, to_raise = await ex.run_to_end(work or _lead_until_stuck)
    if isinstance(outcome, Aborted | Halted):
        ex.halt(outcome)
    elif not isinstance(outcome, Kept | Exception | Paused | asyncio.CancelledError):
        to_raise = outcome  # KeyboardInterrupt, SystemExit and their like
        ex.halt(Halted.interrupted())
    if isinstance(ex.stop, Aborted):
        raise ex.stop
    return outcome, to_raise


async def _lead_until_stuck(ex: Execution) -> Kept:
    record, turn, run = ex.record, ex.record.turn, Run(ex)
    owner = record.left[turn.began.left - 1].owner if turn.number else record.team
    while True:
        frame = Frame(ex.team, author_of((record.team,), owner, record.writers))
        try:
            input = restored_input(ex.team, turn.message["input"], turn.message.get("form"))
            return await lead(ex, run, str(turn.number), frame, input)
        except Paused:
            # A write that waited for another branch to settle one in doubt can now go ahead.
            if record.unsettled or not ex.leftovers.release_held_back():
                raise


def _stream_answer(ex: Execution, output: object) -> None:
    """An answer that no model wrote to the user as text, such as a worker's that was passed on."""
    if isinstance(output, str) and output and output != ex.leftovers.streamed:
        author = ex.journal.author((ex.record.team,))
        text_sink(ex, str(ex.record.turn.number), author, True)(output)


def _ending(ex: Execution, outcome: Kept | BaseException) -> Ending:
    left, seconds = ex.leftovers, ex.worked()
    if isinstance(stop := ex.stop, Halted):
        return Ending(stop.status, stop.reason, _so_far(ex), seconds, left, limit=stop.limit)
    if isinstance(outcome, Kept):
        return Ending(Status.COMPLETED, left.conclusion, outcome, seconds, left)
    if isinstance(outcome, Paused):
        return Ending(Status.PAUSED, "", _so_far(ex), seconds, left)
    reason, retry = describe(outcome), failed_positions(outcome)
    ending = Ending(Status.FAILED, reason, _so_far(ex), seconds, left, retry)
    if isinstance(outcome, StepFailed):
        ending.status, ending.fault = Status(outcome.status), outcome.fault
    return ending


def _so_far(ex: Execution) -> Kept:
    """What the team last set with `so_far`. A worker's report is never the output."""
    if ex.leftovers.so_far is not None:
        with contextlib.suppress(BadValue):
            return Kept(encode(ex.leftovers.so_far))
    return Kept(None)
