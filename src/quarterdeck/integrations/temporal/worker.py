"""A worker: advances the runs that Temporal gives it, and wakes those that no one has."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from datetime import timedelta
from typing import NamedTuple

from temporalio import activity
from temporalio.worker import Worker

from quarterdeck.core.errors import NotFound, RunBusy, StoreError, UsageError, describe
from quarterdeck.core.results import Status
from quarterdeck.core.text import one_line
from quarterdeck.integrations.temporal.client import TemporalClient, TemporalError, task_queue
from quarterdeck.integrations.temporal.workflow import ADVANCE, CANCEL, Job, RunWorkflow, Standing
from quarterdeck.kernel.roster import Team

_log = logging.getLogger("quarterdeck")

# A paused run's workflow looks this often, in case the run was ended or erased without it.
_LONGEST_WAIT = 6 * 3600.0
_FAREWELL = 4.0


class _Reminder(NamedTuple):
    next_at: float
    gap: float


class TemporalWorker:
    """Runs one team's runs, in the client's runtime.

    Each run has one workflow, `quarterdeck/TEAM/RUN_ID`, on the task queue `quarterdeck/TEAM`, and
    cancelling it cancels the run. Its activity advances the run until it ends or pauses, and it
    then waits for a signal or for an approval to expire. The lease in the store says who owns a
    run. One that this code refuses is logged, and offered again at most a minute apart.

    Args:
        concurrency: The most runs at once. A paused run is not one of them.
        sweep: Seconds between looks in the store for runs that are due.
        grace: Seconds that calls in flight get to finish after `stop()`.
    """

    def __init__(
        self,
        client: TemporalClient,
        team: Team,
        *,
        concurrency: int = 32,
        sweep: float = 1.0,
        grace: float = 25.0,
    ) -> None:
        if concurrency < 1 or not sweep > 0 or not grace >= 0:
            raise UsageError(
                "concurrency must be 1 or more, sweep above 0 and grace 0 or more, "
                f"not {concurrency}, {sweep} and {grace}."
            )
        self._client, self._runtime, self._team = client, client.runtime, team
        self._concurrency, self._sweep_gap, self._grace = concurrency, sweep, grace
        self._stopping = asyncio.Event()
        self._advancing: set[asyncio.Task[Standing]] = set()
        self._reminders: dict[str, _Reminder] = {}
        self._failures = 0  # since the last sweep

    async def run(self) -> None:
        """Work until `stop()`, then hand unfinished runs back for other workers to go on with."""
        await self._runtime.prepare(self._team)
        worker = Worker(
            self._client.temporal,
            task_queue=task_queue(self._team.name),
            workflows=[RunWorkflow],
            activities=[self._advance, self._cancel],
            max_concurrent_activities=self._concurrency,
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
            max_heartbeat_throttle_interval=timedelta(seconds=self._runtime.lease / 3),
            graceful_shutdown_timeout=timedelta(seconds=self._grace + 5),
        )
        polling = asyncio.create_task(worker.run())
        sweeping = asyncio.create_task(self._sweep())
        for task in (polling, sweeping):
            task.add_done_callback(lambda _: self.stop())
        try:
            await self._stopping.wait()
        finally:
            self.stop()
            sweeping.cancel()
            leaving = asyncio.create_task(worker.shutdown())
            await self._drain()
            # The runs are safe in the store, so a Temporal that is down is not waited for.
            for task in (await asyncio.wait([polling, leaving, sweeping], timeout=_FAREWELL))[1]:
                task.cancel()
        if polling.done() and (error := polling.exception()):
            raise TemporalError(f"The worker stopped: {one_line(str(error), 300)}") from error
        if sweeping.done() and not sweeping.cancelled():
            sweeping.result()

    def stop(self) -> None:
        """Have `run` take no more runs, hand back those that it has, and return."""
        self._stopping.set()

    async def _drain(self) -> None:
        deadline = time.monotonic() + self._grace
        while self._advancing and time.monotonic() < deadline:
            self._runtime.hand_back()
            await asyncio.wait(self._advancing, timeout=0.05)
        for task in self._advancing:
            task.cancel()
        if self._advancing:
            await asyncio.wait(self._advancing)

    @activity.defn(name=ADVANCE)
    async def _advance(self, job: Job) -> Standing:
        if self._stopping.is_set():
            return Standing(Status.QUEUED, 0.1)
        # A task of its own, which outlives this activity if Temporal gives up on it. The lease
        # says who owns a run, and a write must not be cut short because a heartbeat was late.
        task = asyncio.create_task(self._try_to_advance(job.run_id))
        self._advancing.add(task)
        task.add_done_callback(self._advancing.discard)
        while not (await asyncio.wait([task], timeout=job.lease / 6))[0]:
            activity.heartbeat()
        standing = Standing(Status.QUEUED, 0.1) if task.cancelled() else task.result()
        self._failures += standing.failed
        if not standing.failed:  # one that failed is still due, and must not look new to the sweep
            self._reminders.pop(job.run_id, None)
        return standing

    @activity.defn(name=CANCEL)
    async def _cancel(self, job: Job) -> Standing:
        with contextlib.suppress(NotFound):
            await self._runtime.cancel(job.run_id, by="temporal")
        return Standing(Status.CANCELLED)

    async def _try_to_advance(self, run_id: str) -> Standing:
        store = self._runtime.store
        try:
            run = await store.run(run_id)
            if run.holder is not None or run.wake_at is not None:
                with contextlib.suppress(RunBusy):
                    await self._runtime.resume(self._team, run_id, retry=False)
                run = await store.run(run_id)
        except NotFound:
            _log.warning(
                "Run '%s' is not in this worker's store. Unless it was pruned or erased, check "
                "that this namespace's workers and clients all use the same store.",
                run_id,
            )
            return Standing("not_found")
        except (Exception, SystemExit) as error:
            # The message may quote a customer, so Temporal is given only the error's name.
            _log.warning("Run '%s' will be tried again: %s", run_id, one_line(describe(error), 500))
            return Standing(type(error).__name__, failed=True)
        if run.status.final:
            return Standing(run.status)
        look_at = run.lease_until if run.holder else run.wake_at
        if look_at is not None:
            return Standing(run.status, min(max(look_at - time.time(), 0.1), _LONGEST_WAIT))
        return Standing(run.status, _LONGEST_WAIT if run.status is Status.PAUSED else None)

    async def _sweep(self) -> None:
        while True:
            try:
                await self._wake_due_runs()
            except StoreError as error:
                _log.warning("Could not look for runs that are due: %s", error)
            await asyncio.sleep(self._sweep_gap)

    async def _wake_due_runs(self) -> None:
        """Most due runs are only waiting their turn, so each is woken less and less often."""
        # Runs that cannot resume stay first in line. Each gives back its room, to see past them.
        room = max(self._concurrency - len(self._advancing), 4) + self._failures
        self._failures = 0
        due = await self._runtime.store.due(self._team.name, room + len(self._reminders))
        now = time.monotonic()
        known = {run_id: self._reminders[run_id] for run_id in due if run_id in self._reminders}
        fresh = [run_id for run_id in due if run_id not in known][:room]
        again = [run_id for run_id, reminder in known.items() if reminder.next_at <= now][:room]
        self._reminders = known
        for run_id in (*fresh, *again):
            gap = min(known[run_id].gap * 2, 120) if run_id in known else self._sweep_gap * 4
            known[run_id] = _Reminder(now + gap, gap)
        await asyncio.gather(*(self._client.wake(self._team.name, r) for r in (*fresh, *again)))
