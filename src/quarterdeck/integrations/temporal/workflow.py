"""One workflow a run. It knows when to advance the run, and nothing of what the run holds.

Open workflows replay this code after an upgrade: change what it does only under `workflow.patched`.
"""

from __future__ import annotations

import asyncio
import contextlib
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import is_cancelled_exception

ADVANCE = "quarterdeck.advance"
CANCEL = "quarterdeck.cancel"

_RETRY = RetryPolicy(timedelta(seconds=0.5), maximum_interval=timedelta(seconds=10))
_LONGEST_BACKOFF = 60.0


@dataclass(frozen=True, slots=True)
class Job:
    """`lease` is the seconds of silence after which its worker counts as dead."""

    run_id: str
    lease: float


@dataclass(frozen=True, slots=True)
class Standing:
    """How an activity left a run: its status, or the name of the error that it met.

    `wait` is the seconds until the next look, or None if there is nothing more to do.
    """

    status: str
    wait: float | None = None
    failed: bool = False


@workflow.defn(name="quarterdeck.run", sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, job: Job) -> str:
        try:
            return await self._see_through(job)
        except BaseException as error:
            if is_cancelled_exception(error):  # from Temporal's own UI or CLI
                await _do(CANCEL, job)
            raise

    async def _see_through(self, job: Job) -> str:
        backoff = 0.5
        while True:
            self._woken = False
            standing = await _do(ADVANCE, job)
            backoff = min(backoff * 2, _LONGEST_BACKOFF) if standing.failed else 0.5
            wait = backoff if standing.failed else standing.wait
            if wait is None and not self._woken:
                return standing.status
            if wait and not self._woken:
                with contextlib.suppress(asyncio.TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=wait)
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(job)


async def _do(activity: str, job: Job) -> Standing:
    standing: Standing = await workflow.execute_activity(
        activity,
        job,
        result_type=Standing,
        # The run's own limits bound its time.
        start_to_close_timeout=timedelta(days=365),
        heartbeat_timeout=timedelta(seconds=max(job.lease, 2)),
        retry_policy=_RETRY,
    )
    return standing
