"""The application: one team's API and console, and how `quarterdeck serve` hosts it."""

from __future__ import annotations

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from types import FrameType
from typing import Any, cast

import uvicorn
from fastapi import FastAPI, Response

from quarterdeck.core.errors import UsageError
from quarterdeck.core.options import Count, Duration, SecondsOrZero, checks_options, in_seconds
from quarterdeck.core.text import check_name
from quarterdeck.guard.guarded import GATEWAY, Guarded
from quarterdeck.integrations.outside import origin_of
from quarterdeck.kernel.roster import Team, check_team
from quarterdeck.runtime import Runtime
from quarterdeck.serve import shapes
from quarterdeck.serve.a2a.handler import a2a_routes
from quarterdeck.serve.access import AccessCheck
from quarterdeck.serve.controls import freeze_routes, write_routes
from quarterdeck.serve.decisions import decision_routes
from quarterdeck.serve.gateway.calls import Gateway
from quarterdeck.serve.gateway.routes import gateway_routes
from quarterdeck.serve.inbox import inbox_routes
from quarterdeck.serve.oidc import OIDC, Issuer
from quarterdeck.serve.pages import Reports, page_routes
from quarterdeck.serve.people import Authenticate, People
from quarterdeck.serve.refusals import JsonResponse, explain_errors
from quarterdeck.serve.runs import attachment_routes, run_routes, stream_routes, timeline_routes
from quarterdeck.serve.scheduler import HandOver, Scheduler
from quarterdeck.serve.service import Service, TicketBox
from quarterdeck.serve.sign_in import sign_in_routes
from quarterdeck.serve.tokens import Credentials, Tokens
from quarterdeck.serve.webhook import Notifier, Webhook
from quarterdeck.tools.tool import Tool


@checks_options()
def create_app(
    team: Team | Sequence[Tool],
    runtime: Runtime,
    tokens: Tokens,
    *,
    gateway: Sequence[Tool] | None = None,
    max_running: Count = 100,
    max_queued: Count = 1000,
    max_body: Count = 1024 * 1024,
    grace: SecondsOrZero = 10.0,
    public_url: str | None = None,
    oidc: OIDC | None = None,
    authenticate: Authenticate | None = None,
    webhook: Webhook | None = None,
    remind_after: Duration | None = None,
    reports: str | os.PathLike[str] | None = None,
    hand_over: HandOver | None = None,
    guards: Sequence[str] = ("guard",),
    _ticket_box: TicketBox | None = None,
) -> FastAPI:
    """An ASGI application that serves a team. The runtime and the tokens stay yours to close.

    It looks for runs that are due twice a second. One that it cannot advance does not count towards
    `max_queued`, and is tried again behind the others. A guard's run stays `queued` after a
    decision until its call is made again.

    Args:
        team: A team, or the list of tools that your guards hold. With tools, the server is their
            gateway, needs no model, and checks an edit of a guard's call at once. With a team,
            such an edit is checked when the call is made again.
        gateway: Tools to be the gateway of, beside a team. Their calls share its inbox.
        max_running: The most runs that execute at once.
        max_queued: The most that wait for their turn. One more is refused with 429.
        max_body: The most bytes in a request. More is refused with 413.
        grace: Seconds that calls in flight get at shutdown. Their runs go back in the queue.
        public_url: Where others reach this application, for its agent card. By default the
            card gives the address by which it was asked for, which a proxy may have changed.
        oidc: An issuer that signs people in, and whose access tokens count. It needs `public_url`.
        authenticate: Is given each request that has no token or session of this server, and
            returns its `Token`, or None. It may be async.
        remind_after: How long an item waits before the inbox and the webhook call it overdue.
        reports: A folder of comparison results for the console.
        hand_over: Is given the id of each run that can go on, to have it run elsewhere.
        guards: The names given to `runtime.guard` whose runs are read and decided on here too.
    """
    names = dict.fromkeys([guards] if isinstance(guards, str) else guards)
    if not isinstance(gateway, list | tuple | None):
        raise UsageError("The gateway must be a list of tools, such as [find_order, refund].")
    if isinstance(team, list | tuple):
        if gateway is not None:
            raise UsageError("A server of tools is their gateway already. Name only one list.")
        if not names or hand_over is not None:
            raise UsageError(
                "A server of tools only takes decisions on guards' runs. It needs a guard's name, "
                "and has no runs for workers."
            )
        gateway = team
        team = Guarded(next(iter(names)), team)
    team = cast(Team, team)
    check_team(team)
    if not isinstance(tokens, Tokens):
        raise UsageError("A server always needs tokens. Pass Tokens('tokens.db').")
    if public_url is not None and origin_of(public_url) is None:
        raise UsageError("Give the public URL with its scheme, as in https://desk.example.com.")
    if authenticate is not None and not callable(authenticate):
        raise UsageError("authenticate must be a function that takes a request.")
    issuer = None
    if oidc is not None:
        if not isinstance(oidc, OIDC) or public_url is None:
            raise UsageError("Signing in needs oidc=OIDC(…), and the public_url to come back to.")
        issuer = Issuer(oidc, public_url)
    people = People(runtime.store, Credentials(tokens), issuer, authenticate)
    calls = None if gateway is None else Gateway(gateway, runtime, max_running, max_queued)
    if calls is not None and isinstance(team, Guarded):
        scheduler = calls.scheduler
    elif calls is not None and team.name == GATEWAY:
        raise UsageError(f"A gateway's runs have the name '{GATEWAY}'. Give the team another.")
    else:
        scheduler = Scheduler(team, runtime, max_running, max_queued, hand_over)
    names[GATEWAY] = None  # also if it is elsewhere on this store, as `quarterdeck mcp` is
    guarded = tuple(check_name(name, "A guard's name") for name in names if name != team.name)
    ticket_box = _ticket_box or TicketBox()
    patience = None if remind_after is None else in_seconds(remind_after)
    service = Service(team, runtime, people, scheduler, ticket_box, guarded, calls, patience)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        notifier = webhook and Notifier(service, webhook)
        if notifier:  # before any run goes on, so that no write's end is missed
            await runtime.store.open()
            await notifier.subscription.renew()
        for each in service.schedulers:
            await each.start()
        chores = [asyncio.create_task(service.reconcile_forever())]
        if notifier:
            chores.append(asyncio.create_task(notifier.run()))
        try:
            yield
        finally:
            for chore in chores:
                chore.cancel()
            await asyncio.wait(chores)
            await asyncio.gather(*(each.stop(grace) for each in service.schedulers))

    app = FastAPI(
        title="Quarterdeck",
        description=(
            "Every request needs `Authorization: Bearer TOKEN`, except the health checks, signing "
            "in and the console's own files. No token is 401, and a wrong role is 403. To a token "
            "that can only submit, another's run is 404, and its own has the shapes named `Own…`. "
            "To a token that is bound to a caller, another caller's run is 404. Times are Unix "
            "seconds."
        ),
        version=version("quarterdeck"),
        lifespan=lifespan,
        openapi_url="/api/openapi.json",
        docs_url=None,  # FastAPI's own pages load their scripts from another host
        redoc_url=None,
        responses={"4XX": {"model": shapes.Refusal, "description": "Refused"}},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.add_middleware(
        AccessCheck,
        people=people,
        max_body=max_body,
        is_started=lambda: scheduler.is_started,
    )
    explain_errors(app)
    if calls is not None:  # each route that stands before it costs every call some time
        app.include_router(gateway_routes(calls, max_body))
    app.include_router(stream_routes(service))  # before the runs': an id may hold slashes
    app.include_router(run_routes(service))
    app.include_router(attachment_routes(service))
    app.include_router(decision_routes(service))
    app.include_router(write_routes(service))
    app.include_router(freeze_routes(service))
    app.include_router(inbox_routes(service))
    app.include_router(timeline_routes(service))
    if service.takes_runs:
        app.include_router(a2a_routes(service, public_url))
    app.include_router(sign_in_routes(people))
    app.include_router(page_routes(service, Reports(None if reports is None else Path(reports))))

    @app.webhooks.post("item.expiring", name="expiring")
    @app.webhooks.post("item.overdue", name="overdue")
    @app.webhooks.post("run.needs_person")
    def needs_person(body: shapes.NeedsPerson) -> None:
        """Sent to the server's webhook, and signed as Standard Webhooks describes."""

    @app.webhooks.post("item.decided")
    def item_decided(body: shapes.ItemDecided) -> None:
        """Sent in the same way, wherever the item was decided."""

    @app.webhooks.post("write.ended")
    def write_ended(body: shapes.WriteEnded) -> None:
        """Sent in the same way when a try of a write ends, and when its outcome changes later."""

    @app.head("/healthz", include_in_schema=False)
    @app.get("/healthz", tags=["health"])
    async def alive() -> Response:
        """The process answers."""
        return JsonResponse({"status": "ok"})

    @app.head("/readyz", include_in_schema=False)
    @app.get("/readyz", tags=["health"])
    async def ready() -> Response:
        """Runs are being taken, and the store answers."""
        await runtime.runs(limit=1)
        return JsonResponse({"status": "ok"})

    return app


def mount(parent: FastAPI, path: str, app: FastAPI) -> None:
    """Serve `app` under `path`. Unlike `parent.mount`, this starts and stops it with its parent."""
    outer = parent.router.lifespan_context

    @asynccontextmanager
    async def both(running: Any) -> AsyncIterator[Any]:
        async with outer(running) as state, app.router.lifespan_context(app):
            yield state

    parent.router.lifespan_context = both
    parent.mount(path, app)


class _GracefulServer(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn would raise the signal again on its way out, before the runs are put away.
        self.force_exit = self.should_exit
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.config.app.state.service.scheduler.feed.close()  # type: ignore[union-attr]
        await super().shutdown(sockets)


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from error
    # Connections inherit this. asyncio sets it only on sockets that it made itself.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def host(app: FastAPI, listener: socket.socket, on_ready: Callable[[], object]) -> None:
    """Serve until SIGINT or SIGTERM. An error in starting is raised as it is."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,  # a search's words are in its URL
        server_header=False,
        timeout_graceful_shutdown=5,
    )
    async with app.router.lifespan_context(app):
        on_ready()
        await _GracefulServer(config).serve([listener])
