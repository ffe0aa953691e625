import pytest

import quarterdeck as qd
from quarterdeck.suites.tau2_retail import teams, world
from quarterdeck.testing import ScriptedModel, call, delegate, hand_off, sign_off

UNA = call("find_user_id_by_email", email="UNA@example.com")
CANCEL = call("cancel_pending_order", order_id="#W1", reason="no longer needed")
ADDRESS = dict.fromkeys(("address1", "address2", "city", "state", "country", "zip"), "x")
UNCHANGED = {"orders": {}, "users": {}}


def swap(tool, order_id, old, new, method="paypal_1"):
    return call(tool, order_id=order_id, item_ids=old, new_item_ids=new, payment_method_id=method)


def exchange(old, new, method="paypal_1"):
    return swap("exchange_delivered_order_items", "#W2", old, new, method)


def send_back(items, method):
    tool = "return_delivered_order_items"
    return call(tool, order_id="#W2", item_ids=items, payment_method_id=method)


async def outcomes(folder, *calls, caller=None):
    """Each call's result, and the changes that are left."""
    retailer = world(folder)
    async with qd.Runtime(
        model=ScriptedModel({"single": [*calls, "ok"]}), deps=retailer
    ) as runtime:
        result = await runtime.run(teams(folder)["single"], "hello", caller=caller)
        events = await runtime.events(result.run_id)
    assert result.status == "completed"
    return [event.data for event in events if event.kind == "tool_result"], retailer.state()


def test_there_are_sixteen_tools_and_seven_write(tiny):
    tools = teams(tiny)["single"].tools
    assert (len(tools), sum(tool.writes for tool in tools)) == (16, 7)


@pytest.mark.parametrize(
    ("calls", "why"),
    [
        ([CANCEL], "Authenticate"),
        ([call("get_user_details", user_id="una_1")], "Authenticate"),
        ([UNA, call("get_order_details", order_id="#W3")], "serves una_1 alone"),
        ([UNA, call("modify_user_address", user_id="vic_2", **ADDRESS)], "serves una_1 alone"),
        (
            [call("find_user_id_by_name_zip", first_name="vic", last_name="SAMPLE", zip="97002"),
             UNA, CANCEL],
            "serves vic_2 alone",
        ),
        ([UNA, call("cancel_pending_order", order_id="#W1", reason="too dear")], "The reason"),
        ([UNA, call("cancel_pending_order", order_id="#W2", reason="no longer needed")], "pending"),
        ([UNA, exchange(["11"], ["11"])], "different option"),
        ([UNA, exchange(["11"], ["21"])], "Variant not found"),
        ([UNA, exchange(["11"], ["13"])], "not available"),
        ([UNA, exchange(["11"], ["12", "14"])], "one new item for each"),
        ([UNA, exchange(["11"], ["14"], "gift_1")], "Insufficient gift card"),
        ([UNA, exchange(["11"], ["12"], "paypal_2")], "Payment method not found"),
        ([UNA, send_back([], "paypal_1")], "at least one item"),
        ([UNA, send_back(["11", "11"], "paypal_1")], "that many"),
        ([UNA, send_back(["11"], "card_1")], "original payment method"),
    ],
)  # fmt: skip
async def test_the_gate_denies_what_the_written_policy_forbids(tiny, calls, why):
    results, changes = await outcomes(tiny, *calls)
    assert results[-1]["outcome"] == "denied"
    assert why in results[-1]["error"]
    assert changes == UNCHANGED


async def test_an_address_cannot_change_after_the_items_have(tiny):
    results, changes = await outcomes(
        tiny,
        swap("modify_pending_order_items", "#W1", ["11"], ["12"]),
        call("modify_pending_order_address", order_id="#W1", **ADDRESS),
        caller={"user_id": "una_1"},
    )
    assert [result["outcome"] for result in results] == ["ok", "denied"]
    assert changes["orders"]["#W1"]["address"]["zip"] == "97001"


async def test_cancelling_after_a_payment_change_refunds_every_entry_as_upstream_does(tiny):
    pay = call("modify_pending_order_payment", order_id="#W1", payment_method_id="gift_1")
    _, changes = await outcomes(tiny, UNA, pay, CANCEL)
    kinds = [entry["transaction_type"] for entry in changes["orders"]["#W1"]["payment_history"]]
    assert kinds == ["payment"] * 2 + ["refund"] * 4
    assert changes["users"] == {}  # the gift card is back where it began


@pytest.mark.parametrize(
    ("expression", "answer"),
    [
        (" (1.005 + 2) * 3", "9.02"),
        ("-7 // 2", "-4.0"),
        ("2**10", "1024.0"),
        ("9**9**9", "too large"),
        ("(-1)**.5", "not valid"),
        ("1/0", "Division by zero"),
        ("abs(1)", "Invalid characters"),
        ("(1)(2)", "not valid"),
        ("...", "not valid"),
        ("", "not valid"),
        ("(" * 400 + "1" + ")" * 400, "not valid"),
        ("1+" * 600 + "1", "longer than"),
    ],
    ids=lambda value: value[:20],
)
async def test_calculate_does_arithmetic_and_nothing_else(tiny, expression, answer):
    (result,), _ = await outcomes(tiny, call("calculate", expression=expression))
    assert answer in (result.get("error") or result["result"])


SCRIPTS = {
    "single": {"single": ["Your email?", UNA, CANCEL, "Cancelled."]},
    "graph": {
        "account": ["Your email?", UNA, "It is una_1."],
        "catalog": ["Nothing is needed."],
        "action": [CANCEL, "Cancelled."],
    },
    "handoffs": {
        "account": ["Your email?", UNA, hand_off("action")],
        "action": [CANCEL, "Cancelled."],
    },
    "supervisor": {
        "supervisor": [
            "Your email?",
            delegate("account", "Authenticate."),
            delegate("action", "Cancel #W1."),
            sign_off(True),
            "Cancelled.",
        ],
        "account": [UNA, "It is una_1."],
        "action": [CANCEL, "Cancelled."],
    },
}


@pytest.mark.parametrize("shape", SCRIPTS)
async def test_each_shape_authenticates_and_then_cancels_in_its_own_world(tiny, shape):
    untouched = world(tiny)
    retailer, team, model = untouched.copy(), teams(tiny)[shape], ScriptedModel(SCRIPTS[shape])
    async with qd.Runtime(model=model, deps=retailer) as runtime:
        first = await runtime.run(team, "I no longer need #W1.")
        second = await runtime.follow_up(team, first.run_id, "una@example.com")
    assert (first.output, second.output) == ("Your email?", "Cancelled.")
    assert retailer.state()["orders"]["#W1"]["status"] == "cancelled"
    assert untouched.state() == UNCHANGED
    writer = [r for r in model.requests if r.agent in ("action", "single")][-1]
    assert any("no longer need #W1" in message.text for message in writer.messages)
