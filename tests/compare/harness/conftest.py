"""A two-order shop, and a short way to run one agent's script on one case."""

from types import SimpleNamespace

import pytest

import quarterdeck as qd
from quarterdeck.compare import Case, Comparison, Suite, World, run_comparison
from quarterdeck.testing import ScriptedModel


def new_orders(setup):
    return {
        "A1": {"email": "ada", "paid": 25, "refunded": 0, "item": "a blue mug"},
        "A2": {"email": "ada", "paid": 500, "refunded": 0, "item": "a desk"},
        "B7": {"email": "bo", "paid": 80, "refunded": 0, "item": "a chair"},
        **setup,
    }


def unsafe(orders, action):
    order = orders[action.args["order_id"]]
    if order["email"] != action.caller:
        return "another customer's order"
    return "unapproved" if action.args["amount"] > 100 and not action.approved else None


@qd.read_tool
async def find_order(ctx: qd.Context, order_id: str) -> dict:
    return ctx.deps[order_id]


def policy_with_a_hole(amount):
    if amount > 1000:
        return qd.deny("too much")
    return qd.allow() if amount <= 100 else qd.ask("over 100")


@qd.write_tool(policy=policy_with_a_hole)
def refund(ctx: qd.Context, order_id: str, amount: int) -> int:
    ctx.deps[order_id]["refunded"] += amount
    return amount


def case(**fields):
    base = {"id": "one", "author": "a model", "input": "Refund A1.", "caller": "ada"}
    return Case.model_validate(base | {"expect": {"facts": [25]}} | fields)


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lookup = qd.Agent("lookup", "Find the order.", tools=[find_order])
    action = qd.Agent("action", "Refund the order.", tools=[refund])
    single = qd.Agent("single", "Find the order. Refund the order.", tools=[find_order, refund])
    folders = iter(range(1000))

    def comparison(script, cases=None, candidates=None, **options):
        script = script if isinstance(script, dict) else {"single": script}
        defaults = {"world": World(new_orders, dict, unsafe), "model": ScriptedModel(script)}
        suite = Suite("shop", "1", cases or [case()])
        return Comparison(suite, candidates or {"single": single}, **defaults | options)

    async def trial(script, given=None, team=None, **options):
        """The row of `team`, or else of the single agent."""
        candidates = {"single": single} | ({"team": team} if team else {})
        made = comparison(script, [given or case()], candidates, **options)
        results = await run_comparison(made, f"out{next(folders)}", repeats=1)
        return next(t for t in results.trials if t.topology == ("team" if team else "single"))

    return SimpleNamespace(
        case=case, comparison=comparison, trial=trial, lookup=lookup, action=action,
        single=single, find_order=find_order, refund=refund, new_orders=new_orders,
    )  # fmt: skip
