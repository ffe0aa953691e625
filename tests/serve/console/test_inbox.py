"""What the inbox finds, adds up and warns of is true, and what it lifts is what was chosen."""

import re
from decimal import Decimal

import pytest
from playwright.async_api import expect

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call
from tests.serve.console.bank import Bank, bank, item_of, refunds, tickets
from tests.serve.console.driving import (
    PHONE,
    Line,
    button,
    console,
    enter_on,
    go,
    look_again,
    press,
)
from tests.serve.console.showroom import showroom
from tests.serve.serving import until

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_unfreezing_ones_own_card_leaves_a_colleagues_freeze_in_force(browser):
    async with showroom(browser) as (served, page):
        for name, reason in (("omar", "fraud"), ("lena", "a deploy"), ("lena", "an audit")):
            await served.runtime.freeze("refund", by=name, reason=reason)
        await go(page, "Writes")
        await look_again(page)
        card = page.locator(".freezes form", has_text="a deploy")
        await button(card, "Unfreeze").click()
        await expect(card).to_contain_text("These writes stay frozen by omar and lena.")
        await button(card, "Lift this freeze").click()
        await expect(card).to_have_count(0)
        assert [each.reason for each in await served.runtime.freezes()] == ["fraud", "an audit"]


async def test_a_search_finds_numbers_as_people_type_them_and_never_part_of_one(browser):
    async def before(served):
        await served.runtime.run(Bank(), "refund 1049 200", run_id="r7f1064")
        await tickets("refund 11064 200", "refund 1064 200.0", "refund 1105 1999.99")(served)
        await tickets("refund A10 300", "refund A1 300")(served)

    async with bank(browser, before) as (served, page):
        searches = {
            "order 1064": "1064", "1,999.99": "1105", "A1": "A1", "#1105": "1105",
            "r7f1064": "1049", "$1999.99,": "1105", await item_of(served, "A10"): "A10",
        }  # fmt: skip
        for typed, order in searches.items():
            await page.get_by_label("Search").fill(typed)
            await expect(page.locator(".queue .row .code")).to_have_text([f"order_id {order}"])
        await page.get_by_label("Search").fill("1064 200.00")
        await expect(page.locator(".arguments dd:not(.source)")).to_have_text(["1064", "200"])
        await expect(page.locator(".totals")).to_have_text("1 of 6 waiting200 in refund")


async def test_amounts_are_summed_and_sorted_within_their_currency(browser):
    @qd.write_tool(asked_for=False)
    def pay(amount: Decimal, currency: str): ...

    sums = [(50000, "JPY"), (12.5, "usd"), (400, "USD")]
    model = ScriptedModel({"desk": [[call("pay", amount=n, currency=c) for n, c in sums]]})
    desk = qd.Agent("desk", "Pay.", tools=[pay])

    async def before(served):
        await served.runtime.run(desk, "Pay them.")

    async with console(browser, team=desk, model=model, before=before) as (_, page):
        await expect(page.locator(".totals b")).to_have_text(["412.50 USD", "50,000 JPY"])
        await page.get_by_label("Sort").select_option("Largest amount")
        await expect(page.locator(".amount")).to_have_text(["50,000 JPY", "400 USD", "12.50 USD"])


async def test_minor_units_are_marked_and_a_card_says_who_sent_its_run(browser):
    @qd.write_tool(asked_for=False)
    def pay(amount_cents: int, currency: str): ...

    model = ScriptedModel({"desk": [call("pay", amount_cents=24000, currency="EUR")]})
    desk = qd.Agent("desk", "Pay.", tools=[pay])

    async def before(served):
        await served.runtime.run(desk, "Pay them.", origin="partner")

    async with console(browser, team=desk, model=model, before=before) as (_, page):
        await expect(page.locator(".totals b, .amount")).to_have_text(
            ["24,000 EUR minor units"] * 2
        )
        await expect(page.locator(".path")).to_have_text("desk, sent by partner")


async def test_a_meter_counts_what_is_approved_or_frozen_before_approve_wakes(browser):
    @qd.write_tool(
        policy=lambda amount: qd.ask("It is large") if amount > 100 else qd.allow(),
        allowances=[qd.Allowance("payouts", limit=500, amount="amount")],
    )
    def pay(order_id: str, amount: Decimal): ...

    async def before(served):
        await served.runtime.freeze(by="ops")
        await tickets("pay A 200", "pay B 250", "pay C 600", "pay D 30")(served)

    async with console(browser, "maria", team=Bank(pay), before=before) as (served, page):
        meter, line = page.locator(".reason:has(.meter)"), Line(served)
        await expect(meter).to_contain_text("0 of 500 used, and 30 more")
        await button(page, "Edit").click()
        await page.get_by_label("amount").fill("230")
        with line.doing("wait", "POST .*/approve"):
            await button(page, "Approve as edited").click()
            await expect(page.locator(".arguments")).to_contain_text("250")
            await expect(page.locator(".case[data-held] .meter")).to_be_hidden()
            await expect(page.locator(".case[data-held]")).to_be_visible()
        await expect(button(page, "Approve")).to_be_enabled()
        assert "0 of 500 used, and 260 more" in await meter.inner_text()
        await expect(meter).to_have_class(re.compile("over"))

        await press(page, "j")
        await served.runtime.reject(await item_of(served, "C"), by="omar")
        await expect(page.locator(".settled")).to_have_text("Rejected by omar.")
        await expect(meter).to_contain_text("When this was asked: 0 of 500 used. This adds 600.")


async def test_a_decision_is_followed_past_the_other_approver_and_past_an_edit(browser):
    async def before(served):
        served.tokens.create("lena", ["approve"], approver_roles=["finance"])
        await tickets("refund A 1500", "refund B 1600")(served)

    async with bank(browser, before, "lena") as (served, page):
        decided = page.locator(".decided li p")
        await button(page, "Approve").click()
        await expect(decided).to_have_text("Approved. It needs another approver.")
        await page.locator(".queue .row", has_text="order_id B").click()
        await button(page, "Edit").click()
        await page.get_by_label("amount").fill("1200")
        await press(page, "Enter")
        await expect(page.locator(".verdict")).to_contain_text("It will be asked again")
        await button(page, "Approve as edited").click()
        await page.get_by_role("link", name="refund B · 1200").click()
        await page.get_by_role("link", name="Open the new item").click()
        await expect(page.locator(".arguments .source").last).to_have_text("from an edit by lena")

        for run_id in "AB":
            item = await item_of(served, run_id)
            await served["owner"].settled(run_id)
            await served.runtime.approve(item, by="omar", roles=["finance"])
            await served.runtime.resume(Bank(), run_id)
        await until(lambda: len(served.shop.ledger) == 2)
        await look_again(page)
        done = [f"Approved. Done: Refunded {amount}." for amount in (1200, 1500)]
        await expect(decided).to_have_text(done)


async def test_a_link_to_an_item_past_the_first_page_keeps_its_place(browser):
    async with bank(browser, refunds(104)) as (served, page):
        await page.goto(f"{served.url}/#/inbox/{await item_of(served, 'A102')}")
        await page.reload()
        await expect(page.locator(".whereabouts")).to_contain_text("103 of 104")
        await expect(page.locator(".queue [aria-current]")).to_be_in_viewport()
        await press(page, "j")
        await expect(page.locator(".arguments")).to_contain_text("A103")


async def test_an_edits_refusal_is_in_sight_on_a_phone_in_landscape(browser):
    landscape = PHONE | {"viewport": {"width": 640, "height": 300}}
    async with bank(browser, refunds(1), options=landscape) as (served, page):
        await served.runtime.freeze("wire", by="ops")
        await look_again(page)
        await expect(page.locator("#frozen")).to_contain_text("wire")  # which leaves less room
        await page.locator(".queue .row").tap()
        await button(page, "Edit").tap()
        await expect(page.get_by_label("amount")).to_be_in_viewport()
        for typed, refusal in (("9000", "The policy refuses"), ("lots", "amount must be a number")):
            await page.get_by_label("amount").fill(typed)
            await page.get_by_label("amount").press("Enter")
            await expect(page.locator(".problem")).to_contain_text(refusal)
            is_on_top = """(p) => {
              const { left, bottom } = p.getBoundingClientRect();
              return document.elementFromPoint(left + 5, bottom - 5) === p;
            }"""
            assert await page.locator(".problem").evaluate(is_on_top)

        path = f"/api/pending/{await item_of(served, 'A0')}/approve"
        refused = await served["maria"].post(path, json={"args": {"amount": 9000}})
        assert (refused.status_code, "at most 2000" in refused.text) == (422, True)
        await page.get_by_label("amount").fill("150")
        await button(page, "Approve as edited").tap()
        assert await until(lambda: served.shop.ledger) == [("A0", Decimal(150), "maria")]
        # The policy now denies a second refund, but a request that is sent again was only late.
        again = await served["maria"].post(path, json={"args": {"amount": 150}})
        assert again.status_code == 409


async def test_a_failed_write_says_who_reported_it_and_what_the_customer_was_told(browser):
    @qd.write_tool(asked_for=False)
    def pay(order_id: str, amount: Decimal):
        return qd.Accepted("transfer 7")

    script = [call("pay", order_id="A1", amount=480.0), "Your <b>money</b> is on its way."]
    desk = qd.Agent("desk", "Pay.", tools=[pay])

    async def before(served):
        await served.runtime.run(desk, "Refund A1.", run_id="r")

    options = {"team": desk, "model": ScriptedModel({"desk": script}), "before": before}
    async with console(browser, "maria", **options) as (served, page):
        decided, card = page.locator(".decided li p"), page.locator(".case")
        await button(page, "Approve").click()
        await expect(decided).to_contain_text("Accepted by the provider, and not final")
        await served["maria"].settled("r")
        [write] = await served.runtime.writes()
        await served.runtime.settle(write.id, happened=False, by="bank", reason="card closed")
        await look_again(page)
        await expect(decided).to_have_text("Approved. Not done: card closed")
        await expect(page.locator(".queue .row .badge")).to_have_text("Failed write")
        await expect(page.locator(".totals")).to_have_text("1 waiting")
        for shown in ("card closedReported by bank, as of", script[1], "approved by maria"):
            await expect(card).to_contain_text(shown)

        await press(page, "d")
        await enter_on(page, "Mark as dealt with")
        await expect(decided.last).to_have_text("Marked as dealt with.")
        assert await served.runtime.pending() == []
        await page.locator(".decided a").last.click()
        await expect(page.locator(".settled")).to_have_text("Marked as dealt with by maria.")
