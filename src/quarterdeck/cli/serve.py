"""`quarterdeck serve`, `worker` and `tokens`: the commands of a deployment."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import shlex
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from quarterdeck.cli.loading import load_team, load_team_or_tools
from quarterdeck.cli.options import (
    DEFAULT_STORE,
    JsonOption,
    LimitOption,
    ModelOption,
    StoreOption,
    TeamArgument,
    TeamOrToolsArgument,
    VersionOption,
    duration,
    limits_from,
    listed,
)
from quarterdeck.cli.output import (
    as_text,
    print_json,
    print_table,
    progress,
    results,
    say,
    status_part,
    when,
)
from quarterdeck.core.callers import pairs
from quarterdeck.core.errors import UsageError
from quarterdeck.core.events import Event
from quarterdeck.kernel.roster import Team
from quarterdeck.runtime import Runtime
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import shown

if TYPE_CHECKING:
    from quarterdeck.serve import Tokens

DEFAULT_TOKENS = Path("quarterdeck-tokens.db")
DEFAULT_PORT = 8000
FIRST_TOKEN = "owner"
LOAD = "Limits"
LINKS = "Other systems"
PEOPLE = "People"

TokensOption = Annotated[
    Path,
    typer.Option("--tokens", envvar="QUARTERDECK_TOKENS", help="The file of token hashes."),
]
PortOption = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")]
NameArgument = Annotated[str, typer.Argument(help="The journal records decisions under it.")]

tokens_app = typer.Typer(no_args_is_help=True, help="Make, list and revoke the server's tokens.")


def serve(
    target: TeamOrToolsArgument,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: PortOption = DEFAULT_PORT,
    store: StoreOption = DEFAULT_STORE,
    model: ModelOption = None,
    version: VersionOption = "",
    token_file: TokensOption = DEFAULT_TOKENS,
    reports: Annotated[
        Path | None, typer.Option(help="A folder of comparison results, for the console.")
    ] = None,
    limit: LimitOption = None,
    max_running: Annotated[
        int, typer.Option(min=1, help="Runs at once.", rich_help_panel=LOAD)
    ] = 100,
    max_queued: Annotated[
        int, typer.Option(min=1, help="Runs that may wait; then 429.", rich_help_panel=LOAD)
    ] = 1000,
    max_body: Annotated[
        int, typer.Option(min=1, help="Bytes in a request; then 413.", rich_help_panel=LOAD)
    ] = 1024 * 1024,
    oidc: Annotated[
        str | None,
        typer.Option(
            metavar="ISSUER",
            help="Sign people in with this OpenID Connect issuer, and take its access tokens.",
            rich_help_panel=PEOPLE,
        ),
    ] = None,
    oidc_settings: Annotated[
        Path | None,
        typer.Option(
            help="A TOML file with the client's id, and the grants that turn claims into roles.",
            rich_help_panel=PEOPLE,
        ),
    ] = None,
    remind_after: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Mark an item overdue once it has waited so long, such as 4h.",
            rich_help_panel=PEOPLE,
        ),
    ] = None,
    webhook: Annotated[
        str | None,
        typer.Option(
            envvar="QUARTERDECK_WEBHOOK",
            metavar="URL",
            help="Post needs, decisions and writes here, signed with QUARTERDECK_WEBHOOK_SECRET.",
            rich_help_panel=LINKS,
        ),
    ] = None,
    webhook_content: Annotated[
        bool,
        typer.Option(
            "--webhook-content",
            help="Also post reasons, notices and your own run ids, which may hold customers' data.",
            rich_help_panel=LINKS,
        ),
    ] = False,
    public_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Where others reach this server.", rich_help_panel=LINKS),
    ] = None,
    gateway: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:TOOLS",
            help="Beside a team, be the gateway of this list of tools, with the same inbox.",
            rich_help_panel=LINKS,
        ),
    ] = None,
    temporal: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="Leave runs to `quarterdeck worker`, through Temporal.",
            rich_help_panel=LINKS,
        ),
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option(envvar="TEMPORAL_NAMESPACE", help="Temporal's.", rich_help_panel=LINKS),
    ] = None,
    guard: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Also decide on this guard's runs. Repeatable; by default 'guard'.",
            rich_help_panel=LINKS,
        ),
    ] = None,
) -> None:
    """Serve a team's HTTP API and its approval console.

    For agents that another framework runs, name the list of tools that their guards hold. The
    server then needs no model. It takes people's decisions, and is those tools' gateway: MCP at
    /mcp, and plain HTTP at /api/guards.
    """
    from quarterdeck.serve import Tokens, Webhook
    from quarterdeck.serve.app import listen, url_of
    from quarterdeck.serve.oidc import read_settings

    if (oidc is None) != (oidc_settings is None):
        raise UsageError(
            "Give --oidc and --oidc-settings together. The file has the client_id, and the "
            "grants that say who gets which role."
        )
    client_secret = os.environ.get("QUARTERDECK_OIDC_SECRET") or None
    sign_in = read_settings(oidc_settings, oidc, client_secret) if oidc and oidc_settings else None
    loaded = load_team_or_tools(target)
    tools = load_team_or_tools(gateway).team if gateway else None
    options = {}
    if temporal and isinstance(loaded.team, list):
        raise UsageError("A server of tools has no runs for workers. Leave out --temporal.")
    if limits := limits_from(limit):
        options["limits"] = loaded.limits_with(limits)
    runtime = loaded.runtime(store, model, version=version, **options)
    secret = os.environ.get("QUARTERDECK_WEBHOOK_SECRET", "")
    old_secret = os.environ.get("QUARTERDECK_WEBHOOK_OLD_SECRET") or None
    with listen(host, port) as listener, closing(Tokens(token_file)) as tokens:
        url = public_url or url_of(listener)
        if host not in ("127.0.0.1", "::1", "localhost") and not url.startswith("https://"):
            say(progress, ("Warning: ", "yellow"), "tokens cross the network in clear. Add TLS.")
        run_server(
            loaded.team,
            runtime,
            tokens,
            listener,
            lambda: _announce(loaded.team, tokens, token_file, url, oidc, tools is not None),
            gateway=tools,
            max_running=max_running,
            max_queued=max_queued,
            max_body=max_body,
            reports=reports,
            webhook=Webhook(webhook, secret, url, old_secret, webhook_content) if webhook else None,
            public_url=url if sign_in else public_url,
            oidc=sign_in,
            remind_after=duration(remind_after, "--remind-after") if remind_after else None,
            temporal=temporal,
            namespace=namespace,
            guards=guard or ["guard"],
        )


def run_server(
    team: Team | list[Tool],
    runtime: Runtime,
    tokens: Tokens,
    listener: socket.socket,
    on_ready: Callable[[], object],
    *,
    temporal: str | None = None,
    namespace: str | None = None,
    **options: Any,
) -> None:
    """Serve until stopped. `options` are those of `create_app`."""
    from quarterdeck.serve import create_app
    from quarterdeck.serve.app import host

    async def main() -> None:
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(runtime)
            if temporal and not isinstance(team, list):
                from quarterdeck.integrations.temporal import TemporalClient

                client = TemporalClient(runtime, temporal, namespace=namespace)
                await stack.enter_async_context(client)
                options["hand_over"] = partial(client.wake, team.name)
            app = create_app(team, runtime, tokens, **options)
            await host(app, listener, on_ready)

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    asyncio.run(main())


def _announce(
    team: Team | list[Tool],
    tokens: Tokens,
    token_file: Path,
    url: str,
    issuer: str | None,
    has_gateway: bool,
) -> None:
    from quarterdeck.serve.tokens import ROLES

    served = "the gateway and its console" if isinstance(team, list) else f"'{team.name}'"
    say(results, f"Serving {served} at ", (url, "cyan"), "  (Ctrl-C stops it)")
    if has_gateway or isinstance(team, list):
        say(progress, f"MCP clients use {url.rstrip('/')}/mcp, with a token of the role call.")
    if issuer:
        say(progress, f"People sign in at {issuer}. Its redirect URI must be {url.rstrip('/')}/")
    elif tokens.all():
        say(progress, "Sign in with a token, or get a link:")
        say(progress, "  ", _link_command("NAME", token_file, url))
    elif sys.stdout.isatty():
        secret = tokens.create(FIRST_TOKEN, ROLES)
        made = f"Made the token '{FIRST_TOKEN}', to submit, view and approve."
        say(results, made, " It is not shown again:")
        say(results, "  ", (secret, "bold"))
        print_link(tokens, url)
        advise_on_tokens(token_file, url)
    else:
        say(progress, "There is no token yet. None was made, since this output may go to a log:")
        create = ("create", FIRST_TOKEN, "--role", ",".join(ROLES))
        say(progress, "  ", _tokens_command(token_file, *create))
        say(progress, "  ", _link_command(FIRST_TOKEN, token_file, url))
        advise_on_tokens(token_file, url)


def print_link(tokens: Tokens, url: str) -> None:
    say(results, "Open the console with this link, which works once, within 15 minutes:")
    say(results, "  ", (tokens.link(FIRST_TOKEN, url), "bold cyan"))


def advise_on_tokens(token_file: Path, url: str) -> None:
    create = ("create", "NAME", "--role", "approve", "--approver-role", "ROLE")
    say(progress, "To add an approver, with a role that a policy asks for, and sign them in:")
    say(progress, "  ", _tokens_command(token_file, *create))
    say(progress, "  ", _link_command("NAME", token_file, url))


def _link_command(name: str, token_file: Path, url: str) -> str:
    return _tokens_command(token_file, "link", name, "--url", url)


def _tokens_command(token_file: Path, *words: str) -> str:
    """It names the file in full, since it is typed in another terminal."""
    path = str(token_file.expanduser().absolute())
    return shlex.join(["quarterdeck", "tokens", *words, "--tokens", path])


@tokens_app.command("create")
def create_token(
    name: NameArgument,
    role: Annotated[
        list[str],
        typer.Option(
            metavar="NAME", help="submit, view, approve, freeze, settle or call. Repeatable."
        ),
    ],
    caller: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="The one caller it reaches. Repeatable, or JSON."),
    ] = None,
    approver_role: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A role that policies ask for, such as finance. Repeatable."
        ),
    ] = None,
    person: Annotated[
        str | None,
        typer.Option(help="Whose it is, if not NAME's. A person's tokens are one approver."),
    ] = None,
    token_file: TokensOption = DEFAULT_TOKENS,
    as_json: JsonOption = False,
) -> None:
    """Make a token and print it. Only its hash is kept."""
    from quarterdeck.serve import Tokens

    roles = listed(role)
    approver_roles = listed(approver_role)
    with closing(Tokens(token_file)) as tokens:
        fixed = pairs(caller, "--caller") or None
        secret = tokens.create(
            name, roles, caller=fixed, approver_roles=approver_roles, person=person
        )
    if as_json:
        print_json({"name": name, "roles": roles, "token": secret})
    else:
        say(progress, f"Made '{name}' in {token_file}. The token is not shown again.")
        print(secret)


@tokens_app.command("list")
def list_tokens(token_file: TokensOption = DEFAULT_TOKENS, as_json: JsonOption = False) -> None:
    """List the tokens' names and roles."""
    with closing(_existing(token_file)) as tokens:
        found = tokens.all()
    if as_json:
        print_json(shown(found))
        return
    rows = [
        (
            token.name,
            token.person,
            ", ".join(token.roles),
            ", ".join(token.approver_roles),
            when(token.created_at),
            as_text(token.caller or ""),
        )
        for token in found
    ]
    print_table(("name", "person", "roles", "approver roles", "made", "fixed caller"), rows)


@tokens_app.command("revoke")
def revoke_token(name: NameArgument, token_file: TokensOption = DEFAULT_TOKENS) -> None:
    """End a token, its console sessions and its open streams."""
    with closing(_existing(token_file)) as tokens:
        tokens.revoke(name)
    say(progress, f"Revoked '{name}'.")


@tokens_app.command("link")
def link_token(
    name: NameArgument,
    url: Annotated[str, typer.Option(help="The server's.")] = f"http://127.0.0.1:{DEFAULT_PORT}",
    token_file: TokensOption = DEFAULT_TOKENS,
) -> None:
    """Print a link that signs in to the console once, within 15 minutes."""
    with closing(_existing(token_file)) as tokens:
        print(tokens.link(name, url))


def _existing(path: Path) -> Tokens:
    from quarterdeck.serve import Tokens

    if not path.expanduser().exists():
        raise UsageError(f"There is no token file at {path}. Pass --tokens, or create a token.")
    return Tokens(path)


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
    version: VersionOption = "",
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Run a team's queued runs, as one of a fleet on Temporal."""
    from quarterdeck.integrations.temporal import TemporalClient, TemporalWorker

    loaded = load_team(target)
    runtime = loaded.runtime(store, model, version=version, lease=lease, observers=[_print_ending])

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
