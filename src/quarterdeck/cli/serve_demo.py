"""`quarterdeck demo --serve`: the console, on the support desk and a fresh sample shop."""

from __future__ import annotations

from contextlib import closing

from quarterdeck.cli.output import progress, say
from quarterdeck.cli.serve import run_server
from quarterdeck.kernel.roster import Team
from quarterdeck.runtime import Runtime

_LIVE = "A demo shop with synthetic customers. Replies come from {model}."
_RECORDED = "Replies are recorded from {model}. The policies, approvals and ledger are live."


def serve_demo(team: Team, runtime: Runtime, model: str, recorded: bool, port: int) -> None:
    from quarterdeck.serve import Tokens
    from quarterdeck.serve.hosting import listen, url_of
    from quarterdeck.serve.tickets import Sender, Ticket, TicketBox
    from quarterdeck.suites.support import deps, replay

    with listen("127.0.0.1", port) as listener, closing(deps), closing(Tokens()) as tokens:
        name = deps.new_sample("demo")
        shop = deps({"shop": name})
        replay.plant(shop)

        def sender(email: str) -> Sender:
            orders = (f"{o.id} {o.item} (${o.paid}, {o.status})" for o in shop.orders(email))
            return Sender({"email": email, "shop": name}, f"Orders: {'; '.join(orders)}.")

        senders = {email: sender(email) for email, _ in replay.TICKETS.values()}
        samples = [
            Ticket(text, senders[email].caller, f"{name}-{label}" if recorded else None)
            for label, (email, text) in replay.TICKETS.items()
        ]
        note = (_RECORDED if recorded else _LIVE).format(model=model)
        box = TicketBox(samples, list(senders.values()), note, samples_only=recorded)
        say(progress, f"The shop and its refund ledger: {shop.path}")
        url = url_of(listener)
        run_server(team, runtime, tokens, listener, url, max_running=4, _ticket_box=box)
