"""Nothing is paid by accident. CONSOLE_SEEDS=5 types at random five times over."""

import os
import random
import time
from decimal import Decimal
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.serve.console.bank import Bank, bank, decisions, item_of, refund, refunds, tickets
from tests.serve.console.driving import (
    PHONE,
    Line,
    approve_by_keys,
    button,
    console,
    enter_on,
    press,
)
from tests.serve.serving import until

pytestmark = pytest.mark.asyncio(loop_scope="session")

PROSE = [
    "not valid", "a refund is due", "already paid", "extra", "ka", "aa", "a ", "pizza", "ask Anna",
    "running late, sorry", "r", "right\n", "really\nsorry",
]  # fmt: skip


async def test_a_rejection_typed_the_moment_a_card_appears_is_a_rejection(browser):
    async with bank(browser, refunds(5)) as (served, page):
        await expect(button(page, "Approve")).to_be_enabled()
        with Line(served).doing("wait", "GET /api/pending/"):
            await page.keyboard.type("jjjrnot valid\n")
            await enter_on(page, "Reject this call")
            (decision,) = await until(lambda: decisions(served, "A3"))
        assert (decision["action"], decision["reason"]) == ("reject", "not valid")
        assert len(await served.runtime.pending()) == 4


async def test_words_typed_outside_a_field_never_decide(browser):
    async with bank(browser, tickets("refund A0 200", "wire W0", "cancel C0", "ask Q0")) as (
        served,
        page,
    ):
        await page.clock.install()
        await page.clock.pause_at(time.time() + 3600)
        typed = {"A0": PROSE, "W0": ["no idea", "n", "yes"], "C0": ["ring me"], "Q0": ["all good"]}
        for run_id, sentences in typed.items():
            item = await item_of(served, run_id)
            await page.goto(f"{served.url}/#/inbox/{item}")
            await expect(page.locator(".case:not([data-held])")).to_contain_text(run_id)
            for words in sentences:
                await page.clock.fast_forward(3000)
                await page.keyboard.type(f"{words}\n")
                await press(page, "Control+Enter", "Escape", "Escape")
        await expect(page.locator(".decided li")).to_have_count(0)
        assert len(await served.runtime.pending()) == 4


async def test_ctrl_enter_on_reject_or_back_does_not_approve(browser):
    async with bank(browser, refunds(1)) as (served, page):
        await expect(button(page, "Approve")).to_be_enabled()
        await button(page, "Reject").press("Control+Enter")
        await press(page, "Escape", "e")
        await page.get_by_label("amount").fill("150")
        await expect(button(page, "Approve as edited")).to_be_enabled()
        await page.get_by_label("amount").press("Control+Enter")
        await expect(page.get_by_text("The policy accepts this edit")).to_be_visible()
        await button(page, "Back").press("Meta+Enter")
        await press(page, "Escape", "r", "Control+Enter")
        await enter_on(page, "Reject this call")
        assert [d["action"] for d in await until(lambda: decisions(served, "A0"))] == ["reject"]


async def test_a_double_click_or_a_held_key_decides_one_item(browser):
    async with bank(browser, refunds(3)) as (served, page):
        await button(page, "Approve").dblclick()
        await expect(page.locator(".arguments")).to_contain_text("A1")
        await expect(button(page, "Approve")).to_be_enabled()
        await press(page, "a")
        await page.keyboard.down("Enter")
        await expect(button(page, "Approve")).to_be_enabled()
        await press(page, "a")
        await page.keyboard.down("Enter")  # which is a repeat
        await expect(page.locator(".decided li.good")).to_have_count(2)
        assert [item.run_id for item in await served.runtime.pending()] == ["A2"]


async def test_a_card_that_cannot_be_loaded_says_so_and_cannot_be_approved(browser):
    async with bank(browser, refunds(5)) as (served, page):
        await expect(button(page, "Approve")).to_be_enabled()
        await page.clock.install()
        with Line(served).doing("fail", f"GET .*{await item_of(served, 'A4')}"):
            await page.locator(".queue .row", has_text="A4").click()
            await expect(page.locator(".case")).to_contain_text("could not be loaded")
            await page.clock.fast_forward(3000)
            await press(page, "a", "Enter")
            await expect(page.get_by_text("Nothing was sent")).to_be_visible()
            for shown in (".queue [aria-current]", ".arguments"):
                await expect(page.locator(shown)).to_contain_text("A4")
        await button(page, "Approve").click()
        assert await until(lambda: served.shop.ledger) == [("A4", Decimal(204), "maria")]


async def test_a_slow_reply_leaves_the_card_being_typed_in_alone(browser):
    async with bank(browser, refunds(4)) as (served, page):
        with Line(served).doing("wait", "POST .*/approve"):
            await approve_by_keys(page)
            await page.keyboard.type("jrhalf a rea")
        await expect(page.locator(".decided")).to_contain_text("Done: Refunded 200.")
        await page.keyboard.type("son\n")
        await enter_on(page, "Reject this call")
        assert (await until(lambda: decisions(served, "A2")))[0]["reason"] == "half a reason"


async def test_on_a_runs_page_a_second_call_does_not_take_the_firsts_keys(browser):
    class Both(Bank):
        async def lead(self, run, input):
            await run.gather(*(run.call(refund, order_id=name, amount=200) for name in "AB"))

    async with console(browser, team=Both(), before=tickets("refund both")) as (served, page):
        await page.clock.install()
        await page.goto(f"{served.url}/#/runs/both")
        await expect(page.locator(".waits .deliberate:not([aria-disabled])")).to_have_count(2)
        await page.clock.pause_at(time.time() + 3600)
        await button(page, "Approve").first.press("Enter")
        await press(page, "a", "Enter")
        await expect(page.get_by_text("Nothing was sent")).to_be_visible()
        assert len(await until(lambda: decisions(served, "both"))) == 1


async def test_an_edit_that_is_left_while_it_is_checked_is_not_approved(browser):
    async with bank(browser, refunds(1)) as (served, page):
        await button(page, "Edit").click()
        await page.get_by_label("amount").fill("150")
        with Line(served).doing("wait", "POST .*/check"):
            await button(page, "Approve as edited").click()
            await press(page, "Escape")
        await expect(page.get_by_text("The edit was not approved")).to_be_visible()
        assert not await decisions(served, "A0")


async def test_keys_do_not_reach_a_card_that_a_phone_does_not_show(browser):
    async with bank(browser, refunds(1), options=PHONE) as (served, page):
        await expect(page.locator(".case .deliberate")).to_be_enabled()
        await page.clock.install()
        await page.clock.pause_at(time.time() + 3600)
        await press(page, "a", "Enter")
        await expect(page.get_by_text("the shortcuts are off")).to_be_visible()
        assert not await decisions(served, "A0")


async def test_a_tab_never_decides_under_someone_who_signed_in_from_another(browser):
    async with bank(browser, refunds(2)) as (served, page):
        deaf = await page.context.new_page()  # as a tab that the browser has put to sleep
        await deaf.add_init_script("addEventListener('storage', e => e.stopImmediatePropagation())")
        await deaf.goto(served.url)
        await expect(button(deaf, "Approve")).to_be_enabled()
        for tab in (page, deaf):  # a hidden tab does not poll, so it cannot learn of it that way
            await tab.evaluate("void Object.defineProperty(document, 'hidden', {value: true})")
        other = await page.context.new_page()
        await other.goto(served.tokens.link("owner", served.url))
        await expect(other.locator("#who")).to_have_text("owner")
        await expect(page.get_by_text("owner signed in from another tab")).to_be_visible()
        await button(deaf, "Approve").click()
        await expect(button(deaf, "Continue as owner")).to_be_visible()
        assert not await decisions(served, "A0")

        await button(page, "Continue as owner").click()
        await expect(page.locator("#who")).to_have_text("owner")
        await button(page, "Approve").click()
        assert await until(lambda: served.shop.ledger) == [("A0", Decimal(200), "owner")]


WITNESS = Path(__file__).with_name("witness.js").read_text()
WRITING = ("Approve", "Confirm for", "Record that")


@pytest.mark.parametrize("seed", range(int(os.environ.get("CONSOLE_SEEDS", "1"))))
async def test_random_typing_approves_only_the_card_in_view_and_only_deliberately(browser, seed):
    kinds = ["refund A{} 250"] * 4 + ["wire W{}", "cancel C{}"]
    before = tickets(*(kinds[n % 6].format(n) for n in range(30)))
    async with bank(browser, before) as (served, page):
        orders = {item.id: item.run_id for item in await served.runtime.pending()}
        await expect(button(page, "Approve")).to_be_enabled()
        await page.clock.install()
        await page.evaluate(WITNESS)
        await approve_by_keys(page)
        Line(served, delay=0.05)
        dice = random.Random(seed)
        keys = [*"aaejknry/ x1", "Enter", "Enter", "Tab", "Shift+Tab", "Escape", "Control+Enter"]
        for _ in range(50):
            if (roll := dice.random()) < 0.15:
                await page.keyboard.type(f"{dice.choice(PROSE)}\n")
            elif roll < 0.3:
                await press(page, "Escape", "1")  # back to the inbox, wherever the keys led
                await page.clock.fast_forward(600)
                await press(page, "a", "Enter")
            else:
                await press(page, *dice.choices(keys, k=dice.randint(1, 4)))
            await page.clock.fast_forward(dice.choice([0, 100, 600, 2500]))

        seen, meant = await page.evaluate("seen"), []
        for n, url in ((n, each["url"]) for n, each in enumerate(seen) if "url" in each):
            keys = [each for each in seen[:n] if "key" in each]
            at = max(
                i for i, k in enumerate(keys) if k["key"] == "Enter" and k["on"].startswith(WRITING)
            )
            enter, order = keys[at], orders[url.split("/")[-2]]
            assert enter["plain"] and enter["age"] >= 400, (
                enter
            )  # the witness notices a little late
            assert enter["card"] == order and enter["row"] in (order, None), (enter, order)
            assert keys[at - 1]["key"] in ("a", "n", "Tab", "Enter"), keys[at - 3 : at + 1]
            meant.append(order)
        assert meant, "the witness saw no approval"
        written = {order for order, what, _ in served.shop.ledger if what != "tried"}
        assert {order for order in written if order in orders.values()} <= set(meant)
