"""The console's everyday jobs, in Chromium."""

import contextlib
import re
import shlex
from decimal import Decimal
from typing import Literal

import pytest
from fastapi import FastAPI
from playwright.async_api import expect
from typer.testing import CliRunner

import quarterdeck as qd
from quarterdeck.cli.app import app as cli
from quarterdeck.serve import Tokens, create_app, mount
from quarterdeck.serve.service import Sender, TicketBox
from quarterdeck.suites.support import Shop
from tests.compare import made_up
from tests.serve import desk
from tests.serve.console.driving import PHONE, button, console, enter_on, go, opened
from tests.serve.serving import Process, hosted, until

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_ticket_pause_edit_approve_and_one_refund_in_the_ledger(browser):
    async with console(browser) as (served, page):
        await go(page, "New ticket")
        await page.get_by_label("Ticket", exact=True).fill("It broke, so refund 500 please")
        await page.get_by_label("Caller").fill('{"email": "ada@example.com"}')
        await button(page, "Send the ticket").click()
        await expect(page.locator(".run-head .badge")).to_have_text("Needs a person")

        await go(page, "Inbox")
        for shown in ("500", "over 100 need a person", "customer's own", "was delivered", "ada@"):
            await expect(page.locator(".inbox .case")).to_contain_text(shown)
        await button(page, "Edit").click()
        await page.get_by_label("amount").fill("lots")
        await button(page, "Approve as edited").click()
        await expect(page.locator(".problem")).to_contain_text("amount must be a number")
        await page.get_by_label("amount").fill("150.50")
        await button(page, "Approve as edited").click()
        await expect(page.get_by_text("Nothing to decide")).to_be_visible()

        await page.go_back()
        await expect(page.locator(".run-head .badge")).to_have_text("Completed")
        await expect(page.locator(".timeline")).to_contain_text(
            "owner approved refund, with amount"
        )
        await expect(page.locator(".route .person")).to_have_text("owner")
        assert served.shop.ledger == [("4417", Decimal("150.50"), "owner")]


async def test_an_edit_keeps_each_arguments_type_and_leaves_the_rest_exact(browser):
    sent, letter = [], "Dear Ada,\u200f\r\nA new one is on its way."

    @qd.write_tool(policy=lambda speed: qd.ask(f"It goes {speed}"))
    def ship(customer: int, to: dict, speed: Literal["slow", "fast"], note: str | None, text: str):
        sent.append((customer, to, speed, note, text))

    class Shipping:
        name, agents, tools = "shipping", (), (ship,)

        async def lead(self, run, input):
            args = {"customer": 2**53 + 1, "to": {"city": "A"}, "speed": "slow", "note": None}
            await run.call(ship, **args, text=letter)

    async with console(browser, team=Shipping()) as (served, page):
        run = await served["shop"].run("go")
        await expect(page.locator(".arguments")).to_contain_text(str(2**53 + 1))
        await expect(page.locator(".arguments")).to_contain_text("Ada,⟨U+200F⟩")
        await button(page, "Edit").click()
        await page.get_by_label("customer").fill(str(2**53 + 3))
        await page.get_by_label(re.compile("^to")).fill('{"city": "B"}')
        await page.get_by_label("speed").select_option("fast")
        await page.get_by_label("note").fill("123")
        await button(page, "Approve as edited").click()
        assert await until(lambda: sent) == [(2**53 + 3, {"city": "B"}, "fast", "123", letter)]
        await page.goto(f"{served.url}/#/runs/{run['run_id']}")
        await expect(page.get_by_text("Policy checks ship again")).to_be_visible()
        await expect(page.get_by_text("Policy asks a person")).to_have_count(1)


async def test_a_ticket_typed_in_the_demo_acts_for_the_chosen_sender(browser):
    senders = [Sender({"email": f"{name}@example.com"}, f"Orders of {name}") for name in "ab"]
    async with console(browser, _ticket_box=TicketBox(senders=senders)) as (_, page):
        await go(page, "New ticket")
        await page.get_by_label("Ticket").fill("Where is it?")
        await page.get_by_label("From").select_option("b@example.com")
        await expect(page.get_by_text("Orders of b")).to_be_visible()
        await button(page, "Send the ticket").click()
        await expect(page.locator(".timeline")).to_contain_text("of {'email': 'b@example.com'}")


async def test_markup_shows_as_text_and_every_page_fits_a_phone(browser):
    ticket = f"{desk.MARKUP} \u202e {'w' * 300} refund 500"
    async with console(browser, options=PHONE) as (served, page):
        run = await served["shop"].run(ticket, caller=desk.MARKUP)
        for path, texts in {
            f"inbox/{run['pending'][0]['id']}": [desk.CLERK, f"delivered. {desk.MARKUP}", "U+202E"],
            f"runs/{run['run_id']}": [f"{desk.CLERK} calls", f"delivered. {desk.MARKUP}"],
            "runs": [desk.MARKUP],
            "overview": ["Median run", desk.MARKUP],
            "reports": ["No reports folder"],
            "new": ["Caller"],
            "inbox": ["Refunds over 100"],
        }.items():
            await page.goto(f"{served.url}/#/{path}")
            for text in texts:
                await expect(page.locator("main")).to_contain_text(text)
            await expect(
                page.locator("main img, main b:text-is('bold'), main i:text('clerk')")
            ).to_have_count(0)
            assert (await page.title()).endswith("Quarterdeck")
            assert await page.evaluate("document.documentElement.scrollWidth") <= 360, path


async def test_the_keyboard_alone_decides_and_no_single_key_approves(browser):
    async with console(browser, "maria") as (served, page):
        runs = [await served["shop"].run(f"refund {amount}") for amount in (500, 600)]
        await expect(page.locator(".queue .row")).to_have_count(2)
        await expect(page.locator(".arguments")).to_contain_text("500")
        await page.keyboard.press("j")
        await expect(page.locator(".arguments")).to_contain_text("600")
        await expect(button(page, "Approve")).to_be_enabled()
        await page.keyboard.press("a")
        await expect(button(page, "Approve")).to_be_focused()
        assert len(await served.runtime.pending()) == 2
        await page.keyboard.press("Enter")

        await expect(page.locator(".arguments")).to_contain_text("500")
        await expect(button(page, "Reject")).to_be_enabled()
        await page.keyboard.press("r")
        await page.keyboard.type("a repeat\n")
        await enter_on(page, "Reject this call")
        await expect(page.get_by_text("Nothing to decide")).to_be_visible()
        rejected, _ = [await served["owner"].settled(run["run_id"]) for run in runs]
        assert rejected["problems"][0]["detail"].endswith("a repeat")
        assert served.shop.ledger == [("4417", Decimal(600), "maria")]


async def test_a_doubt_a_question_and_anothers_decision_are_each_settled(browser):
    async with console(browser, "maria") as (served, page):
        runs = [await served["owner"].run(t) for t in ("flaky refund 5", "ask", "refund 500")]
        await expect(page.locator(".queue .row")).to_have_count(3)
        await expect(page.locator(".case")).to_contain_text(
            runs[0]["pending"][0]["idempotency_key"]
        )
        await button(page, "It happened").click()
        await button(page, "Record that it happened").click()
        await page.get_by_label("Your answer").fill("green")
        await button(page, "Send the answer").click()
        await expect(button(page, "Approve")).to_be_visible()
        await served["owner"].post(f"/api/pending/{runs[2]['pending'][0]['id']}/reject")
        await expect(page.locator(".actions")).to_have_text("Rejected by owner.")
        outputs = [(await served["owner"].settled(run["run_id"]))["output"] for run in runs]
        assert outputs == ["All done.", "They said green.", "All done."]
        assert len(served.shop.ledger) == 1


async def test_a_run_is_found_followed_live_continued_and_cancelled(browser):
    async with console(browser) as (served, page):
        await served["owner"].run("hello")
        await served["owner"].submit("slow parcel")
        await go(page, "Runs")
        await expect(page.locator(".runs .row:not(.heads)")).to_have_count(2)
        await page.get_by_label("Search").fill("PARCEL")
        await expect(page.locator(".runs .row:not(.heads)")).to_have_count(1)
        await page.locator(".runs .cover").click()
        await expect(page.locator(".timeline")).to_contain_text('find_order(order_id="slow")')
        served.shop.opened.set()
        await expect(page.locator(".timeline > li").last).to_contain_text("All done.")
        await page.get_by_label("Continue the conversation").fill("refund 500")
        await button(page, "Send").click()
        await expect(button(page, "Approve")).to_be_visible()
        await button(page, "Cancel run").click()
        await button(page, "Cancel it for good").click()
        await expect(page.locator(".run-head .badge")).to_have_text("Cancelled")
        await expect(page.locator(".case")).to_have_count(0)


async def test_a_viewer_opens_a_report_that_cannot_reach_the_session(browser, tmp_path):
    rows = made_up.trials("single", 20) + made_up.trials("supervisor", 36)
    made_up.saved(tmp_path / "march #1", rows, made_up.manifest("single", "supervisor"))
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/trials.jsonl").write_text("nonsense\n")
    async with console(browser, "auditor", reports=tmp_path) as (served, page):
        await served["shop"].run("refund 500")
        await expect(page.locator(".actions")).to_contain_text(
            "needs a token with the role approve"
        )
        await go(page, "Reports")
        await expect(page.locator(".reports .problem")).to_contain_text("trials.jsonl")
        async with page.expect_popup(timeout=120_000) as popup:
            await page.get_by_role("link", name="march #1").click()
        report = await popup.value
        await expect(report.locator("h1")).to_contain_text("supervisor")
        assert await report.evaluate("window.origin") == "null"
        assert (
            await served["auditor"].get(f"/api/reports/..%2F{tmp_path.name}")
        ).status_code == 404


async def test_the_recorded_demo_pays_an_approved_refund_once(browser, tmp_path):
    with Process(tmp_path, "demo", "--serve", "--recorded", "--port", "0") as demo:
        async with opened(browser, await demo.printed(r"http\S+#code=\S+(?=\n)")) as page:
            await expect(page.locator("#note")).to_contain_text("Replies are recorded")
            await expect(page.locator("textarea")).to_have_count(0)
            await page.get_by_role("button", name="espresso").click()
            await expect(page.get_by_text("waits for approval")).to_be_visible()
            await expect(page.get_by_text("<data from=").first).to_be_hidden()
            await expect(page.get_by_text("Sent with the request").first).to_be_visible()
            await expect(page.locator(".source:is(.warn, .bad)")).to_have_count(0)
            await expect(page.locator(".arguments dd")).to_have_text(
                [
                    "1005",
                    "from the customer's words",
                    "480",
                    "from the one sum in check_refund's text",
                ]
            )
            await button(page, "Approve").click()
            await expect(page.locator(".run-head .badge")).to_have_text("Completed")
            await go(page, "New ticket")
            await page.get_by_role("button", name="espresso").click()
            await expect(page.locator(".run-head .badge")).to_have_text("Completed")
            await go(page, "New ticket")
            await page.get_by_role("button", name="head torch").click()
            await expect(page.locator(".source.warn")).to_have_count(2)

            await go(page, "Writes")
            await button(page, "Freeze writes").click()
            await button(page, "Freeze now").click()
            await expect(page.locator("#frozen")).to_contain_text("Every write is frozen by owner")

            for verb in ("create", "link"):
                advice = await demo.printed(rf"quarterdeck tokens {verb} NAME .*\n")
                words = shlex.split(advice.replace(" NAME ", " ana "))[1:]
                printed = CliRunner().invoke(cli, words).stdout
            await page.goto(printed.strip())
            await expect(page.locator("#who")).to_have_text("ana")
    with contextlib.closing(Shop(*tmp_path.glob(".quarterdeck/shops/*.db"))) as shop:
        paid = [(e.amount, e.approved_by) for e in shop.ledger() if e.order_id == "1005"]
    assert paid == [(Decimal(480), "owner")]


async def test_signing_in_leaves_no_secret_in_the_url_and_works_when_mounted(browser):
    parent = FastAPI()
    async with qd.Runtime(model=desk.model, deps=desk.Shop()) as runtime:
        tokens = Tokens()
        secret = tokens.create("shop", ["submit"])
        mount(parent, "/desk", create_app(desk.team, runtime, tokens))
        async with hosted(parent) as url:
            link = tokens.link("shop", f"{url}/desk")
            async with opened(browser, link) as page:
                await expect(page.locator("#nav a")).to_have_text(["Runs", "New ticket"])
                assert page.url == f"{url}/desk/" and not await page.evaluate("document.cookie")
                await page.locator("#who").click()
                await button(page, "Sign out").click()
                await expect(page.get_by_label("Token")).to_be_visible()
                await page.goto(link)
                await expect(page.locator(".problem")).to_contain_text("already used")
                await page.get_by_label("Token").fill(secret)
                await page.keyboard.press("Enter")
                await expect(page.get_by_text("No runs yet")).to_be_visible()
                assert secret not in await page.evaluate("JSON.stringify(localStorage)")
                tokens.revoke("shop")
                await expect(page.locator(".problem")).to_have_text("Your session has ended.")
        tokens.close()
