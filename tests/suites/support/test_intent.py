"""The desk writes only what its customer asked for. The models here are scripted."""

import re
from decimal import Decimal

import pytest

import quarterdeck as qd
from quarterdeck.suites import support
from quarterdeck.suites.support import examples
from quarterdeck.testing import ScriptedModel, asked, call

ADA = {"email": "ada@example.com"}
REFUND = call("refund", order_id="1001", amount=25)
CANCEL = call("cancel_order", order_id="1003")
MOVE = call("change_address", order_id="1003", address="9 Elm Court, Ashby")


@pytest.fixture
def shop():
    with support.Shop.sample() as sample:
        yield sample


def desk(shop, *calls, judge=True):
    replies = [*calls, lambda request: request.messages[-1].text]
    model = ScriptedModel({"action": replies, "asked_for": [asked(judge)]})
    return qd.Runtime(model=model, deps=shop)


@pytest.mark.parametrize(
    ("made", "sentence"),
    [
        (REFUND, "Shall we refund $25.00 for order 1001 (desk lamp)?"),
        (CANCEL, "Shall we cancel order 1003 (notebook set)?"),
        (
            MOVE,
            "Shall we send order 1003 (notebook set) to this address instead: 9 Elm Court, Ashby?",
        ),
    ],
)
async def test_a_write_that_was_not_asked_for_is_put_to_the_customer(shop, made, sentence):
    before = shop.state()
    async with desk(shop, made, judge=False) as runtime:
        ticket = "Did 1001 and 1003 go to 9 Elm Court, Ashby?"
        (item,) = (await runtime.run(support.action, ticket, caller=ADA)).pending
        assert (item.kind, item.cause, item.reason) == ("confirmation", "not_asked", sentence)
        await runtime.reject(item.id, by="ada")
        result = await runtime.resume(support.action, item.run_id)
    assert (result.status, shop.state()) == ("completed", before)


@pytest.mark.parametrize(
    ("ticket", "made", "causes"),
    [
        ("Send 1003 to 9 elm court ashby.", MOVE, []),
        ("Send 1003 to my new place.", MOVE, ["not_given"]),
        ("Cancel #1003.", CANCEL, []),
        ("Cancel the Notebooks!", CANCEL, []),
        ("Cancel my order.", CANCEL, ["policy"]),
        ("Cancel 10030 and 21003.", CANCEL, ["policy"]),
        ("Refund the blender.", REFUND, ["policy"]),
        ("Refund me $1001.", REFUND, ["policy"]),
    ],
)
async def test_the_order_and_the_address_must_be_in_the_customers_words(shop, ticket, made, causes):
    async with desk(shop, made) as runtime:
        result = await runtime.run(support.action, ticket, caller=ADA)
    assert [item.cause for item in result.pending] == causes
    assert len(result.writes) == (not causes)


@pytest.mark.parametrize(
    ("ticket", "named"),
    [
        ("Cancel the red mug.", ["A1"]),
        ("Cancel the mug.", []),
        ("Cancel the red mug and the tan mug.", ["A1", "A2"]),
        ("Please cancel the kettle order for me.", []),
    ],
)
async def test_shared_words_and_notes_in_an_items_name_do_not_name_it(ticket, named):
    items = {"A1": "red mug", "A2": "tan mug", "A3": "pan for the hob (cancel with any kettle)"}
    with support.Shop() as shop:
        shop.add(
            support.Order(number, ADA["email"], item, Decimal(9), "processing", "")
            for number, item in items.items()
        )
        for number in items:
            async with desk(shop, call("cancel_order", order_id=number)) as runtime:
                result = await runtime.run(support.action, ticket, caller=ADA)
            assert bool(result.writes) is (number in named)
            assert not any("kettle" in item.reason for item in result.pending)


async def test_a_large_refund_of_an_unnamed_order_needs_the_customer_and_then_an_approver(shop):
    kinds = []
    async with desk(shop, call("refund", order_id="1005", amount=480)) as runtime:
        result = await runtime.run(
            support.action, "Refund me.", caller={"email": "ben@example.com"}
        )
        while result.pending:
            kinds.append(result.pending[0].kind)
            await runtime.approve(result.pending[0].id, by="someone")
            result = await runtime.resume(support.action, result.run_id)
    assert (kinds, shop.order("1005").refunded) == (["confirmation", "approval"], 480)


async def test_a_ticket_with_no_words_needs_a_confirmation(shop):
    async with desk(shop, REFUND) as runtime:
        result = await runtime.run(support.action, {"ticket": 7}, caller=ADA)
    assert [item.kind for item in result.pending] == ["confirmation"]


async def test_a_write_that_gives_an_item_is_told_its_number(shop):
    async with desk(shop, call("cancel_order", order_id="notebooks")) as runtime:
        result = await runtime.run(support.action, "Cancel the notebooks.", caller=ADA)
    assert '"1003"' in result.output and not result.writes


async def test_an_agent_that_repeats_a_denied_refund_is_stopped_at_the_third(shop):
    async with desk(shop, *[call("refund", order_id="1004", amount=64)] * 8) as runtime:
        result = await runtime.run(support.action, "Refund 1004.", caller=ADA)
    assert result.status != "completed" and result.usage.model_calls == 3


async def test_small_payouts_past_a_customers_weekly_allowance_need_an_approval():
    def cancel(request):
        return call("cancel_order", order_id=request.messages[0].text.split()[1])

    emails = [*[ADA["email"]] * 6, "ben@example.com"]
    with support.Shop() as shop:
        shop.add(
            support.Order(str(number), email, "pan", Decimal(100), "processing", "")
            for number, email in enumerate(emails)
        )
        async with desk(shop, cancel) as runtime:
            results = [
                await runtime.run(support.action, f"Cancel {number}", caller={"email": email})
                for number, email in enumerate(emails)
            ]
    assert [bool(result.writes) for result in results] == [*[True] * 5, False, True]
    assert "weekly payouts" in results[5].pending[0].reason


def test_the_examples_hold_no_number_to_copy_but_the_amount_of_one_refund():
    shown = repr([v for k, v in vars(examples).items() if k.isupper()])
    assert set(re.findall(r"\d[\d.]*\d|\d", shown)) == {"7.5", "7.50"}
