"""An approver clears a mixed inbox over a bad connection.

CONSOLE_SHIFT=200 makes it 200 items, with a second of delay on every request.
"""

import os
import random
import re
import time
from decimal import Decimal

import pytest
from playwright.async_api import expect

from tests.serve.console.bank import Bank, decisions, tickets
from tests.serve.console.driving import PHONE, Line, button, console, press
from tests.serve.serving import until
from tests.services import store_url

pytestmark = [pytest.mark.asyncio(loop_scope="session"), pytest.mark.timeout(3600)]

ITEMS = int(os.environ.get("CONSOLE_SHIFT", "8"))
# The ticket, the decision that is meant, and what the ledger then gains.
JOBS = {
    "approve": ("refund {} 250", {"action": "approve"}, (Decimal(250), "maria")),
    "reject": ("refund {} 260", {"action": "reject", "reason": "not valid"}, None),
    "edit": ("refund {} 270", {"action": "approve"}, (Decimal("120.50"), "maria")),
    "answer": ("ask {}", {"action": "answer", "text": "a jade green"}, None),
    "happened": ("wire {}", {"action": "happened", "result": "1e5"}, None),
    "retry": ("wire {}", {"action": "not_happened", "retry": True}, ("wired", None)),
    "confirm": ("cancel {}", {"action": "approve"}, ("cancelled", None)),
    "decline": ("cancel {}", {"action": "reject", "reason": "not valid"}, None),
}


async def by_keys(page, job):
    async def enter_on(label):
        await expect(page.locator(".case .deliberate")).to_have_text(re.compile(label))
        await expect(page.locator(".case .deliberate")).to_be_enabled()
        await press(page, "Enter")

    await press(page, "Escape")
    if job in ("reject", "decline"):
        await page.keyboard.type("rnot valid\n")
        await enter_on("this call")
    elif job == "answer":
        await press(page, "a", "Control+a")
        await page.keyboard.type("a jade green")
        await press(page, "Control+Enter")
        await enter_on("Send the answer")
    elif job == "edit":
        await page.keyboard.type("e120.50\n")
        await expect(page.locator(".deliberate:focus, .case .problem:visible")).to_be_visible()
        if await page.locator(".deliberate:focus").count():
            await enter_on("Approve as edited")
    else:
        await page.keyboard.type({"happened": "y1e5\n", "retry": "n"}.get(job, "a"))
        await enter_on({"approve": "Approve", "confirm": "Confirm"}.get(job, "Record"))


async def by_touch(page, job):
    opens, label, typed, sends = {
        "approve": (None, None, None, "Approve"),
        "reject": ("Reject", "Reason", "not valid", "Reject this call"),
        "edit": ("Edit", "amount", "120.50", "Approve as edited"),
        "answer": (None, "Your answer", "a jade green", "Send the answer"),
        "happened": ("It happened", "What it returned", "1e5", "Record that it happened"),
        "retry": ("It did not happen", None, None, "Record that it did not happen"),
        "confirm": (None, None, None, "Confirm for the customer"),
        "decline": ("Decline", "Reason", "not valid", "Decline this call"),
    }[job]
    if opens and not await button(page, sends).count():
        await button(page, opens).tap()
    if label:
        await page.get_by_label(label).fill(typed)
    await button(page, sends).tap()
    await expect(page.locator(".case [aria-busy]")).to_have_count(0)


@pytest.mark.parametrize("device", ["keyboard", "phone"])
async def test_every_decision_is_the_one_that_was_meant(browser, device):
    jobs = [list(JOBS)[n % len(JOBS)] for n in range(ITEMS)]
    random.Random(3).shuffle(jobs)
    plan = {f"A{n}": job for n, job in enumerate(jobs)}
    before = tickets(*(JOBS[job][0].format(order) for order, job in plan.items()))
    # The phone's share of each test run also meets Postgres, and nginx with TLS.
    setting = (
        {"options": PHONE, "proxy": True, "store": store_url("postgres", None)}
        if device == "phone"
        else {}
    )
    async with console(browser, "maria", team=Bank(), before=before, **setting) as (served, page):
        await expect(page.locator(".queue .row").first).to_be_visible()
        line = Line(served, delay=1 if "CONSOLE_SHIFT" in os.environ else 0.05, failures=0.1)
        began = time.monotonic()
        while await served.runtime.pending():
            if device == "phone" and await page.locator(".queue .row").first.is_visible():
                await page.locator(".queue .row").first.tap()
            if not await page.locator(".case .controls button").first.is_visible():
                await page.wait_for_timeout(100)  # the last decisions are still on their way
                continue
            shown = await page.locator(".arguments, h2.question").inner_text()
            await (by_touch if device == "phone" else by_keys)(
                page, plan[re.search(r"A\d+", shown)[0]]
            )
        print(f"{ITEMS} items in {time.monotonic() - began:.0f} s; {line.failed} requests failed")

        async def all_completed():
            return await served.runtime.count_runs(status="completed") == ITEMS

        await until(all_completed)
        for order, job in plan.items():
            (decision,) = await decisions(served, order)
            assert decision.items() >= JOBS[job][1].items(), (order, job)
        meant = {(order, *JOBS[job][2]) for order, job in plan.items() if JOBS[job][2]}
        written = [entry for entry in served.shop.ledger if entry[1] != "tried"]
        assert (set(written), len(written)) == (meant, len(meant))
        await expect(page.get_by_text("Nothing to decide")).to_be_visible()
        await expect(page.locator(".decided .standing")).to_have_count(0)
        assert line.failed
