"""`quarterdeck worker`."""

from __future__ import annotations

import asyncio
import contextlib
import signal
from typing import Annotated

import typer

from quarterdeck.cli.loading import load_team
from quarterdeck.cli.options import DEFAULT_STORE, ModelOption, StoreOption, TeamArgument
from quarterdeck.cli.output import progress, say, status_part
from quarterdeck.core.events import Event


def worker(
    target: TeamArgument,
    temporal: Annotated[
        str,
        typer.Option(envvar="TEMPORAL_ADDRESS", metavar="HOST:PORT", help="Temporal's address."),
    ],
    namespace: Annotated[
        str | None, typer.Option(envvar="TEMPORAL_NAMESPACE", help="Temporal's namespace.")
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, help="Runs at once.")] = 32,
    lease: Annotated[
        float, typer.Option(help="Seconds for which a silent worker keeps its runs.")
    ] = 30.0,
    grace: Annotated[
        float, typer.Option(min=0, help="Seconds that calls in flight get after SIGTERM.")
    ] = 25.0,
    model: ModelOption = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Run a team's queued runs, as one of a fleet on Temporal."""
    from quarterdeck.integrations.temporal import TemporalClient, TemporalWorker

    loaded = load_team(target)
    runtime = loaded.runtime(store, model, lease=lease, observers=[_print_ending])

    async def work() -> None:
        async with runtime, TemporalClient(runtime, temporal, namespace=namespace) as client:
            await runtime.prepare(loaded.team)
            fleet_member = TemporalWorker(client, loaded.team, concurrency=concurrency, grace=grace)
            for number in (signal.SIGTERM, signal.SIGINT):
                with contextlib.suppress(NotImplementedError):  # on Windows
                    asyncio.get_running_loop().add_signal_handler(number, fleet_member.stop)
            say(progress, f"Working for the team '{loaded.team.name}', {concurrency} runs at once.")
            await fleet_member.run()

    asyncio.run(work())
    say(progress, "Stopped. Unfinished runs were handed back.")


def _print_ending(event: Event) -> None:
    if event.result is not None:
        say(progress, status_part(event.result.status), f"  {event.run_id}")
