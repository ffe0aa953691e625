"""Each shape of the desk, on scripted models."""

import json

import pytest

import quarterdeck as qd
from quarterdeck.suites import support
from quarterdeck.testing import ScriptedModel, call, hand_off

CHECK = call("check_refund", order_id="1005")
PAY = call("refund", order_id="1005", amount=480)
BEN = {"email": "ben@example.com"}


def read(wants, order_id=None, amount=None):
    return json.dumps({"wants": wants, "order_id": order_id, "amount": amount})


SCRIPTS = {
    "single": {"single": [CHECK, PAY, "Refunded."]},
    "handoffs": {
        "triage": [hand_off("policy")],
        "policy": [CHECK, hand_off("action")],
        "action": [PAY, "Refunded."],
    },
    "graph": {
        "intake": [read("refund"), read("refund", "1005")],
        "lookup": [call("list_orders"), "It is order 1005."],
        "action": [PAY, "Refunded."],
    },
}


@pytest.mark.parametrize("shape", SCRIPTS)
async def test_a_large_refund_waits_for_a_person_and_is_then_paid(shape):
    team = getattr(support, shape)
    with support.Shop.sample() as shop:
        async with qd.Runtime(model=ScriptedModel(SCRIPTS[shape]), deps=shop) as runtime:
            result = await runtime.run(team, "Refund my espresso machine.", caller=BEN)
            assert (result.status, shop.order("1005").refunded) == ("paused", 0)
            await runtime.approve(result.pending[0].id, by="ops")
            result = await runtime.resume(team, result.run_id)
        assert (result.output, shop.order("1005").refunded) == ("Refunded.", 480)


@pytest.mark.parametrize(
    ("intake", "last"),
    [
        ([read("news", "1005")], "lookup"),
        ([read("policy")], "policy"),
        ([read("refund", "1006", 5000)], "policy"),
        ([read("cancel", "1007")], "action"),
        ([read("cancel"), read("cancel")], "lookup"),
    ],
)
async def test_the_graph_routes_by_what_intake_read(intake, last):
    model = ScriptedModel({"intake": intake, **{n: [n] for n in ("lookup", "policy", "action")}})
    with support.Shop.sample() as shop:
        async with qd.Runtime(model=model, deps=shop) as runtime:
            result = await runtime.run(support.graph, "A ticket.", caller=BEN)
    assert (result.status, result.output) == ("completed", last)
