"""The console of a server that has only a guard's tools."""

import pytest
from playwright.async_api import expect

from tests.serve import desk
from tests.serve.console.driving import approve_by_keys, console

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_it_offers_no_ticket_and_follows_an_approval_to_the_applications_call(browser):
    args = {"order_id": "4417", "amount": 500}
    async with console(browser, team=[desk.refund], model=None) as (served, page):
        await expect(page.locator("#nav")).to_contain_text("Inbox")
        await expect(page.get_by_role("link", name="ticket")).to_have_count(0)
        guard = served.runtime.guard([desk.refund], run_id="chat")
        await guard.call("refund", args, call_id="1")
        await page.reload()
        await approve_by_keys(page)
        await expect(page.locator("main")).to_contain_text("when its application resumes the agent")
        await guard.call("refund", args, call_id="1")
        await expect(page.locator("main")).to_contain_text("Approved. Done")
    assert served.shop.ledger == [("4417", 500, "owner")]
