"""Calling a team as a plain function, on a runtime that lasts for that one call."""

from __future__ import annotations

import asyncio
import contextvars
import queue
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from quarterdeck.core.errors import StepFailed, UsageError
from quarterdeck.core.limits import Limits
from quarterdeck.core.model import Model
from quarterdeck.core.results import Result, Status
from quarterdeck.kernel.roster import Team

T = TypeVar("T")

OnCaller = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Calls a sync function on the thread that made the direct call."""


async def run_alone(team: Team, input: Any, model: Model | str | None) -> Result:
    from quarterdeck.runtime import Runtime  # which stands above the teams

    async with Runtime(model=model, limits=Limits(deadline=None)) as runtime:
        return await runtime.run(team, input)


def output_of(result: Result, team: str) -> Any:
    if result.status is Status.PAUSED:
        raise UsageError(
            f"'{team}' paused, and a direct call cannot be resumed. Use `runtime.run(team, state)`."
            f" {result.reason}"
        )
    if result.status is not Status.COMPLETED:
        stopped = result.status in (Status.BLOCKED, Status.BUDGET_EXHAUSTED)
        raise StepFailed(result.reason, status=result.status.value if stopped else "failed")  # type: ignore[arg-type]
    return result.output


def wait_for(work: Callable[[OnCaller], Awaitable[T]]) -> T:
    """Await `work` on a new thread's loop, while this thread runs the sync functions it sends.

    So a call works inside a running loop, and objects that belong to the caller's thread, such
    as a SQLite connection, can be in the state.
    """
    jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
    outcome: Future[T] = Future()
    loop = asyncio.new_event_loop()

    def on_caller(fn: Callable[[], Any]) -> Awaitable[Any]:
        done: Future[Any] = Future()

        def job() -> None:
            try:
                if done.set_running_or_notify_cancel():
                    done.set_result(fn())
            except Exception as error:
                done.set_exception(error)

        waiting = asyncio.wrap_future(done)
        jobs.put(job)
        return waiting

    async def main() -> T:
        return await work(on_caller)

    def serve() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                outcome.set_result(runner.run(main(), context=context))
        except BaseException as error:
            outcome.set_exception(error)
        finally:
            jobs.put(None)

    context = contextvars.copy_context()
    thread = threading.Thread(target=serve, name="quarterdeck", daemon=True)
    thread.start()
    try:
        while (job := jobs.get()) is not None:
            job()
    except BaseException:  # Ctrl-C
        if not loop.is_closed():
            loop.call_soon_threadsafe(lambda: [task.cancel() for task in asyncio.all_tasks(loop)])
        thread.join(2)
        raise
    return outcome.result()
