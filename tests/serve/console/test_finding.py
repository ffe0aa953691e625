"""Items, runs and writes can be found, and one's place is kept."""

import pytest
from playwright.async_api import expect

from tests.compare import made_up
from tests.serve.console.bank import bank, item_of, refunds, tickets
from tests.serve.console.driving import PHONE, button, console, go, press

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_the_inbox_is_searched_filtered_sorted_and_summed_past_the_oldest_200(browser):
    async def before(served):
        await tickets(*(f"refund A{n} 200.10" for n in range(205)), "ask Q0", "wire W0")(served)
        await tickets(f"refund {'Z' * 70} 999.50", caller={"email": "Zoë@example.com"})(served)

    async with bank(browser, before) as (_, page):
        rows, totals = page.locator(".queue .row"), page.locator(".totals")
        await expect(totals).to_have_text("208 waiting42,020.00 in refund")
        await expect(page.locator("#nav .count")).to_have_text("208")
        for shown in (100, 200):
            await expect(rows).to_have_count(shown)
            await button(page, "Show more").click()
        await expect(rows).to_have_count(208)

        await page.get_by_label("Sort").select_option("Largest amount")
        await expect(rows.first.locator(".amount")).to_have_text("999.50")
        await expect(rows.first.locator(".amount")).to_be_in_viewport(ratio=1)
        await page.get_by_label("Kind").select_option("Question")
        await expect(page.locator(".case")).to_contain_text("Which colour")
        await page.get_by_label("Kind").select_option("Any kind")
        await page.get_by_label("Kind").blur()
        await page.keyboard.type("/ZOË refund")
        await press(page, "Escape", "2", "1")
        await expect(totals).to_have_text("1 of 208 waiting999.50 in refund")
        await page.reload()
        await expect(page.locator(".arguments")).to_contain_text("999.50")
        await expect(rows).to_have_count(1)


async def test_the_place_is_kept_when_a_colleague_decides_and_on_back(browser):
    async with bank(browser, refunds(8)) as (served, page):
        await expect(page.locator(".arguments")).to_contain_text("A0")
        await press(page, *"jjjj")
        for run_id in ("A1", "A3", "A4"):
            await served["owner"].post(f"/api/pending/{await item_of(served, run_id)}/reject")
        await expect(page.locator(".actions")).to_have_text("Rejected by owner.")
        await expect(page.locator(".queue .row")).to_have_count(6)
        await press(page, "j")
        await page.get_by_role("link", name="Open the run").click()
        await expect(page.locator("h1")).to_have_text("refund A5 205")
        await page.go_back()
        for shown in (".queue [aria-current]", ".arguments"):
            await expect(page.locator(shown)).to_contain_text("A5")


async def test_a_phone_returns_to_the_same_place_in_the_list(browser):
    async with bank(browser, refunds(40), options=PHONE) as (_, page):
        row = page.locator(".queue .row", has_text="A30")
        for back in (page.go_back, page.get_by_role("link", name="← Inbox").tap):
            await row.tap()
            await expect(page.locator(".arguments")).to_be_in_viewport()
            await back()
            await expect(row).to_be_in_viewport()


async def test_a_customers_runs_are_found_and_counted_and_the_list_stays_live(browser):
    async def before(served):
        await tickets(*(f"refund A{n} 5" for n in range(24)), caller={"email": "ada@x.org"})(served)
        await tickets(*(f"refund B{n} 5" for n in range(36)), caller={"email": "ben@x.org"})(served)

    async with bank(browser, before) as (served, page):
        rows = page.locator(".runs .row:not(.heads)")
        await go(page, "Runs")
        await expect(page.locator(".total")).to_have_text("60 runs")
        await button(page, "Show older runs").click()
        await expect(rows).to_have_count(60)
        await tickets("refund C0 5")(served)
        await expect(rows).to_have_count(61)
        await rows.last.locator(".cover").click()
        await expect(page.locator("h1")).to_have_text("refund A0 5")
        await page.go_back()
        await expect(rows.last).to_be_in_viewport()

        await page.get_by_label("Search").fill("ADA@x")
        await expect(page.locator(".total")).to_have_text("24 runs")
        await expect(rows.locator(".caller")).to_have_text(["ada@x.org"] * 24)


async def test_a_reports_trace_closes_and_its_pairs_fit_a_phone(browser, tmp_path):
    rows = made_up.trials("single", 20) + made_up.trials("supervisor", 36)
    made_up.saved(tmp_path, rows, made_up.manifest("single", "supervisor"))
    async with console(browser, "auditor", PHONE, reports=tmp_path) as (served, page):
        await page.goto(f"{served.url}/api/reports/{tmp_path.name}", timeout=120_000)
        await page.locator("button.trial").first.click()
        await button(page, "Close").click()
        await expect(page.locator("dialog")).to_be_hidden()
        boxes = [await cell.bounding_box() for cell in await page.locator(".pairs td").all()]
        assert len(boxes) == 5 and all(
            0 < box["x"] < box["x"] + box["width"] < 360 for box in boxes
        )
