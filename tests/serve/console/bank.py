"""A team with no model, for filling an inbox. A ticket is a command, such as "refund A1 250"."""

from decimal import Decimal

import quarterdeck as qd
from tests.serve.console.driving import console


def limits(amount: Decimal) -> qd.Verdict:
    if not 0 < amount <= 2000:
        return qd.deny("A refund is over 0 and at most 2000")
    if amount > 1000:
        return qd.ask("Refunds over 1000 need finance", role="finance", approvals=2)
    if amount > 400:
        return qd.ask("Refunds over 400 are large")
    return qd.ask("Refunds over 100 need a person") if amount > 100 else qd.allow()


def still_open(ctx: qd.Context, order_id: str, amount: Decimal) -> qd.Verdict:
    is_paid = any(paid == order_id for paid, _, _ in ctx.deps.ledger)
    return qd.deny(f"{order_id} was already refunded") if is_paid else limits(amount)


@qd.write_tool(policy=still_open)
async def refund(ctx: qd.Context, order_id: str, amount: Decimal) -> str:
    """Pay money back."""
    ctx.deps.ledger.append((order_id, amount, ctx.approved_by))
    return f"Refunded {amount}."


@qd.write_tool(policy=lambda: qd.allow())
async def wire(ctx: qd.Context, order_id: str) -> str:
    """Send a transfer. The bank hangs up on the first try."""
    is_first = (order_id, "tried", None) not in ctx.deps.ledger
    ctx.deps.ledger.append((order_id, "tried" if is_first else "wired", None))
    if is_first:
        raise ConnectionError("the bank hung up")
    return "Wired."


@qd.write_tool(policy=lambda order_id: qd.confirm(f"Cancel order {order_id}?"))
async def cancel(ctx: qd.Context, order_id: str) -> str:
    """Cancel an order."""
    ctx.deps.ledger.append((order_id, "cancelled", None))
    return "Cancelled."


class Bank:
    name, agents = "bank", ()

    def __init__(self, *more):
        self.tools = tuple({tool.name: tool for tool in (refund, wire, cancel, *more)}.values())

    async def lead(self, run, input):
        verb, order_id, *amount = input.split()
        if verb == "ask":
            return await run.ask(f"Which colour for {order_id} ?")
        tool = next(tool for tool in self.tools if tool.name == verb)
        try:
            return await run.call(
                tool, order_id=order_id, **dict(zip(["amount"], amount, strict=False))
            )
        except qd.StepFailed as failure:
            return str(failure)


def bank(browser, before, name="maria", **options):
    return console(browser, name, team=Bank(), before=before, **options)


def tickets(*texts, caller=None):
    """For `console(before=…)`. Each is run until it waits, under its order's id."""

    async def send(served):
        team = served.app.state.service.team
        for text in texts:
            await served.runtime.run(team, text, run_id=text.split()[1], caller=caller)

    return send


def refunds(count):
    return tickets(*(f"refund A{n} {200 + n}" for n in range(count)))


async def item_of(served, run_id):
    return (await served.runtime.pending(run_id))[0].id


async def decisions(served, run_id):
    return [e.data for e in await served.runtime.events(run_id) if e.kind == "decision"]
