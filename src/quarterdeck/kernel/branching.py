"""Parallel branches. Each has its own positions, so they replay in any order."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Coroutine, Sequence
from typing import Any

from quarterdeck.core.errors import StepFailed, UsageError
from quarterdeck.journal.positions import child
from quarterdeck.kernel.execution import Execution
from quarterdeck.kernel.signals import Aborted, Halted, Paused, failed_positions


async def gather(ex: Execution, work: Sequence[Awaitable[Any]], in_order: bool) -> list[Any]:
    """Run every branch as far as it can go, then return all results or raise the gravest stop.

    One branch's pause or failure does not cancel the rest: a write cut short would be in doubt,
    and what finished first would differ between a live run and its replay.
    """
    if len(work) == 1 and not inspect.isawaitable(work[0]):
        raise UsageError("Give each coroutine as an argument of its own: `run.gather(*work)`.")
    (key, frame), outer = ex.next_position(), ex.branch().gathered
    results: list[Any] = [None] * len(work)
    errors: dict[int, BaseException] = {}
    parallel = len(work) > 1 and not in_order
    unfinished = len(work)

    async def follow(number: int) -> None:
        nonlocal unfinished
        try:
            prefix = child(key, number)
            results[number] = await ex.within(
                prefix, frame, _identity, work[number], gathered=(*outer, prefix)
            )
            if parallel:
                await ex.store()
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and not parallel:
                raise
            errors[number] = error
        finally:
            unfinished -= 1
            # The last branch to end passes its place in the replay on to the parent.
            if parallel and unfinished:
                ex.replay.branch_caught_up()

    try:
        if parallel:
            ex.replay.fork(len(work))
            async with asyncio.TaskGroup() as group:
                for number in range(len(work)):
                    group.create_task(follow(number))
        else:
            for number in range(len(work)):
                await follow(number)
                if errors and not isinstance(errors.get(number, Paused()), Paused):
                    break
    finally:
        for awaitable in work:
            if inspect.iscoroutine(awaitable) and not awaitable.cr_suspended:
                awaitable.close()
    if not errors:
        return results
    gravest = errors[min(errors, key=lambda number: (_rank(errors[number]), number))]
    if isinstance(gravest, StepFailed):
        gravest.positions = [at for error in errors.values() for at in failed_positions(error)]
    raise gravest


async def beside(ex: Execution, aside: Coroutine[Any, Any, None], main: Awaitable[None]) -> None:
    """Await `main`, with `aside` in a task of its own. `aside` must begin with `ex.ready()`."""
    stops: list[BaseException] = []

    async def follow() -> None:
        try:
            await aside
        except (Exception, Halted, Aborted) as stop:
            stops.append(stop)

    ex.replay.fork(2)
    task = asyncio.create_task(follow())
    try:
        try:
            await main
        except (Exception, Paused, Halted, Aborted) as stop:
            stops.append(stop)
        await task
    finally:
        if task.cancel():
            await asyncio.wait([task])
        aside.close()
    if stops:
        raise min(stops, key=_rank)


def _identity(awaitable: Awaitable[Any]) -> Awaitable[Any]:
    return awaitable


def _rank(error: BaseException) -> int:
    for rank, kind in enumerate((Aborted, Halted, Paused, Exception)):
        if isinstance(error, kind):
            return rank
    return -1
