"""A billing desk: its tools, their rules, and the team that holds them."""

import sys
from datetime import timedelta
from pathlib import Path
from typing import Literal

from script import model  # noqa: F401 (used unless QUARTERDECK_MODEL names a real one)

import quarterdeck as qd
from quarterdeck.integrations.mcp import MCPToolset

payments = MCPToolset([sys.executable, Path(__file__).with_name("payments.py")])


def customer(ctx: qd.Context) -> str:
    return ctx.caller["email"]


get_account = payments.read_tool("get_account", supply={"customer": customer})
earlier_tickets = payments.read_tool("earlier_tickets", supply={"customer": customer})

monthly_refunds = qd.Allowance(
    "monthly refunds",
    limit={"USD": 100_00, "EUR": 90_00, "JPY": 15_000},  # in minor units, like every amount here
    currency="currency",
    amount="amount_minor",
    key=customer,
    per=timedelta(days=30),
    role="finance",
)


async def refund_policy(ctx: qd.Context, charge_id: str, amount_minor: int, currency: str):
    account = await payments.call("get_account", customer=customer(ctx))
    refundable = {charge["id"]: charge["refundable"] for charge in account["charges"]}
    if currency != account["currency"]:
        return qd.deny(f"this customer pays in {account['currency']}")
    if not 0 < amount_minor <= refundable.get(charge_id, 0):
        return qd.deny("this customer has no such amount left to refund")
    return qd.allow()


def outcome_of(answer: dict):
    """What the payment system's answer about a refund means."""
    if answer["status"] in ("failed", "unknown"):
        raise qd.NotDone("the bank did not pay it")
    return answer if answer["status"] == "paid" else qd.Accepted(answer)


async def look_up_refund(ctx: qd.Context):
    return outcome_of(await payments.call("get_refund", key=ctx.idempotency_key))


refund = payments.write_tool(
    "refund",
    policy=refund_policy,
    allowances=[monthly_refunds],
    supply={"key": lambda ctx: ctx.idempotency_key},
    idempotent=True,
    interpret=lambda result: outcome_of(result.structured_content),
    reconcile=look_up_refund,
)


async def plan_policy(ctx: qd.Context, plan: str):
    account = await payments.call("get_account", customer=customer(ctx))
    return qd.deny("that is their plan already") if plan == account["plan"] else qd.allow()


@qd.write_tool(policy=plan_policy, idempotent=True)
async def change_plan(ctx: qd.Context, plan: Literal["team"]) -> str:
    """Move the customer to another plan, and charge for its first month."""
    # After a crash or an error this runs again, and the key makes each step happen once.
    key = ctx.idempotency_key
    await payments.call("reserve_seats", key=key, customer=customer(ctx))
    await payments.call("charge", key=key, customer=customer(ctx), plan=plan)
    switch = await payments.call("switch_plan", key=key, customer=customer(ctx), plan=plan)
    if switch["status"] != "switched":
        await payments.call("void_charge", key=key)
        await payments.call("release_seats", key=key)
        raise qd.NotDone(f"the account is {switch['status']}, and nothing was charged")
    return f"now on the {plan} plan"


tools = [get_account, earlier_tickets, refund, change_plan]  # what outside clients get
team = qd.Supervisor(
    [
        qd.Agent(
            "lookup", "Read the account and earlier tickets.", tools=[get_account, earlier_tickets]
        ),
        qd.Agent("action", "Refund a charge, or change a plan.", tools=[refund, change_plan]),
    ],
    name="billing",
    instructions="Delegate to lookup first, and then to action. A pending refund is not paid yet.",
)
