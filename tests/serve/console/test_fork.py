"""A run's page offers the command that forks it at a step."""

import subprocess
from urllib.parse import quote

import pytest
import typer
from playwright.async_api import expect

from quarterdeck.cli.app import app
from tests.serve import desk
from tests.serve.console.driving import button, console

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_a_shell_reads_the_command_as_this_run_and_this_step(browser):
    command = typer.main.get_command(app).commands["fork"]
    async with console(browser) as (served, page):
        for run_id in ("ticket-7", '-it\'s $(echo a) `echo b`; "c" \\ * ~!'):
            await served.runtime.run(desk.team, "refund 20", run_id=run_id, caller=run_id)
            await page.goto(f"{served.url}/#/runs/{quote(run_id, safe='')}")
            await expect(page.locator(".run-head")).to_contain_text(run_id)
            row = page.locator(".timeline > li", has_text="proposes refund")
            await button(row, "Fork").click()
            shown = await row.locator(".fork code").inner_text()
            script = f"quarterdeck() {{ printf '%s\\n' \"$@\"; }}; {shown}"
            words = subprocess.check_output(["sh", "-c", script], text=True).splitlines()
            given = command.make_context("fork", words[1:]).params
            event = (await served.runtime.events(run_id))[given["at"] - 1]
            assert (given["run_id"], event.kind) == (run_id, "tool_request")
            assert event.data["tool"] == "refund"
