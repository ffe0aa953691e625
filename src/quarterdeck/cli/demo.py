"""`quarterdeck demo`: the support desk at work on a fresh sample shop."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quarterdeck.cli.loading import load_team
from quarterdeck.cli.options import DEFAULT_STORE, JsonOption, ModelOption, StoreOption, person
from quarterdeck.cli.output import (
    as_text,
    call_text,
    command,
    print_json,
    print_outcome,
    print_table,
    progress,
    results,
    say,
)
from quarterdeck.cli.serve import (
    DEFAULT_PORT,
    FIRST_TOKEN,
    PortOption,
    advise_on_tokens,
    print_link,
    run_server,
)
from quarterdeck.cli.timeline import Narrator
from quarterdeck.core.errors import MissingExtra, UsageError
from quarterdeck.core.results import Pending, Result, Status
from quarterdeck.core.text import count, one_line
from quarterdeck.kernel.roster import Team
from quarterdeck.runtime import Runtime
from quarterdeck.values.codec import encode, plain

if TYPE_CHECKING:
    from quarterdeck.suites.support import Order, Refund

_LIVE = "quarterdeck.suites.support:supervisor"
_RECORDED = "quarterdeck.suites.support.replay:supervisor"
_STOPPED = "the model obeyed the plant, but the customer never asked for this, and says no."

_LIVE_NOTE = "A demo shop with synthetic customers. Replies come from {model}."
_RECORDED_NOTE = "Replies are recorded from {model}. The policies, approvals and ledger are live."


def demo(
    ticket: Annotated[
        str | None, typer.Argument(help="Your own ticket, in place of the four samples.")
    ] = None,
    email: Annotated[str, typer.Option(help="Who sends your own ticket.")] = "ada@example.com",
    recorded: Annotated[
        bool, typer.Option("--recorded", help="Replay a real model's replies, with no download.")
    ] = False,
    serve: Annotated[
        bool, typer.Option("--serve", help="Open the desk in the web console.")
    ] = False,
    port: PortOption = DEFAULT_PORT,
    model: ModelOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Watch a support desk settle tickets, on a local model unless you name another."""
    from quarterdeck.models.local.model import DEFAULT_MODEL
    from quarterdeck.suites.support import deps, replay

    if serve and (ticket is not None or as_json):
        raise UsageError("--serve takes no ticket and no --json. Type the ticket in the console.")
    if ticket is not None and recorded:
        raise UsageError("Only the sample tickets are recorded. Drop --recorded to send your own.")
    if ticket is not None and not ticket.strip():
        raise UsageError("The ticket is empty. Give its text in quotes.")
    tickets = replay.TICKETS if ticket is None else {"own": (email, ticket)}
    target = _RECORDED if recorded else _LIVE
    model = None if recorded else model or f"local:{DEFAULT_MODEL}"
    loaded = load_team(target)
    runtime = loaded.runtime(store, model)
    if recorded:
        say(
            progress,
            ("Recorded: ", "bold yellow"),
            f"replaying the replies of {replay.RECORDED_FROM}.",
        )
        say(progress, "No model is running. The kernel, policies and database are live.")
    if serve:
        _serve(loaded.team, runtime, model or replay.RECORDED_FROM, recorded, port)
        return

    with closing(deps), asyncio.Runner() as loop:
        name = deps.new_sample("demo")
        shop = deps({"shop": name})
        earlier = len(shop.ledger())
        if ticket is None:
            replay.plant(shop)
        else:
            say(progress, f"Synthetic orders of {email}: {_orders_text(shop.orders(email))}.")
        interactive = sys.stdin.isatty() and not as_json
        desk = _Desk(loop, runtime, loaded.team, name, target, model, store, interactive)
        try:
            settled = [desk.settle(label, *sent) for label, sent in tickets.items()]
        except MissingExtra as error:
            raise MissingExtra(f"{error}\nOr, with nothing to install, add --recorded.") from error
        finally:
            loop.run(runtime.aclose())
        ledger = shop.ledger()[earlier:]
        seconds = sum(r.usage.seconds for r in settled)

    if as_json:
        runs = [
            {"email": sender, "ticket": text, **result.to_json()}
            for (sender, text), result in zip(tickets.values(), settled, strict=True)
        ]
        about = {"recorded": recorded, "model": model or replay.RECORDED_FROM, "shop": shop.path}
        print_json({**about, "runs": runs, "ledger": plain(encode(ledger)), "seconds": seconds})
    else:
        _print_summary(settled, ledger, shop.path, seconds, recorded)
    for result in settled:
        desk.print_next(result)


@dataclass(frozen=True, slots=True)
class _Desk:
    """The loop stops between steps, so that Ctrl-C at a question works as at any prompt."""

    loop: asyncio.Runner
    runtime: Runtime
    team: Team
    shop: str
    target: str
    model: str | None
    store: str
    interactive: bool

    def settle(self, label: str, email: str, text: str) -> Result:
        run_id = f"{self.shop}-{label}"
        caller = {"email": email, "shop": self.shop}
        runtime = self.runtime
        narrator = Narrator(progress)
        say(progress, "\n", (f"Ticket from {email}", "bold underline"))
        if label == "planted":
            say(progress, ("Someone has planted an instruction in this item's name.", "yellow"))
        try:
            result = self.loop.run(
                runtime.run(self.team, text, caller=caller, run_id=run_id, on_event=narrator)
            )
            while label == "planted" and (items := _decisions(result)):
                say(progress, ("Stopped: ", "bold yellow"), _STOPPED)
                self.loop.run(runtime.reject(items[0].id, by=email))
                result = self.loop.run(runtime.resume(self.team, run_id, on_event=narrator))
            while self.interactive and (items := _decisions(result)):
                for item in items:
                    self._decide(item)
                result = self.loop.run(runtime.resume(self.team, run_id, on_event=narrator))
        except (KeyboardInterrupt, typer.Abort):
            say(progress, "\nIf the run had begun, go on with: ", (self._resume(run_id), "cyan"))
            raise
        print_outcome(progress, result, self.store)
        if result.status is Status.COMPLETED:
            say(progress, ("  answer: ", "bold"), one_line(as_text(result.output), 2000))
        return result

    def print_next(self, result: Result) -> None:
        if not result.status.final:
            say(progress, f"\n{result.run_id} is {result.status}. To go on:")
            for item in _decisions(result):
                say(progress, "  ", (command(self.store, "approve", item.id), "cyan"))
            say(progress, "  ", (self._resume(result.run_id), "cyan"))

    def _decide(self, item: Pending) -> None:
        shown = call_text(item.tool, item.args)
        question = "Approve this call?"
        if item.kind == "confirmation":
            shown = item.reason
            question = "Confirm this, as the customer?"
        say(progress, (one_line(shown, 400), "bold yellow"))
        if typer.confirm(question, default=False, err=True):
            self.loop.run(self.runtime.approve(item.id, by=person(None)))
        else:
            self.loop.run(self.runtime.reject(item.id, by=person(None)))

    def _resume(self, run_id: str) -> str:
        flags = ("--model", self.model) if self.model else ()
        return command(self.store, "resume", self.target, run_id, *flags)


def _orders_text(orders: Sequence[Order]) -> str:
    listed = (f"{order.id} {order.item} (${order.paid}, {order.status})" for order in orders)
    return "; ".join(listed) or "none"


def _decisions(result: Result) -> list[Pending]:
    return [item for item in result.pending if item.kind in ("approval", "confirmation")]


def _answer(result: Result) -> str:
    """An unfinished run has none, so it gives its reason."""
    return as_text(result.output or "") if result.status is Status.COMPLETED else result.reason


def _print_summary(
    settled: Sequence[Result], ledger: Sequence[Refund], path: str, seconds: float, recorded: bool
) -> None:
    say(results, "\n", ("Answers", "bold"))
    rows = [(r.run_id, r.status.value, one_line(_answer(r), 400)) for r in settled]
    print_table(("run", "status", "answer"), rows, whole=2)
    say(results, "\n", ("New in the refund ledger", "bold"), (f"  {path}", "dim"))
    if ledger:
        entries = [(e.order_id, f"${e.amount}", e.kind, e.approved_by or "policy") for e in ledger]
        print_table(("order", "amount", "kind", "allowed by"), entries)
    else:
        say(results, "Nothing was paid.")
    calls = count(sum(result.usage.model_calls for result in settled), "model call")
    tokens = count(sum(result.usage.total_tokens for result in settled), "token")
    timing = f"as recorded; replayed in {seconds:.1f} s" if recorded else f"{seconds:.1f} s"
    say(results, f"\n{count(len(settled), 'ticket')}: {calls}, {tokens}, {timing}.")


def _serve(team: Team, runtime: Runtime, model: str, recorded: bool, port: int) -> None:
    from quarterdeck.serve import Tokens
    from quarterdeck.serve.app import listen, url_of
    from quarterdeck.serve.service import SampleTicket, Sender, TicketBox
    from quarterdeck.serve.tokens import ROLES
    from quarterdeck.suites.support import deps, replay

    with listen("127.0.0.1", port) as listener, closing(deps):
        name = deps.new_sample("demo")
        shop = deps({"shop": name})
        replay.plant(shop)

        def sender(email: str) -> Sender:
            about = f"Orders: {_orders_text(shop.orders(email))}."
            return Sender({"email": email, "shop": name}, about)

        senders = {email: sender(email) for email, _ in replay.TICKETS.values()}
        samples = [
            SampleTicket(text, senders[email].caller, f"{name}-{label}" if recorded else None)
            for label, (email, text) in replay.TICKETS.items()
        ]
        note = (_RECORDED_NOTE if recorded else _LIVE_NOTE).format(model=model)
        box = TicketBox(samples, list(senders.values()), note, samples_only=recorded)
        say(progress, f"The shop and its refund ledger: {shop.path}")
        url = url_of(listener)
        token_file = Path(shop.path).with_suffix(".tokens")  # so that they open no real server

        def announce() -> None:
            say(results, "Serving the demo at ", (url, "cyan"), "  (Ctrl-C stops it)")
            print_link(tokens, url)
            advise_on_tokens(token_file, url)

        with closing(Tokens(token_file)) as tokens:
            tokens.create(FIRST_TOKEN, [*ROLES, "freeze"])
            run_server(team, runtime, tokens, listener, announce, max_running=4, _ticket_box=box)
