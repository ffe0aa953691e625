"""A fleet of workers: Temporal schedules, and the store remembers.

Only a run's id, its team's name and its status enter Temporal's history.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import re
import time
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple, Self

from quarterdeck.core.errors import (
    NotFound,
    QuarterdeckError,
    RunBusy,
    StoreError,
    UsageError,
    describe,
    needs_extra,
)
from quarterdeck.core.options import Count, Seconds, SecondsOrZero, checks_options
from quarterdeck.core.results import Result, Status
from quarterdeck.core.text import one_line
from quarterdeck.kernel.homes import OwnRuns
from quarterdeck.kernel.roster import Team
from quarterdeck.runtime import Runtime

with needs_extra("temporal", "Running on Temporal"):
    from temporalio import activity, workflow
    from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
    from temporalio.client import Client
    from temporalio.common import RetryPolicy
    from temporalio.envconfig import ClientConfig
    from temporalio.exceptions import is_cancelled_exception
    from temporalio.service import RPCError, RPCStatusCode
    from temporalio.worker import Worker

__all__ = ["TemporalClient", "TemporalError", "TemporalWorker"]

ADVANCE = "quarterdeck.advance"
CANCEL = "quarterdeck.cancel"

_RETRY = RetryPolicy(timedelta(seconds=0.5), maximum_interval=timedelta(seconds=10))
_LONGEST_BACKOFF = 60.0

_log = logging.getLogger("quarterdeck")
_WAKE_SECONDS = 5.0

# A paused run's workflow looks this often, in case the run was ended or erased without it.
_LONGEST_WAIT = 6 * 3600.0
_FAREWELL = 4.0


@dataclass(frozen=True, slots=True)
class RunJob:
    """`lease` is the seconds of silence after which its worker counts as dead."""

    run_id: str
    lease: float


@dataclass(frozen=True, slots=True)
class RunStanding:
    """How an activity left a run: its status, or the name of the error that it met.

    `wait` is the seconds until the next look, or None if there is nothing more to do.
    """

    status: str
    wait: float | None = None
    failed: bool = False


@workflow.defn(name="quarterdeck.run", sandboxed=False)
class RunWorkflow:
    """One for each run. It knows when to advance the run, and nothing of what the run holds.

    Open workflows replay this code after an upgrade: change what it does only under
    `workflow.patched`.
    """

    def __init__(self) -> None:
        self._woken = False

    @workflow.signal
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, job: RunJob) -> str:
        try:
            return await self._see_through(job)
        except BaseException as error:
            if is_cancelled_exception(error):  # from Temporal's own UI or CLI
                await _do(CANCEL, job)
            raise

    async def _see_through(self, job: RunJob) -> str:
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


async def _do(activity: str, job: RunJob) -> RunStanding:
    standing: RunStanding = await workflow.execute_activity(
        activity,
        job,
        result_type=RunStanding,
        # The run's own limits bound its time.
        start_to_close_timeout=timedelta(days=365),
        heartbeat_timeout=timedelta(seconds=max(job.lease, 2)),
        retry_policy=_RETRY,
    )
    return standing


class TemporalError(QuarterdeckError):
    """Temporal cannot be reached, or refuses this client."""


class TemporalClient:
    """Submits runs for workers to take. Use it inside `async with`.

    A run is in the store before Temporal hears of it, and workers look there for runs that are
    due. So nothing is lost if this process dies in between, or if Temporal is down.

    Args:
        runtime: On the store that the workers use. It needs no model.
        address: Temporal's HOST:PORT. TLS and an API key come from Temporal's own settings, such
            as `TEMPORAL_API_KEY`.
        namespace: By default `TEMPORAL_NAMESPACE`, or else "default". Give each store its own.
    """

    def __init__(self, runtime: Runtime, address: str, *, namespace: str | None = None) -> None:
        if not isinstance(address, str) or not re.fullmatch(r"[\w.\-\[\]:]+:\d{1,5}", address):
            raise UsageError("Give Temporal's address as HOST:PORT, such as localhost:7233.")
        if runtime.store.is_private:
            raise UsageError(
                "Workers cannot share a memory:// store. Use postgresql://…, or on one machine "
                "sqlite:///runs.db."
            )
        self.runtime = runtime
        self.address = address
        self._namespace = namespace
        self._client: Client | None = None

    async def __aenter__(self) -> Self:
        await self.runtime.store.open()
        try:
            config = ClientConfig.load_client_connect_config()
            config["target_host"] = self.address
            config["namespace"] = self._namespace or config.get("namespace") or "default"
            async with asyncio.timeout(30):
                client = await Client.connect(**config)
                await _check_namespace(client)
        except (RuntimeError, ValueError, TimeoutError, RPCError) as error:
            raise TemporalError(
                f"Cannot use Temporal at {self.address}: {one_line(str(error), 300) or 'no answer'}"
                ". Check the address and namespace. `temporal server start-dev` starts a local one."
            ) from None
        self._client = client
        return self

    async def __aexit__(self, *_: object) -> None:
        self._client = None

    @property
    def temporal(self) -> Client:
        """The connection, as Temporal's own client."""
        if self._client is None:
            raise UsageError("This TemporalClient is not connected. Use it inside `async with`.")
        return self._client

    async def submit(self, team: Team, input: Any, **options: Any) -> Result:
        """`Runtime.submit`, with its options, and then `wake`. The result is as yet `queued`."""
        _ = self.temporal
        result = await self.runtime.submit(team, input, **options)
        if result.status is Status.QUEUED:
            await self.wake(team.name, result.run_id)
        return result

    async def wake(self, team_name: str, run_id: str) -> bool:
        """Have a worker look at a run now, as after a decision. A stopped run stays stopped.

        False says that Temporal did not answer, so the run waits for a worker's next sweep.
        """
        try:
            async with asyncio.timeout(_WAKE_SECONDS):
                await self.temporal.start_workflow(
                    RunWorkflow.run,
                    RunJob(run_id, self.runtime.lease),
                    id=f"{_task_queue(team_name)}/{run_id}",
                    task_queue=_task_queue(team_name),
                    start_signal="wake",
                )
        except (RPCError, TimeoutError) as error:
            why = str(error) or "no answer"
            _log.warning("Could not tell Temporal of run '%s', which is stored: %s", run_id, why)
            return False
        return True

    async def wait(self, team: Team, run_id: str) -> Result:
        """Wait until a run has ended, or is paused for a person who has yet to decide."""
        delay = 0.02
        while True:
            run = await self.runtime.store.run(run_id)
            is_due = run.wake_at is not None and run.wake_at <= time.time() + 1
            if run.status not in (Status.QUEUED, Status.RUNNING) and not is_due:
                return await self.runtime.result(run_id, team)
            await asyncio.sleep(delay := min(delay * 1.5, 0.5))


def _task_queue(team_name: str) -> str:
    return f"quarterdeck/{team_name}"


async def _check_namespace(client: Client) -> None:
    request = DescribeNamespaceRequest(namespace=client.namespace)
    try:
        await client.workflow_service.describe_namespace(request, retry=True)
    except RPCError as error:
        if error.status != RPCStatusCode.PERMISSION_DENIED:  # it may still start workflows
            raise


class _Reminder(NamedTuple):
    next_at: float
    gap: float


class TemporalWorker:
    """Runs one team's runs, in the client's runtime, and asks `reconcile=` about its open writes.

    Each run has one workflow, `quarterdeck/TEAM/RUN_ID`, on the task queue `quarterdeck/TEAM`, and
    cancelling it cancels the run. Its activity advances the run until it ends or pauses, and it
    then waits for a signal or for an approval to expire. The lease in the store says who owns a
    run. One that this code refuses is logged, and offered again at most a minute apart.

    Args:
        concurrency: The most runs at once. A paused run is not one of them.
        sweep: Seconds between looks in the store for runs that are due.
        grace: Seconds that calls in flight get to finish after `stop()`.
    """

    @checks_options()
    def __init__(
        self,
        client: TemporalClient,
        team: Team,
        *,
        concurrency: Count = 32,
        sweep: Seconds = 1.0,
        grace: SecondsOrZero = 25.0,
    ) -> None:
        self._client = client
        self._runtime = client.runtime
        self._team = team
        self._concurrency = concurrency
        self._sweep_gap = sweep
        self._grace = grace
        self._stopping = asyncio.Event()
        self._advancing: set[asyncio.Task[RunStanding]] = set()
        self._reminders: dict[str, _Reminder] = {}
        self._own_runs = OwnRuns(client.runtime.store)
        self._failures = 0  # since the last sweep

    async def run(self) -> None:
        """Work until `stop()`, then hand unfinished runs back for other workers to go on with."""
        await self._runtime.prepare(self._team)
        worker = Worker(
            self._client.temporal,
            task_queue=_task_queue(self._team.name),
            workflows=[RunWorkflow],
            activities=[self._advance, self._cancel],
            max_concurrent_activities=self._concurrency,
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
            max_heartbeat_throttle_interval=timedelta(seconds=self._runtime.lease / 3),
            graceful_shutdown_timeout=timedelta(seconds=self._grace + 5),
        )
        polling = asyncio.create_task(worker.run())
        sweeping = asyncio.create_task(self._sweep())
        reconciling = asyncio.create_task(self._runtime.reconcile(self._team, forever=True))
        for task in (polling, sweeping):
            task.add_done_callback(lambda _: self.stop())
        try:
            await self._stopping.wait()
        finally:
            self.stop()
            sweeping.cancel()
            reconciling.cancel()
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
    async def _advance(self, job: RunJob) -> RunStanding:
        if self._stopping.is_set():
            return RunStanding(Status.QUEUED, 0.1)
        # A task of its own, which outlives this activity if Temporal gives up on it. The lease
        # says who owns a run, and a write must not be cut short because a heartbeat was late.
        task = asyncio.create_task(self._try_to_advance(job.run_id))
        self._advancing.add(task)
        task.add_done_callback(self._advancing.discard)
        while not (await asyncio.wait([task], timeout=job.lease / 6))[0]:
            activity.heartbeat()
        standing = RunStanding(Status.QUEUED, 0.1) if task.cancelled() else task.result()
        self._failures += standing.failed
        if not standing.failed:  # one that failed is still due, and must not look new to the sweep
            self._reminders.pop(job.run_id, None)
        return standing

    @activity.defn(name=CANCEL)
    async def _cancel(self, job: RunJob) -> RunStanding:
        with contextlib.suppress(NotFound):
            await self._runtime.cancel(job.run_id, by="temporal")
        return RunStanding(Status.CANCELLED)

    async def _try_to_advance(self, run_id: str) -> RunStanding:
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
            return RunStanding("not_found")
        except (Exception, SystemExit) as error:
            # The message may quote a customer, so Temporal is given only the error's name.
            _log.warning("Run '%s' will be tried again: %s", run_id, one_line(describe(error), 500))
            return RunStanding(type(error).__name__, failed=True)
        if run.status.final:
            return RunStanding(run.status)
        look_at = run.lease_until if run.holder else run.wake_at
        if look_at is not None:
            return RunStanding(run.status, min(max(look_at - time.time(), 0.1), _LONGEST_WAIT))
        return RunStanding(run.status, _LONGEST_WAIT if run.status is Status.PAUSED else None)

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
        due = await self._own_runs.due(self._team, room + len(self._reminders))
        now = time.monotonic()
        known = {run_id: self._reminders[run_id] for run_id in due if run_id in self._reminders}
        fresh = [run_id for run_id in due if run_id not in known][:room]
        again = [run_id for run_id, reminder in known.items() if reminder.next_at <= now][:room]
        self._reminders = known
        for run_id in (*fresh, *again):
            gap = min(known[run_id].gap * 2, 120) if run_id in known else self._sweep_gap * 4
            known[run_id] = _Reminder(now + gap, gap)
        await asyncio.gather(*(self._client.wake(self._team.name, r) for r in (*fresh, *again)))
