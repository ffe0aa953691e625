"""Every figure is the journal's, and opens the list that it counts."""

import csv
import re
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from playwright.async_api import expect

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call
from tests.serve import desk
from tests.serve.console.bank import bank, tickets
from tests.serve.console.driving import console, go, look_again
from tests.services import store_url
from tests.stores import spending

pytestmark = pytest.mark.asyncio(loop_scope="session")

ZONE = "Asia/Kathmandu"  # whose hours begin at a quarter past


def dollars(sums, key):
    cost = sums[key, "cost"]
    return f"{'≥ ' if sums[key, 'unpriced'] else ''}${cost:.{4 if 0 < cost < 1 else 2}f}"


def day_of(_, at):
    date = datetime.fromtimestamp(at, ZoneInfo(ZONE))
    return f"{date:%b} {date.day}"


async def test_every_total_is_the_journals_on_conversations_that_span_days(browser, tmp_path):
    options = {"timezone_id": ZONE, "locale": "en-US"}
    store = store_url("sqlite", tmp_path)
    async with qd.Runtime(store) as runtime:
        await spending.converse(runtime)
    async with console(browser, options=options, store=store) as (served, page):
        charges = await spending.charges(served.runtime)
        whole = spending.summed(charges, lambda *_: "all")
        by_day = spending.summed(charges, day_of)
        by_run = spending.summed(charges, lambda run_id, _: run_id)

        await go(page, "Overview")
        await page.get_by_label("Period").select_option("Last 30 days")
        days = list(dict.fromkeys(day_of(None, at) for at in sorted(c[1] for c in charges)))
        assert len(days) >= 4
        tokens = "; ".join(f"{day}: {by_day[day, 'tokens']:,}" for day in days)
        costs = "; ".join(f"{day}: {dollars(by_day, day)}" for day in days)
        for label in (f"Tokens. {tokens}", f"Spend. {costs}"):
            await expect(page.get_by_role("img", name=label, exact=True)).to_be_visible()
        for place in (page.locator(".activity"), page.locator(".tile", has_text="Total spend")):
            for shown in (dollars(whole, "all"), f"{whole['all', 'tokens']:,}", "for 1 model call"):
                await expect(place).to_contain_text(shown)

        for run_id in ("long", "mixed", "lost"):
            figures = [f"{by_run[run_id, 'tokens']:,}", dollars(by_run, run_id)]
            await go(page, "Runs")
            row = page.locator(".runs .row", has=page.locator(f"[href='#/runs/{run_id}']"))
            await expect(row.locator(".tokens, .cost")).to_have_text(figures)
            await row.locator(".cover").click()
            await expect(page.locator("aside dd")).to_contain_text(figures)
        lost = next(Decimal(cost) for run_id, *_, cost in charges if run_id == "lost")
        await expect(page.locator("li", has_text="lost a model call")).to_contain_text(
            f"${lost:.2f}"
        )


async def test_each_ending_opens_as_many_runs_and_a_frozen_run_needs_nobody(browser, monkeypatch):
    monkeypatch.setattr("quarterdeck.serve.pages._COUNTED", 4)

    async def before(served):
        await tickets(*(f"refund A{n} 5" for n in range(5)), "refund B0 200", "ask Q0")(served)
        await served.runtime.freeze("refund", by="ops")
        await tickets(*(f"refund F{n} 5" for n in range(3)))(served)

    async with bank(browser, before, "owner") as (_, page):
        for label, runs in (("Completed", 5), ("Needs a person", 2), ("Frozen", 3)):
            await go(page, "Overview")
            await expect(page.locator(".tile", has_text="Need a person")).to_contain_text("20 esc")
            await page.get_by_role("link", name=re.compile(f"^{label} ?{runs}$")).click()
            await expect(page.locator(".total")).to_have_text(f"{runs} runs")
            await expect(page.locator(".runs .badge")).to_have_text([label] * runs)
        await page.locator(".runs .cover").first.click()
        await expect(page.locator(".run-head .badge")).to_have_text("Frozen")


async def test_one_filter_finds_all_of_a_callers_runs_and_writes_and_no_one_elses(browser):
    async def before(served):
        for n, email in enumerate(("eve@example.com", "Eve@Example.com", "steve@example.com")):
            await tickets(f"refund A{n} 5", caller={"email": email, "shop": n})(served)
        await tickets("refund K0 5", caller="a2V5==")(served)
        await served.runtime.follow_up(served.app.state.service.team, "A2", "ask Walnut")

    async with bank(browser, before) as (_, page):
        runs, writes = page.locator(".runs .caller"), page.locator(".writes .caller")
        both = ["Eve@Example.com · 1", "eve@example.com · 0"]
        await go(page, "Runs")
        for search, expected in (("eve@example.com", both), ("walnut", ["steve@example.com · 2"])):
            await page.get_by_label("Search").fill(search)
            await expect(runs).to_have_text(expected)
        await page.get_by_label("Search").fill("")
        await page.get_by_role("link", name="eve@example.com", exact=True).click()
        await expect(runs).to_have_text(both)
        await page.get_by_role("link", name="This caller's writes").click()
        await expect(writes).to_have_text(both)
        async with page.expect_download() as download:
            await page.get_by_role("link", name="Download CSV").click()
        text = (await (await download.value).path()).read_text("utf-8-sig")
        assert [write["run_id"] for write in csv.DictReader(text.splitlines())] == ["A0", "A1"]

        await page.get_by_label("Caller").fill(both[0])
        await expect(writes).to_have_text(both[:1])
        await page.get_by_label("Caller").fill("")
        await page.get_by_role("link", name="a2V5==").click()
        await expect(writes).to_have_text(["a2V5=="])
        await page.get_by_role("link", name="This caller's runs").click()
        await expect(runs).to_have_text(["a2V5=="])


async def test_what_was_not_done_is_still_shown_after_a_follow_up(browser):
    async def before(served):
        await tickets("refund A0 9000")(served)
        await served.runtime.follow_up(served.app.state.service.team, "A0", "refund A1 5")

    async with bank(browser, before) as (served, page):
        await page.goto(f"{served.url}/#/runs/A0")
        await expect(page.locator("aside section", has_text="Not done")).to_contain_text(
            re.compile("In message 1, denied: .*at most 2000")
        )


@qd.write_tool(policy=lambda: qd.allow(), asked_for=False)
async def pay(order_id: str) -> str:
    """Pay an order back."""
    return qd.Accepted(f"re_{order_id}")


def clerk(request):
    last = request.messages[-1]
    is_request = last.role == "user" and last.text.startswith("Pay")
    return call("pay", order_id=last.text.split()[1]) if is_request else "It is paid."


async def test_a_write_that_ends_later_shows_who_said_what_and_its_version(browser, tmp_path):
    team = qd.Agent("clerk", "Pay.", tools=[pay])
    store = store_url("sqlite", tmp_path)
    model = ScriptedModel({"clerk": clerk, "claims": lambda _: "yes"})
    for run_id, version in (("A0", "1.0"), ("A1", "1.1")):
        async with qd.Runtime(store, model=model, version=version) as runtime:
            await runtime.run(team, f"Pay {run_id}", run_id=run_id)

    async with console(browser, store=store, team=team, model=model) as (served, page):
        first, second = await served.runtime.writes()
        await go(page, "Writes")
        badges = page.locator(".writes .badge")
        await expect(badges).to_have_text(["Accepted", "Accepted"])
        await page.get_by_text("version 1.0").click()
        await served.runtime.settle(first.id, happened=False, by="the bank", reason=desk.MARKUP)
        await served.runtime.settle(second.id, happened=True, by="the bank", at=second.time + 200)
        await look_again(page)
        await expect(badges).to_have_text(["Done", "Failed"])
        history = [
            re.compile(r"\d:\d\d.* said that it is accepted, and not final$"),
            re.compile(f"the bank said that it did not happen: {re.escape(desk.MARKUP)}$"),
        ]
        await expect(page.locator(".history[open] li")).to_have_text(history)
        await page.get_by_label("Version").fill("1.1")
        await expect(badges).to_have_text(["Done"])
        await expect(page.locator(".history")).to_contain_text(re.compile("as of .*re_A1"))

        await served.runtime.follow_up(team, "A0", "Did it arrive?")
        await page.goto(f"{served.url}/#/runs/A0")
        await expect(page.locator("aside .badge")).to_have_text("Failed")
        await expect(page.locator(".case.failed_write")).to_contain_text("the bank")
        await expect(page.locator("aside .history li")).to_have_text(history)
        await expect(page.locator("aside section", has_text="Receipts")).to_contain_text("A0")
        for shown in ("accepted and not final · version 1.0", "pay is now not done"):
            await expect(page.locator(".timeline")).to_contain_text(shown)
