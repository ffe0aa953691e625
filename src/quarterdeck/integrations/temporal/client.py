"""Handing runs to the fleet."""

from __future__ import annotations

import asyncio
import logging
import re
import time
from typing import Any, Self

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from quarterdeck.core.errors import QuarterdeckError, UsageError
from quarterdeck.core.results import Result, Status
from quarterdeck.core.text import one_line
from quarterdeck.integrations.temporal.workflow import Job, RunWorkflow
from quarterdeck.kernel.roster import Team
from quarterdeck.runtime import Runtime

_log = logging.getLogger("quarterdeck")
_WAKE_SECONDS = 5.0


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
        self.runtime, self.address, self._namespace = runtime, address, namespace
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
                    Job(run_id, self.runtime.lease),
                    id=f"{task_queue(team_name)}/{run_id}",
                    task_queue=task_queue(team_name),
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


def task_queue(team_name: str) -> str:
    return f"quarterdeck/{team_name}"


async def _check_namespace(client: Client) -> None:
    request = DescribeNamespaceRequest(namespace=client.namespace)
    try:
        await client.workflow_service.describe_namespace(request, retry=True)
    except RPCError as error:
        if error.status != RPCStatusCode.PERMISSION_DENIED:  # it may still start workflows
            raise
