"""Evidence, roles, allowances, the ledger and freezes; and that every page is accessible."""

import csv
from decimal import Decimal

import pytest
from axe_playwright_python.async_playwright import Axe
from playwright.async_api import expect

import quarterdeck as qd
from tests.serve.console.bank import item_of
from tests.serve.console.driving import PHONE, button, console, go, look_again, press
from tests.serve.console.showroom import showroom, team
from tests.serve.serving import until

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_a_card_shows_where_each_value_came_from_and_the_allowance(browser):
    async with showroom(browser) as (served, page):
        sources = page.locator(".arguments .source")
        await expect(sources).to_have_text(["from the customer's words", "from find_order › total"])
        await expect(page.locator(".case")).to_contain_text(
            "60 of 500 used in 7 days. This adds 480"
        )
        await served.runtime.run(team, "Order 1002 too", caller={"email": "ben@example.com"})
        await expect(page.locator(".case")).to_contain_text("120 of 500 used")
        await press(page, "j")
        await expect(page.locator(".source.warn")).to_have_text(
            "only in a tool's text: find_order › note"
        )
        await expect(page.locator(".case")).to_contain_text("did not give one of these values")
        await expect(button(page, "Confirm for the customer")).to_be_visible()
        await expect(button(page, "Edit")).to_have_count(0)
        await press(page, "j")
        await expect(page.locator(".source.bad")).to_contain_text("from nowhere")


async def test_a_repeats_card_shows_the_earlier_write_and_leads_to_its_run(browser):
    async with showroom(browser) as (served, page):
        again = await served.runtime.run(team, "1001 again", caller={"email": "ben@example.com"})
        await page.goto(f"{served.url}/#/inbox/{again.pending[0].id}")
        write = page.locator(".reason", has_text="Other writes to the same thing").locator("li")
        await expect(write).to_contain_text("Already done:refund")
        await expect(write.locator("dt")).to_have_text(["order_id", "amount"])
        await expect(write.locator("dd")).to_have_text(["1001", "60"])
        await expect(write.locator(".badge")).to_have_text("The very same call")
        await expect(page.locator(".queue .row", has_text="Repeat")).to_contain_text("1001")
        await expect(page.locator(".case")).to_contain_text('refund(order_id="1001", amount=60)')
        await expect(write.locator("time")).to_be_visible()
        await write.get_by_role("link", name="Open its run").click()
        await expect(page.locator(".timeline")).to_contain_text("The filter in order 1001")


async def test_an_open_card_shows_what_the_customer_has_said_since(browser):
    async with showroom(browser) as (served, page):
        await expect(button(page, "Approve")).to_be_enabled()
        message = ["Wait, it works now!", qd.File(b"%PDF-1.7", "application/pdf")]
        await served.runtime.follow_up(team, "1005", message, while_waiting=True)
        await look_again(page)
        await expect(page.locator(".reason", has_text="said since")).to_contain_text("it works now")
        async with page.expect_download() as download:
            await page.get_by_role("link", name="Attachment: application/pdf").click()
        assert (await (await download.value).path()).read_bytes() == b"%PDF-1.7"
        await served.runtime.withdraw(await item_of(served, "1005"), by="ben")
        await expect(page.locator(".actions")).to_contain_text("Withdrawn for the customer")
        await page.get_by_role("link", name="Open the run").click()
        await expect(page.locator(".timeline")).to_contain_text("ben withdrew refund")
        await expect(page.locator(".timeline")).to_contain_text("Attachment: application/pdf")


async def test_a_call_that_needs_two_people_with_a_role_shows_who_has_approved(browser):
    async with showroom(browser, "maria") as (served, page):
        item = f"#/inbox/{await item_of(served, '1011')}"
        await page.goto(f"{served.url}/{item}")
        await expect(page.locator(".actions")).to_contain_text("needs the role finance")
        await expect(page.locator(".actions button:visible")).to_contain_text(["Reject"])
        await expect(button(page, "Approve")).to_be_hidden()
        await page.get_by_label("Who can decide").select_option("For me")
        await expect(page.locator(".totals")).to_contain_text("3 of 4 waiting")

        for name, so_far in (("lena", "Nobody has yet"), ("omar", "1 of 2 so far: lena")):
            await page.goto(served.tokens.link(name, served.url))
            await expect(page.locator("#who")).to_have_text(name)
            await page.goto(f"{served.url}/{item}")
            await expect(page.locator(".case")).to_contain_text(so_far)
            await button(page, "Approve").click()
            await expect(page.locator(".decided")).to_contain_text(
                "It needs another approver" if name == "lena" else "Done: Refunded $1250"
            )
        assert served.shop.ledger[-1] == ("1011", Decimal(1250), ("lena", "omar"))


async def test_a_freeze_shows_on_every_page_and_holds_an_approved_write(browser):
    async with showroom(browser) as (served, page):
        await go(page, "Writes")
        await button(page, "Freeze writes").click()
        await page.get_by_label("What to freeze").select_option("refund")
        await page.get_by_label("Reason").fill("<b>incident</b>")
        await button(page, "Freeze now").click()
        for name in ("Runs", "Overview", "Reports", "New ticket", "Inbox"):
            await go(page, name)
            await expect(page.locator("#frozen")).to_contain_text(
                "Writes of refund are frozen by lena, just now: <b>incident</b>"
            )
        await button(page, "Approve").click()
        await expect(page.locator(".decided")).to_contain_text("its write is frozen")
        assert len(served.shop.ledger) == 2

        await go(page, "Writes")
        await button(page, "Unfreeze").click()
        await button(page, "Let these writes run").click()
        await expect(page.locator("#frozen")).to_be_empty()
        await until(lambda: len(served.shop.ledger) == 3)
        await look_again(page)
        await expect(page.locator(".writes .row:not(.heads)").first).to_contain_text("lenaDone")


async def test_the_ledger_is_filtered_and_its_csv_holds_the_same_writes(browser):
    async with showroom(browser, "auditor") as (_, page):
        await go(page, "Writes")
        rows = page.locator(".writes .row:not(.heads)")
        await expect(rows).to_contain_text(["In doubt", "Done"])
        await expect(button(page, "Freeze writes")).to_have_count(0)
        await page.get_by_label("Caller").fill("email=ben@example.com")
        await page.get_by_label("To", exact=True).fill("2001-01-01")
        await expect(page.get_by_text("No write matches")).to_be_visible()
        today = await page.evaluate("new Date().toLocaleDateString('sv')")
        await page.get_by_label("To", exact=True).fill(today)
        await expect(rows).to_have_count(1)
        async with page.expect_download() as download:
            await page.get_by_role("link", name="Download CSV").click()
        text = (await (await download.value).path()).read_text("utf-8-sig")
        (write,) = csv.DictReader(text.splitlines())
        await rows.get_by_text("Details").click()
        await expect(rows.get_by_text(write["idempotency_key"])).to_be_visible()


@pytest.mark.parametrize("options", [{}, PHONE], ids=["desktop, light", "phone, dark"])
async def test_axe_finds_no_serious_fault_and_nothing_overflows(browser, options):
    async with showroom(browser, options=options) as (served, page):
        items = [f"inbox/{item.id}" for item in await served.runtime.pending()]
        await served.runtime.freeze("change_address", by="ops", reason="incident")
        await look_again(page)
        await expect(page.locator("#frozen")).to_contain_text("incident")

        async def check(where):
            await expect(page.locator(".loading, [aria-disabled]:visible")).to_have_count(0)
            found = (await Axe().run(page)).response["violations"]
            faults = [
                (fault["id"], fault["nodes"][0]["html"], fault["nodes"][0]["failureSummary"])
                for fault in found
                if fault["impact"] in ("serious", "critical")
            ]
            assert not faults, where
            overflow = "document.documentElement.scrollWidth - innerWidth"
            assert await page.evaluate(overflow) <= 0, where

        for path in ("inbox", *items, "runs", "runs/1005", "writes", "overview", "new"):
            await page.goto(f"{served.url}/#/{path}")
            await check(path)
        await page.goto(f"{served.url}/#/{items[0]}")
        await served["owner"].post(f"/api/pending/{await item_of(served, '1007')}/reject")
        await button(page, "Edit").click()
        await page.get_by_label("amount").fill("lots")
        await press(page, "Enter")
        await expect(page.locator(".problem")).to_be_visible()
        await check("an edit")


async def test_a_token_that_only_submits_sends_a_ticket_and_follows_it_to_its_answer(browser):
    async with console(browser, "shop") as (served, page):
        await go(page, "New ticket")
        await page.get_by_label("Ticket").fill("refund 500")
        await button(page, "Send the ticket").click()
        run = page.locator(".run")
        await expect(run).to_contain_text("is waiting for approval")
        await served["maria"].post(f"/api/pending/{(await served.runtime.pending())[0].id}/approve")
        await expect(run).to_contain_text("All done.")
        await expect(page.get_by_label("Continue the conversation")).to_be_visible()
        await expect(run).not_to_contain_text("over 100")
        await go(page, "Runs")
        await expect(page.locator(".cover")).to_contain_text("refund 500")
