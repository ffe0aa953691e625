"""The example chat, as its customer and its staff use it."""

import asyncio
import contextlib
import importlib
import os
import sqlite3
import subprocess
import sys
from types import SimpleNamespace

import pytest
import pytest_asyncio
import uvicorn
from playwright.async_api import expect

import quarterdeck as qd
from quarterdeck.serve import Tokens
from quarterdeck.serve.app import listen, url_of
from tests.serve.console.driving import PHONE, button
from tests.serve.serving import ROOT, until

pytestmark = pytest.mark.asyncio(loop_scope="session")

EXAMPLE = ROOT / "examples/chat"
PHOTO = {"name": "mug.png", "mimeType": "image/png", "buffer": b"\x89PNG\r\n\x1a\n" + bytes(99)}
SERVER = """
import socket, sys, uvicorn, app, shop, quarterdeck as qd
runtime = qd.Runtime("sqlite:///chat.db", model=shop.SCRIPTED, deps=shop.Bank(delay=600))
config = uvicorn.Config(app.create_app(runtime, app.serve.Tokens()), log_level="warning")
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
"""


def at_the_bank(sql="SELECT order_id FROM refunds"):
    with contextlib.closing(sqlite3.connect("bank.db", isolation_level=None)) as db:
        return [order for (order,) in db.execute(sql)]


def end_the_refunds():
    at_the_bank("UPDATE refunds SET ends_at = 0")


async def shows(page, where, text):
    await expect(page.locator(where)).to_contain_text(text, timeout=60_000)


async def say(page, text):
    await page.get_by_label("Message").fill(text)
    await button(page, "Send").click()


def on_card(page, text, name):
    return page.locator(".card", has_text=text).get_by_role("button", name=name)


@pytest_asyncio.fixture(loop_scope="session")
async def visit(browser, monkeypatch, tmp_path):
    """Opens an address on a phone that has no cookies yet."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("QUARTERDECK_MODEL", raising=False)
    async with contextlib.AsyncExitStack() as contexts:

        async def visit(url):
            context = await contexts.enter_async_context(await browser.new_context(**PHONE))
            context.set_default_timeout(60_000)
            page = await context.new_page()
            await page.goto(url)
            return page

        yield visit


@pytest_asyncio.fixture(loop_scope="session")
async def shop(visit, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    example = importlib.import_module("app")
    bank_answers = asyncio.Event()
    bank_answers.set()

    class Bank(example.Bank):
        async def refund(self, key, order):
            await super().refund(key, order)
            self.db.execute("UPDATE refunds SET ends_at = 1e99 WHERE key = ?", [key])
            await bank_answers.wait()

    bank, tokens, socket = Bank(delay=0), Tokens(), listen("127.0.0.1", 0)
    tokens.create("staff", ["view", "approve"])
    url = url_of(socket)
    async with qd.Runtime("sqlite:///chat.db", model=example.SCRIPTED, deps=bank) as runtime:
        app = example.create_app(runtime, tokens)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([socket]))
        await until(lambda: server.started)
        yield SimpleNamespace(
            runtime=runtime,
            server=server,
            bank_answers=bank_answers,
            customer=lambda: visit(url),
            staff=lambda: visit(tokens.link("staff", f"{url}/staff")),
        )
        bank_answers.set()
        server.should_exit = True
        await serving
    bank.db.close()
    tokens.close()


async def test_a_confirmed_change_is_made_while_a_later_refund_waits(shop):
    page = await shop.customer()
    await shows(page, "#model", "The model is scripted.")
    await page.get_by_label("Photos").set_input_files({**PHOTO, "buffer": b"not a photo"})
    await say(page, "Look.")
    await shows(page, "#error", "does not begin as one does")
    await page.get_by_label("Photos").set_input_files(PHOTO)
    await say(page, "My <b>mug</b> is cracked.")
    await shows(page, "#lines", "My <b>mug</b> is cracked. [1 attached]Thank you for the photo")

    await say(page, "Send 1002 to 5 Quay Street")
    await shows(page, "#waiting", "5 Quay Street?")
    await say(page, "Refund 1001")
    await shows(page, "#waiting", "Refund: order 1001")
    await on_card(page, "5 Quay Street?", "Confirm").click()
    await shows(page, "#lines", "Order 1002 will go to 5 Quay Street.")

    (approval,) = await shop.runtime.pending()
    assert approval.reason not in await page.content()
    assert (await page.request.post(f"{page.url}chat/{approval.id}/confirm")).status == 404
    assert (await page.request.get(f"{page.url}staff/api/pending")).status == 401
    await on_card(page, "order 1001", "Withdraw").click()
    await shows(page, "#lines", "That has not been done.")
    assert [write.tool for write in await shop.runtime.writes()] == ["change_address"]


async def test_a_double_tap_in_the_console_pays_one_refund(shop):
    for order in ("1001", "1002"):
        await say(page := await shop.customer(), f"Refund {order}")
        await shows(page, "#waiting", order)
    console = await shop.staff()
    await console.locator(".queue .row", has_text="1001").click()
    await button(console, "Approve").dblclick(delay=100)
    await until(at_the_bank)
    await shows(console, ".arguments", "1002")
    await expect(button(console, "Approve")).to_be_enabled(timeout=60_000)
    assert [item.args["order"] for item in await shop.runtime.pending()] == ["1002"]
    assert at_the_bank() == ["1001"]


async def test_a_card_that_moves_under_the_customers_finger_ignores_the_tap(shop):
    page = await shop.customer()
    for order in ("1001", "1002"):
        await say(page, f"Send {order} to 5 Quay Street")
        await shows(page, "#waiting", order)
    await page.evaluate(
        """new MutationObserver(() => document.querySelector(".card:only-child button")?.click())
        .observe(document.getElementById("waiting"), { childList: true })"""
    )
    await on_card(page, "1002", "Confirm").click()
    await shows(page, "#lines", "Order 1002 will go to")
    await on_card(page, "1001", "Decline").click()
    await shows(page, "#lines", "That has not been done.")
    assert [write.args["order"] for write in await shop.runtime.writes()] == ["1002"]


async def test_a_refund_outlasts_its_tab_and_is_not_made_again_from_another_browser(shop):
    shop.bank_answers.clear()
    first = await shop.customer()
    await say(first, "Refund 1003")
    await until(at_the_bank)
    await first.goto("about:blank")
    await until(lambda: not shop.server.server_state.tasks)
    shop.bank_answers.set()
    await first.go_back()
    await shows(first, "#lines", "I have asked the bank to refund order 1003.")
    (run,) = await shop.runtime.runs()
    endings = [
        e.data["status"] for e in await shop.runtime.events(run.run_id) if e.kind == "ending"
    ]
    assert endings == ["queued", "completed"]  # leaving the page did interrupt it

    second = await shop.customer()
    await shows(second, "#refunds", "order 1003 is with the bank, and not paid yet")
    await say(second, "Refund 1003")
    await shows(second, "#lines", "That has not been done.")
    assert (at_the_bank(), await shop.runtime.pending()) == (["1003"], [])


async def test_the_customer_is_told_how_each_accepted_refund_ended(shop):
    page = await shop.customer()
    for order in ("1003", "1004"):
        await say(page, f"Refund {order}")
        await shows(page, "#refunds", f"order {order} is with the bank, and not paid yet")
    end_the_refunds()
    await shows(page, "#refunds", "order 1003 is paid.Your refund of order 1004 did not go through")

    paid, _ = await shop.runtime.writes()
    await shop.runtime.settle(paid.idempotency_key, happened=False, by="bank", reason="returned")
    await shows(page, "#refunds", "order 1003 did not go through")


async def test_a_refusal_names_no_id_and_a_cancelled_chat_can_be_left(shop):
    page = await shop.customer()
    await say(page, "Refund 1001")
    (item,) = await until(shop.runtime.pending)
    await shop.runtime.cancel(item.run_id)
    await say(page, "Hello?")
    await shows(page, "#error", "start a new chat")
    (cookie,) = await page.context.cookies()
    assert item.run_id not in cookie["value"] + await page.content()
    async with page.expect_navigation():
        await button(page, "New chat").click()
    await say(page, "When are you open?")
    await shows(page, "#lines", "from 9 to 5")


async def test_a_chat_goes_on_after_its_server_is_killed_during_a_payment(visit):
    paths = os.pathsep.join([str(EXAMPLE), os.environ.get("PYTHONPATH", "")])

    @contextlib.contextmanager
    def serving(socket):
        command = [sys.executable, "-c", SERVER, str(socket.fileno())]
        env = os.environ | {"PYTHONPATH": paths}
        with subprocess.Popen(command, env=env, pass_fds=[socket.fileno()]) as process:
            try:
                yield
            finally:
                process.kill()

    with listen("127.0.0.1", 0) as socket:
        with serving(socket):
            page = await visit(url_of(socket))
            await say(page, "Refund 1003")
            await until(at_the_bank)
        await shows(page, "#error", "The connection was lost.")
        with serving(socket):
            await shows(page, "#lines", "I have asked the bank to refund order 1003.")
            await say(page, "When are you open?")
            await shows(page, "#lines", "from 9 to 5")
            end_the_refunds()
            await shows(page, "#refunds", "order 1003 is paid.")
    assert at_the_bank() == ["1003"]
