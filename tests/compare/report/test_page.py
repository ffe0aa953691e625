import os
import shutil
from dataclasses import replace
from decimal import Decimal

import pytest
from playwright.async_api import Error, async_playwright, expect

from quarterdeck.compare.analysis import analyse
from quarterdeck.compare.gate import check_gate
from quarterdeck.compare.manifest import Weights
from quarterdeck.compare.report.exports import write_files
from quarterdeck.compare.results import read_results
from tests.compare.made_up import HOSTILE, analysed, manifest, saved, trials

SHOWN = '</script><img src=x onerror="document.title=1">'
PATIENCE = 30_000


@pytest.fixture
async def page():
    async with async_playwright() as playwright:
        try:
            browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        except Error:
            if os.environ.get("CI") == "true":
                raise
            pytest.skip("Chromium is not installed")
        page, trouble = await browser.new_page(), []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda r: r.is_navigation_request() or trouble.append(r.url))
        yield page
        await browser.close()
        assert trouble == []


async def test_hostile_text_stays_text_and_a_trial_opens_its_own_trace(tmp_path, page):
    columns = {"cost": Decimal("0.01"), "latency_ms": 5, "artifact": HOSTILE, "case_class": HOSTILE}
    rows = trials("single", 5, 30, **columns) + trials(HOSTILE, 30, 30, **columns)
    rows = [replace(trial, trace_id=f"trace-{n}") for n, trial in enumerate(rows)]
    plan = manifest("single", HOSTILE, hypotheses=(HOSTILE,), weights=Weights(cost=1))
    saved(tmp_path, rows, plan, lambda t: [{"kind": t.trace_id, "data": {"text": HOSTILE}}])
    (tmp_path / "traces" / "trace-0.jsonl").write_text("{")
    analysis = analyse(read_results(tmp_path))
    write_files(analysis, check_gate(analysis), html=tmp_path / "report.html")

    await page.goto((tmp_path / "report.html").as_uri())
    assert (await page.inner_text("h1")).startswith(SHOWN)
    assert await page.locator("#frontier svg").count() == 2
    await page.get_by_label("007 · single · seed 0: fail").click()
    assert await page.inner_text(".event b") == "trace-7"
    assert SHOWN in await page.inner_text(".event small")
    await page.get_by_role("button", name="Close").click()
    await page.get_by_label("000 · single").click()
    await expect(page.locator("dialog")).to_contain_text("is damaged", timeout=PATIENCE)
    assert await page.locator("img").count() == 0
    assert "\u202e" not in await page.inner_text("body")


async def test_ten_thousand_trials_are_paged_and_searchable(tmp_path, page):
    analysis = analysed(trials("a", 990, 1000, 5), trials("b", 993, 1000, 5))
    write_files(analysis, html=tmp_path / "report.html")
    await page.goto((tmp_path / "report.html").as_uri())
    await page.click("#next")
    assert await page.inner_text("#shown") == "Cases 41 to 80 of 1,000"
    await page.select_option("#filter", "differing")
    assert await page.locator("#grid tr").count() == 3
    await page.fill("#search", "992")
    await page.get_by_label("992 · b · seed 4: pass").click()
    await expect(page.locator("dialog")).to_contain_text("No trace came", timeout=PATIENCE)


async def test_a_recommendation_that_is_far_behind_says_so_in_its_headline(tmp_path, page):
    analysis = analysed(trials("single", 3, 9), trials("supervisor", 8, 9), trials("swarm", 5, 9))
    assert (analysis.decision.recommended, analysis.decision.winner) == ("single", None)
    write_files(analysis, None, html=tmp_path / "report.html")
    await page.goto((tmp_path / "report.html").as_uri())
    gap = "it had 33.3% success, against 88.9% for supervisor"
    await expect(page.locator("h1")).to_contain_text(gap, timeout=PATIENCE)
    await expect(page.locator(".recommended")).to_contain_text("55.6 points behind supervisor")
