"""A till that records every payment, and a one-agent team that can use it."""

from decimal import Decimal

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call


def over_100(amount: Decimal) -> qd.Verdict:
    if amount > 1000:
        return qd.deny("over 1,000")
    return qd.allow() if amount <= 100 else qd.ask("over 100")


async def at_once() -> qd.Verdict:
    """A policy for a tool with a tiny timeout. A sync one could miss it waiting for its thread."""
    return qd.allow()


class Till:
    """`before` and `after` run inside the tool, on either side of the payment."""

    def __init__(self, before=None, after=None, timeout_of_agent=300, **options):
        self.paid, self.keys = [], []
        options.setdefault("policy", over_100)

        @qd.write_tool(**options)
        def refund(ctx: qd.Context, order: str, amount: Decimal) -> str:
            """Refund an order."""
            self.keys.append(ctx.idempotency_key)
            if before:
                before()
            self.paid.append(amount)
            if after:
                after()
            return f"paid {amount}"

        self.refund = refund
        self.agent = qd.Agent("action", "Pay.", tools=[refund], timeout=timeout_of_agent)


def pay(amount, order="A"):
    return call("refund", order=order, amount=amount)


def script(*replies, **options):
    return ScriptedModel({"action": list(replies)}, **options)


def told(model):
    """The tool results in the model's latest request that was no judge's."""
    *_, latest = (each for each in model.requests if each.agent not in ("asked_for", "claims"))
    return [message.text for message in latest.messages if message.role == "tool"]


def raising(*errors):
    """A function that raises each error in turn, and then does nothing."""
    left = list(errors)

    def step():
        if left:
            raise left.pop(0)

    return step


class Code:
    """A topology from one function."""

    def __init__(self, lead, agents=(), name="code"):
        self.lead, self.agents, self.name = lead, agents, name
