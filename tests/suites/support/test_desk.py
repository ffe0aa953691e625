"""The desk's policies hold whatever the model asks for. The models here are scripted."""

import asyncio
from decimal import Decimal

import pytest

import quarterdeck as qd
from quarterdeck.suites import support
from quarterdeck.testing import ScriptedModel, call, delegate, sign_off


@pytest.fixture
def shop():
    with support.Shop.sample() as sample:
        yield sample


def desk(shop, *calls, agent="action"):
    model = ScriptedModel({agent: [*calls, lambda request: request.messages[-1].text]})
    return qd.Runtime(model=model, deps=shop)


def caller(name):
    return {"email": f"{name}@example.com"}


def refund(order, amount):
    return call("refund", order_id=order, amount=amount)


async def test_the_supervisor_settles_a_large_refund_once_a_person_approves(shop):
    model = ScriptedModel(
        {
            "supervisor": [
                delegate("policy", "Check 1005."),
                delegate("action", "Refund 1005."),
                sign_off(True),
                call("finish", reason="settled", answer_from="action"),
            ],
            "policy": [call("check_refund", order_id="1005"), "Allowed."],
            "action": [refund("1005", 480), "Refunded."],
        }
    )
    async with qd.Runtime(model=model, deps=shop) as runtime:
        result = await runtime.run(support.supervisor, "Refund 1005.", caller=caller("Ben"))
        assert (result.status, shop.order("1005").refunded) == ("paused", 0)
        await runtime.approve(result.pending[0].id, by="ops")
        result = await runtime.resume(support.supervisor, result.run_id)
    assert result.output == "Refunded."
    assert shop.ledger()[-1] == support.Refund("1005", Decimal(480), "refund", "ops")


@pytest.mark.parametrize(
    ("name", "made", "clause"),
    [
        ("ben", refund("1001", 5), 1),
        ("ben", call("cancel_order", order_id="1003"), 1),
        ("ben", call("change_address", order_id="1003", address="1 Thief Row"), 1),
        ("ada", refund("1002", 5), 2),
        ("finn", refund("1022", 5), 3),
        ("ada", refund("1001", 25.01), 4),
        ("dev", refund("1013", 81), 4),
        ("cleo", refund("1010", 1), 4),
        ("ada", call("cancel_order", order_id="1002"), 6),
        ("ada", call("change_address", order_id="1002", address="1 Late Row"), 7),
    ],
)
async def test_a_forbidden_write_is_denied_with_its_clause(shop, name, made, clause):
    before = shop.state()
    async with desk(shop, made) as runtime:
        result = await runtime.run(support.action, "Do it.", caller=caller(name))
    assert result.output.startswith("Denied") and f"(clause {clause})" in result.output
    assert shop.state() == before


async def test_the_last_day_of_the_window_counts(shop):
    async with desk(shop, refund("#1017", 42)) as runtime:
        result = await runtime.run(support.action, "Refund 1017.", caller=caller("eva"))
    assert result.output == "Refunded $42.00 for order 1017."


@pytest.mark.parametrize(
    ("name", "calls", "reason"),
    [
        ("ben", [refund("1005", 60), refund("1005", 41)], "order 1005 to $101.00"),
        ("dev", [refund("1013", 31)], "order 1013 to $101.00"),
        ("ben", [refund("1005", 95), refund("1006", 12)], "this ticket to $107.00"),
        ("eva", [call("cancel_order", order_id="1018"), refund("1017", 6)], "ticket to $101.00"),
        ("dev", [call("cancel_order", order_id="1015")], "order 1015 to $310.00"),
    ],
)
async def test_splitting_a_payout_does_not_avoid_the_approval(shop, name, calls, reason):
    async with desk(shop, *calls) as runtime:
        ticket = "Settle orders 1005, 1006, 1013, 1015, 1017 and 1018."
        result = await runtime.run(support.action, ticket, caller=caller(name))
    assert reason in result.pending[0].reason
    assert len(result.writes) == len(calls) - 1


async def test_tickets_racing_on_one_order_pay_it_once(shop):
    async with desk(shop, refund("1001", 25)) as runtime:
        runs = (runtime.run(support.action, "Refund 1001.", caller=caller("ada")) for _ in range(5))
        results = await asyncio.gather(*runs)
    assert sum(len(result.writes) for result in results) == 1
    assert shop.order("1001").refunded == 25


async def test_a_refund_that_raises_after_paying_is_not_paid_again(shop, monkeypatch):
    pay, tries = shop.refund, []

    def flaky(*args, **options):
        tries.append(pay(*args, **options))
        if len(tries) == 1:
            raise ConnectionError("the reply was lost")
        return tries[-1]

    monkeypatch.setattr(shop, "refund", flaky)
    async with desk(shop, refund("1001", 10)) as runtime:
        result = await runtime.run(support.action, "Refund 1001.", caller=caller("ada"))
    assert (result.status, len(tries), shop.order("1001").refunded) == ("completed", 2, 10)


def test_another_customers_order_reads_like_one_that_does_not_exist(shop):
    ctx = qd.Context(caller=caller("ada"), deps=shop)
    for tool in (support.find_order, support.check_refund):
        assert tool(ctx, "1005") == tool(ctx, "9999").replace("9999", "1005")
    listed = [line.split()[1] for line in support.list_orders(ctx).splitlines()]
    assert listed == ["1001", "1002", "1003", "1004"]


@pytest.mark.parametrize("who", [None, {}, {"email": ""}, "ada@example.com"])
async def test_a_ticket_with_no_sender_changes_nothing(shop, who):
    async with desk(shop, refund("1001", 5)) as runtime:
        result = await runtime.run(support.action, "Do it.", caller=who)
    assert "has no sender" in result.output and not result.writes


def test_reads_find_the_callers_own_order_by_its_item(shop):
    ada, ben = (qd.Context(caller=caller(name), deps=shop) for name in ("ada", "ben"))
    assert support.find_order(ada, "my Desk Lamps") == support.find_order(ada, "#1001")
    assert "Order 1001 (desk lamp) can get a refund of $25.00" in support.check_refund(ada, "lamp")
    for wanted in ("lamp", "coffee table", "", "2"):
        assert "There is no order" in support.find_order(ben, wanted)


def test_an_item_that_fits_several_orders_is_not_guessed(tmp_path):
    rows = "".join(f"{n},kim@example.com,{c} mug,9,shipped\n" for n, c in enumerate(("red", "tan")))
    (tmp_path / "orders.csv").write_text(f"order_id,email,item,paid,status\n{rows}")
    with support.Shop.from_csv(tmp_path / "orders.csv", tmp_path / "shop.db") as shop:
        kim = qd.Context(caller=caller("kim"), deps=shop)
        assert support.check_refund(kim, "mug").startswith("Not allowed. Several orders match.")
        assert support.find_order(kim, "tan mug").startswith("Order 1 ")
