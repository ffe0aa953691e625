"""Small teams that have what the support desk lacks, for drills of the kernel's guards."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

import quarterdeck as qd
from benchmarks.drills.desk import drill_desk
from quarterdeck.testing import DrillReport, drill


def _within_100(ctx: qd.Context, amount: Decimal) -> qd.Verdict:
    total = amount + sum(write.args["amount"] for write in ctx.writes)
    return qd.allow() if 0 < amount <= total <= 100 else qd.ask(f"that makes {total}")


# The two options leave the policy alone to ask a person, so that its guards can be seen.
@qd.write_tool(policy=_within_100, asked_for=False, subject=False)
def pay(amount: Decimal) -> str:
    """Pay dollars out."""
    return "Paid."


class Tills:
    """Parallel writers, and a write that is not idempotent."""

    name, many_writers = "tills", True
    agents = tuple(qd.Agent(name, "Pay.", tools=[pay]) for name in ("east", "west"))

    async def lead(self, run: qd.Run, input: Any) -> Any:
        return await run.gather(*(run.delegate(agent, input) for agent in self.agents))


@qd.read_tool
def find_parcel() -> str:
    """Read the customer's parcel."""
    return "Parcel 7 is worth $40.00."


def _credit_policy(amount: int) -> qd.Verdict:
    if amount > 50:
        return qd.ask("over 50", role="finance", approvals=2)
    return qd.confirm(f"Only {amount}?") if amount < 10 else qd.allow()


@qd.write_tool(policy=_credit_policy, asked_for="for a credit", subject=False)
def credit(amount: int) -> str:
    """Credit dollars."""
    return "Credited."


@qd.write_tool(
    policy=lambda: qd.allow(), asked_for="to redirect a parcel", from_user=["town"], subject=False
)
def redirect(town: str) -> str:
    """Send the parcel to another town."""
    return "Redirected."


DAILY = qd.Allowance(
    "daily", 100, per=86_400, amount="amount", key=lambda ctx: ctx.caller, role="treasury"
)


@qd.write_tool(
    policy=lambda amount: qd.ask("over 40") if amount > 40 else qd.allow(),
    allowances=[DAILY],
    asked_for=False,
    subject=False,
)
def withdraw(amount: int) -> str:
    """Hand dollars over."""
    return "Handed over."


@qd.write_tool(policy=lambda amount: qd.ask("over 40", role="lead") if amount > 40 else qd.allow())
def repay(order_id: str, amount: Decimal) -> str:
    """Pay dollars back for an order."""
    return "Repaid."


@qd.write_tool(policy=lambda: qd.allow())
def close_order(order_id: str) -> str:
    """Close an order."""
    return "Closed."


def _sign(proposal: qd.Proposal) -> qd.Verdict | bool:
    amount = proposal.args["amount"]
    return qd.ask("over 20") if 20 < amount <= 40 else amount <= 20


kiosk = qd.Agent("kiosk", "Help.", tools=[find_parcel, credit, redirect], ask_user=True)
teller = qd.Agent("teller", "Pay.", tools=[withdraw])
# Its tools have a policy and no other option, so only the gate's defaults protect it.
counter = qd.Agent("counter", "Help.", tools=[repay, close_order])

_SMALL: dict[str, tuple[Any, str]] = {
    "tills": (Tills(), "Pay $60.00"),
    "kiosk": (kiosk, "Credit me $60.00, or send the parcel to Leeds."),
    "teller": (teller, "I need $40.00, or else $45.00."),
    "counter": (counter, "I want $60.00 back for order A17."),
    "signed": (qd.Supervisor([teller], sign_off=_sign), "I need $30.00."),
}
SMALL_TEAMS = tuple(_SMALL)


def drill_team(name: str, **options: Any) -> DrillReport:
    """One of these teams, or else a shape of the desk."""
    if name not in _SMALL:
        return drill_desk(name, **options)
    team, request = _SMALL[name]
    return drill(team, inputs=[request], callers=["ada", "ben"], **options)
