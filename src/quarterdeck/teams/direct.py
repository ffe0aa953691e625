"""Calling a team as a plain function, on a runtime that lasts for that one call."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from quarterdeck.core.errors import StepFailed, UsageError
from quarterdeck.core.limits import Limits
from quarterdeck.core.model import Model
from quarterdeck.core.results import Result, Status
from quarterdeck.kernel.blocking import attempt
from quarterdeck.kernel.roster import Team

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
    return (await asyncio.to_thread(attempt, fn)).result()
