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
from quarterdeck.kernel.threads import Returned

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
        status: Any = "failed" if result.status is Status.CANCELLED else result.status.value
        raise StepFailed(result.reason, status=status)
    return result.output


async def on_thread(fn: Callable[[], Any]) -> Any:
    return (await asyncio.to_thread(_caught, fn)).unwrap()


def _caught(fn: Callable[[], Any]) -> Returned:
    """A future cannot carry every exception: one that is given StopIteration never ends."""
    try:
        return Returned(fn(), None)
    except Exception as error:
        return Returned(None, error)


def wait_for(work: Callable[[OnCaller], Awaitable[T]]) -> T:
    """Await `work` on a new thread's loop, while this thread runs the sync functions it sends.

    So a call works inside a running loop, and objects that belong to the caller's thread, such
    as a SQLite connection, can be in the state.
    """
    jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
    outcome: Future[T] = Future()
    loop = asyncio.new_event_loop()

    async def on_caller(fn: Callable[[], Any]) -> Any:
        done: asyncio.Future[Returned] = loop.create_future()

        def settle(returned: Returned) -> None:
            if not done.cancelled():
                done.set_result(returned)

        jobs.put(lambda: loop.call_soon_threadsafe(settle, _caught(fn)))
        return (await done).unwrap()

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
