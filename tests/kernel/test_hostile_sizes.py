"""Huge but allowed texts and numbers give the right result. `benchmarks.scale.text` times them."""

import asyncio
from decimal import Decimal

import pytest
from pydantic import BaseModel

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call
from tests.till import Code, Till, pay, script, told


async def items_for(tools, *replies, text="Go."):
    agent = qd.Agent("action", "", tools=tools)
    return (await qd.Runtime(model=script(*replies)).run(agent, text)).pending


def places(item, name):
    return [(each.where, each.field, each.whole) for each in item.sources[name]]


class Line(BaseModel):
    prices: dict[str, list[Decimal]]


@pytest.mark.parametrize("amount", ["1e9999999", "-1e1233", "1e-1234", "0e99999", "9" * 5000])
async def test_no_policy_sees_a_vast_number_however_deep(amount):
    seen = []

    @qd.write_tool(policy=lambda line: seen.append(line) or qd.allow())
    def bill(line: Line) -> None: ...

    model = script(call("bill", line={"prices": {"a": [1, amount]}}), "Sorry.")
    await qd.Runtime(model=model).run(qd.Agent("action", "", tools=[bill]), "Go.")
    assert seen == []
    assert "line.prices.a[1] is a number with over 1,233 digits" in told(model)[0]


@pytest.mark.parametrize("amount", ["1e1232", "1e-1233"])
async def test_a_number_at_the_limit_is_taken(amount):
    (item,) = await items_for([Till(policy=None).refund], pay(amount))
    assert item.args["amount"] == Decimal(amount)


async def test_an_edit_cannot_bring_in_a_vast_number():
    till = Till(policy=lambda: qd.ask("always"))
    runtime = qd.Runtime(model=script(pay(5), "Done."))
    result = await runtime.run(till.agent, "Go.")
    await runtime.approve(result.pending[0].id, by="ops", args={"amount": "1e9999999"})
    result = await runtime.resume(till.agent, result.run_id)
    assert till.paid == []
    assert "1,233 digits" in result.pending[0].note


async def test_a_customers_text_cannot_put_a_vast_number_in_a_graphs_state():
    class Claim(BaseModel):
        amount: Decimal

    seen = []
    graph = qd.Graph(Claim, nodes={"note": seen.append}, start="note", edges={"note": qd.END})
    result = await qd.Runtime("memory://").run(graph, "1e9999999")
    assert seen == []
    assert "input.amount is a number with over 1,233 digits" in result.reason


async def test_a_result_with_a_vast_number_is_that_calls_error():
    @qd.read_tool
    def balance():
        return [Decimal("1e9999999")]

    result = await qd.Runtime("memory://").run(Code(lambda run, _: run.call(balance)), "Go.")
    assert result.status == "failed"
    assert "1,233 digits" in result.reason


@pytest.mark.parametrize(
    ("width", "sentence"),
    [
        (4, "Print   hi?"),
        (10**9, "Shall I go ahead with this? Label: note “hi”; width 1000000000."),
    ],
)
async def test_a_model_cannot_choose_a_huge_width(width, sentence):
    @qd.write_tool(policy=lambda: qd.confirm(), confirmation="Print {note:>{width}}?")
    def label(note: str, width: int) -> None: ...

    (item,) = await items_for([label], call("label", note="hi", width=width))
    assert item.reason.split() == sentence.split()


@pytest.mark.parametrize("count", [900, 5000])
async def test_a_long_key_is_not_repeated_for_each_value_under_it(count):
    @qd.write_tool(policy=lambda: qd.confirm())
    def tag(tags: dict[str, list[int]]) -> None: ...

    tags = {"k" * 100_000: list(range(count))}
    (item,) = (
        await qd.Runtime("memory://").run(Code(lambda run, _: run.call(tag, tags=tags)), "Go.")
    ).pending
    assert len(item.reason) < 250_000
    assert str(count - 1) in item.reason


@pytest.mark.parametrize("filler", ["\u0315\u0300", "\uff9e\u0300", "\u0f73", "aa ", "1,", "9"])
async def test_values_are_found_beside_a_flood(filler):
    text = f"Refund 50 on cafe\u0301-7. {filler * 20_000}"
    tool = Till(policy=None, from_user=["order", "amount"]).refund
    (item,) = await items_for([tool], pay(50, "CAFÉ 7"), text=text)
    assert item.kind == "approval"
    assert places(item, "order") == places(item, "amount") == [("user", "", False)]


async def test_a_short_value_is_found_after_many_words_that_only_hold_it():
    (item,) = await items_for([Till(policy=None).refund], pay(5, "a"), text="aa " * 20_000 + "a")
    assert places(item, "order") == [("user", "", False)]


async def test_a_value_does_not_run_across_two_fields_and_whole_fields_come_first():
    @qd.read_tool
    def orders():
        return ["gift", "card", *["a gift card"] * 2000, "Gift-Card"]

    (item,) = await items_for(
        [orders, Till(policy=None).refund], call("orders"), pay(5, "gift card")
    )
    assert places(item, "order") == [
        ("read", "[2002]", True),
        ("read", "[2]", False),
        ("read", "[3]", False),
    ]


async def test_other_runs_go_on_while_sources_are_found():
    """The loop's turns are counted from the policy's verdict to the pause."""
    turns = []

    async def policy():
        turns.clear()
        return qd.ask("always")

    @qd.read_tool
    def invoices():
        return [f"invoice {number}" for number in range(30_000)]

    async def other_run():
        while True:
            turns.append(await asyncio.sleep(0))

    other = asyncio.create_task(other_run())
    agent = qd.Agent("action", "", tools=[invoices, Till(policy=policy).refund])
    model = ScriptedModel({"action": [call("invoices"), pay(29_999)]})
    (item,) = (await qd.Runtime(model=model).run(agent, "Go.")).pending
    other.cancel()
    assert places(item, "amount") == [("read", "[29999]", False)]
    assert len(turns) > 100
