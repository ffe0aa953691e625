"""The console says what happened."""

import asyncio
import re
import sys
import threading
from decimal import Decimal

import pytest
from playwright.async_api import expect

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, delegate, hand_off
from tests.serve import desk
from tests.serve.console.bank import Bank, bank, decisions, item_of, refunds, tickets
from tests.serve.console.driving import Line, approve_by_keys, button, console, enter_on, go, press
from tests.serve.serving import until
from tests.till import at_once

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def edit_amount(page, amount):
    await page.get_by_label("amount").fill(amount)
    await button(page, "Approve as edited").click()


async def test_the_policy_refuses_an_edit_in_the_form_and_the_item_stays(browser):
    async with bank(browser, tickets("refund A0 250")) as (served, page):
        await button(page, "Edit").click()
        for amount in ("2500", "0", "-5"):
            await page.get_by_label("amount").fill(amount)
            async with page.expect_response("**/check"):
                await press(page, "Enter")
            await expect(page.locator(".problem")).to_contain_text("over 0 and at most 2000")
        await edit_amount(page, "2500")
        await expect(page.locator(".problem")).to_contain_text("The policy refuses this edit")
        assert not await decisions(served, "A0")
        await edit_amount(page, "90")
        await expect(page.locator(".decided")).to_contain_text("Approved. Done: Refunded 90.")


async def test_an_edit_with_a_new_reason_shows_it_and_is_not_asked_twice(browser):
    async with bank(browser, tickets("refund A0 480")) as (served, page):
        await button(page, "Edit").click()
        await edit_amount(page, "240.50")
        await expect(page.locator(".verdict")).to_contain_text("Refunds over 100 need a person")
        assert not await decisions(served, "A0")
        await button(page, "Approve as edited").click()
        assert await until(lambda: served.shop.ledger) == [("A0", Decimal("240.50"), "maria")]


async def test_a_decided_card_follows_its_write_to_a_denial_or_to_being_asked_again(browser):
    async with bank(browser, refunds(2)) as (served, page):
        first, second = [await item_of(served, run_id) for run_id in ("A0", "A1")]
        served.shop.ledger.append(("A0", Decimal(1), "someone else"))
        await approve_by_keys(page)
        await expect(page.locator(".decided .standing")).to_contain_text("A0 was already refunded")
        await page.goto(f"{served.url}/#/inbox/{first}")
        await expect(page.locator(".actions")).to_contain_text("Denied, so not done: A0 was")

        await served["owner"].post(f"/api/pending/{second}/approve", json={"args": {"amount": 500}})
        await page.goto(f"{served.url}/#/inbox/{second}")
        await expect(page.locator(".actions")).to_contain_text("Asked again: Refunds over 400")
        await page.get_by_role("link", name="Open the new item").click()
        for shown in ("another reason for the edited call", "Approved by owner, with amount: 500"):
            await expect(page.locator(".case")).to_contain_text(shown)


async def test_an_open_card_shows_the_late_result_of_a_write_in_doubt(browser):
    answers = threading.Event()

    @qd.write_tool(policy=at_once, timeout=0.05)
    def wire(order_id: str) -> str:
        answers.wait(120)
        raise OSError("Gateway 77")

    async with console(browser, team=Bank(wire), before=tickets("wire W0")) as (_, page):
        await button(page, "It happened").click()
        await page.keyboard.type("kept")
        answers.set()
        await expect(page.locator(".case")).to_contain_text("Gateway 77")
        await expect(page.get_by_label("What it returned")).to_have_value("kept")


async def test_the_loser_of_a_race_is_told_and_sees_the_winners_reason(browser):
    async with bank(browser, refunds(1)) as (served, page):
        item = await item_of(served, "A0")
        with Line(served).doing("wait", "POST .*/approve"):
            await approve_by_keys(page)
            await served["owner"].post(
                f"/api/pending/{item}/reject", json={"reason": "It was used"}
            )
        lost = "Your decision did not count. Rejected by owner: It was used"
        await expect(page.locator(".decided .standing")).to_contain_text(lost)
        await page.locator(".decided a").click()
        await expect(page.locator(".actions")).to_contain_text("Rejected by owner: It was used")


async def test_a_decision_whose_reply_is_lost_counts_and_one_never_sent_comes_back(browser):
    async with bank(browser, refunds(2)) as (served, page):
        line = Line(served)
        with line.doing("lose", "POST"):
            await approve_by_keys(page)
            await until(lambda: served.shop.ledger)
        await expect(page.locator(".decided")).to_contain_text("Approved. Done: Refunded 200.")

        await page.clock.install()
        await page.route("**/reject", lambda route: route.abort())
        await page.keyboard.type("rmy reason\n")
        await enter_on(page, "Reject this call")
        while not await page.locator(".decided .standing").count():
            await page.clock.fast_forward(4000)
        await expect(page.locator(".queue .row")).to_contain_text("Not sent")
        await page.unroute("**/reject")
        await page.locator(".queue .row").click()
        await button(page, "Reject this call").click()
        assert (await until(lambda: decisions(served, "A1")))[0]["reason"] == "my reason"


async def test_an_answer_of_spaces_is_refused_and_a_decided_question_shows_its_answer(browser):
    async with bank(browser, tickets("ask Q0")) as (served, page):
        path = f"/api/pending/{await item_of(served, 'Q0')}/answer"
        assert (await served["maria"].post(path, json={"text": " \n"})).status_code == 422
        await page.get_by_label("Your answer").fill("   ")
        await button(page, "Send the answer").click()
        await expect(page.locator(".problem")).to_have_text("The answer is empty.")
        await served["owner"].post(path, json={"text": "green"})
        await expect(page.locator(".actions")).to_have_text("Answered by owner: green")


async def test_a_conversations_spend_and_writes_outlast_a_follow_up(browser):
    async with console(browser) as (served, page):
        run_id = (await served.runtime.run(desk.team, "refund 5")).run_id
        await served.runtime.follow_up(desk.team, run_id, "thanks")
        replies = [e.data for e in await served.runtime.events(run_id) if e.kind == "model_reply"]
        tokens = sum(each["input_tokens"] + each["output_tokens"] for each in replies)
        dollars = f"${sum(Decimal(each['cost']) for each in replies):.4f}"
        free = qd.Agent("desk", "Answer.", model=ScriptedModel({"desk": ["Hello."]}))
        unpriced = (await served.runtime.run(free, "hello")).usage.total_tokens

        await go(page, "Runs")
        await expect(page.locator(".row", has_text="refund 5")).to_contain_text(
            f"{tokens:,}{dollars}"
        )
        await page.locator(".row", has_text="refund 5").click()
        for shown in ("All 2 messages", f"{tokens:,}", dollars, 'refund(order_id="4417"'):
            await expect(page.locator("aside")).to_contain_text(shown)
        await go(page, "Overview")
        total = page.locator(".tile", has_text="Total spend")
        for shown in (
            dollars,
            f"{tokens + unpriced:,} tokens",
            "no price is known for 1 model call",
        ):
            await expect(total).to_contain_text(shown)
        await expect(page.locator(".activity dd")).to_contain_text(["1", "0", dollars])


CRASH = """
import os, sys, quarterdeck as qd
from quarterdeck.testing import ScriptedModel
model = ScriptedModel({"helper": lambda _: os.kill(os.getpid(), 9)})
qd.Runtime(sys.argv[1], model=model).run_sync(qd.Agent("helper", "Answer."), "hi", run_id="r")
"""


async def test_a_call_lost_in_a_crash_and_the_resume_each_have_a_row(browser, tmp_path):
    store, model = f"sqlite:///{tmp_path}/runs.db", ScriptedModel({"helper": ["Hello."]})
    await (await asyncio.create_subprocess_exec(sys.executable, "-c", CRASH, store)).wait()
    team = qd.Agent("helper", "Answer.")
    async with console(browser, store=store, team=team, model=model) as (served, page):
        await page.goto(f"{served.url}/#/runs/r")
        for shown in ("lost a model call", "Resumed after its process stopped", "Hello."):
            await expect(page.locator(".timeline")).to_contain_text(shown)
        rows = re.findall(r"([\d,]+) tokens", await page.locator(".timeline").inner_text())
        total = sum(int(tokens.replace(",", "")) for tokens in rows)
        await expect(page.locator(".tile", has_text="Tokens")).to_contain_text(f"{total:,}")


async def test_a_stopped_run_says_why_at_the_top_and_offers_only_what_can_help(browser):
    script = {"supervisor": lambda _: delegate("clerk", "Look again"), "clerk": lambda _: "No."}
    team = qd.Supervisor([qd.Agent("clerk", "Look.")], max_turns=2)
    async with console(browser, team=team, model=ScriptedModel(script)) as (served, page):
        await served.runtime.run(
            team, "go", run_id="r", origin="owner", limits=qd.Limits(max_model_calls=1)
        )
        await page.goto(f"{served.url}/#/runs/r")
        await page.get_by_label("Raise max_model_calls to").fill("50")
        await button(page, "Resume the run").click()
        await expect(page.locator(".stop")).to_contain_text("Stopped at max_turns=2")
        await expect(page.locator(".stop")).to_be_in_viewport()
        await expect(page.locator(".stop input")).to_have_count(0)
        await expect(page.locator(".timeline")).to_contain_text("With max_model_calls: 50")

        await expect(page.get_by_label("Continue the conversation")).to_be_visible()
        await button(page, "Cancel run").click()
        await button(page, "Cancel it for good").click()
        await expect(page.locator(".run-head .badge")).to_have_text("Cancelled")
        await expect(page.locator("main form")).to_have_count(0)


async def test_handoffs_show_each_agent_once_and_no_internal_data(browser):
    script = {"triage": [hand_off("billing", "It is about money")], "billing": ["It is paid."]}
    team = qd.Handoffs([qd.Agent("triage", "Sort."), qd.Agent("billing", "Bill.")])
    async with console(browser, team=team, model=ScriptedModel(script)) as (served, page):
        run = await served["shop"].run("my invoice")
        await page.goto(f"{served.url}/#/runs/{run['run_id']}")
        await expect(page.locator(".route li")).to_have_text(["handoffs", "triage", "billing"])
        await expect(page.locator(".timeline > .lead .what")).to_have_text(
            ["handoffs hands over to triage", "triage hands over to billing", "billing reports"]
        )
        await expect(page.locator(".timeline .record, .timeline .text.code")).to_have_count(0)
