from playwright.async_api import expect

import quarterdeck as qd
from quarterdeck.testing import backtest
from tests.compare.made_up import HOSTILE
from tests.compare.report.test_page import PATIENCE, SHOWN, page  # noqa: F401
from tests.testing.backtests.logs import chat, refund_tool, refunds


async def test_a_stopped_write_is_shown_in_its_conversation_and_text_stays_text(tmp_path, page):  # noqa: F811
    tools = [refund_tool(lambda amount: qd.deny(HOSTILE) if amount > 9 else qd.allow())]
    log = [
        chat("calm", "Nothing to see.", 1),
        chat(HOSTILE, HOSTILE, 1, refunds(10, HOSTILE, HOSTILE)),
    ]
    before = backtest([refund_tool()], log)
    log.append(chat("odd", [{"role": HOSTILE}]))
    backtest(tools, log, baseline=before, label=lambda *_: True, page=tmp_path / "a.html")
    await page.goto((tmp_path / "a.html").as_uri())
    await expect(page.locator("h1")).to_contain_text("1 of 3 writes", timeout=PATIENCE)
    await page.locator(".conversation > summary").click()
    for part in (".step.user p", ".step.deny p", ".step.deny pre"):
        assert SHOWN in await page.locator(part).inner_text()
    assert await page.locator("img, script").count() == 0
    assert "Nothing to see" not in await page.content()


async def test_a_reason_links_to_its_writes_however_rare_it_is(tmp_path, page, monkeypatch):  # noqa: F811
    monkeypatch.setattr("quarterdeck.testing.backtests.page._MOST_CONVERSATIONS", 6)
    tools = [refund_tool(lambda amount: qd.deny("Too much") if amount > 9 else qd.ask("Unsure"))]
    log = [*(chat(f"usual {n}", "Hello.", 1) for n in range(8)), chat("rare", "All of it.", 10)]
    backtest(tools, log, page=tmp_path / "a.html")
    await page.goto((tmp_path / "a.html").as_uri())
    await page.locator("tr", has_text="Unsure").get_by_text("2 more").click(timeout=PATIENCE)
    for reason, name in (("Unsure", "usual 4"), ("Too much", "rare")):
        await page.locator("tr", has_text=reason).get_by_role("link", name=name).click()
        write = page.locator(".conversation", has_text=name).locator(":target")
        await expect(write).to_be_in_viewport(timeout=PATIENCE)
        await expect(write).to_contain_text(reason)
