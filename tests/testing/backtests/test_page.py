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
