import asyncio
import importlib

import pytest
import uvicorn
from playwright.async_api import expect

import quarterdeck as qd
from quarterdeck.serve.app import listen, url_of
from tests.serve.serving import ROOT, until

pytestmark = pytest.mark.asyncio(loop_scope="session")

PHOTO = {"name": "mug.png", "mimeType": "image/png", "buffer": b"\x89PNG\r\n\x1a\n" + bytes(99)}


async def shows(page, where, text):
    await expect(page.locator(where)).to_contain_text(text, timeout=60_000)


async def say(page, text):
    await page.get_by_label("Message").fill(text)
    await page.get_by_role("button", name="Send").click()


async def press(page, where, text, button):
    await page.locator(f"{where} .card", has_text=text).get_by_role("button", name=button).click()


async def test_each_write_of_a_whole_chat_is_done_once(browser, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("QUARTERDECK_MODEL", raising=False)
    monkeypatch.syspath_prepend(ROOT / "examples/chat")
    example = importlib.import_module("app")
    begun, bank = [], asyncio.Event()

    class SlowBank(example.Shop):
        async def pay(self, order):
            begun.append(order)
            await bank.wait()
            self.done.append(f"Refunded {order}")

    shop, socket = SlowBank(), listen("127.0.0.1", 0)
    server = uvicorn.Server(uvicorn.Config(example.create_app(shop), log_level="warning"))
    serving = asyncio.create_task(server.serve([socket]))
    context = await browser.new_context()
    context.set_default_timeout(60_000)
    try:
        await until(lambda: server.started)
        page = await context.new_page()
        await page.goto(url_of(socket))
        await shows(page, "#model", "The model is scripted.")

        await page.get_by_label("Photos").set_input_files({**PHOTO, "buffer": b"not a photo"})
        await say(page, "Look.")
        await shows(page, "#error", "does not begin as one does")
        await page.get_by_label("Photos").set_input_files(PHOTO)
        await say(page, "My <b>mug</b> is cracked.")
        await shows(page, "#lines", "My <b>mug</b> is cracked. [1 attached]Thank you for the photo")

        await say(page, "Send 1002 to 5 Quay Street")
        await press(page, "#waiting", "Send order 1002 to 5 Quay Street?", "Confirm")
        await shows(page, "#lines", "Order 1002 will go to 5 Quay Street.")

        await say(page, "Refund 1001")
        await shows(page, "#notice", "waiting for approval")
        await say(page, "When are you open?")
        await shows(page, "#lines", "from 9 to 5")

        await say(page, "Refund 1002")
        await press(page, "#waiting", "this is another", "Confirm")
        await shows(page, "#inbox", "order 1002")
        await press(page, "#waiting", "Refund of order 1002", "Withdraw")
        await shows(page, "#lines", "That has not been done.")
        bank.set()
        await press(page, "#inbox", "order 1001", "Approve")
        await shows(page, "#lines", "Order 1001 is refunded")

        bank.clear()
        await say(page, "Refund 1003")
        await until(lambda: "1003" in begun)
        await page.close()
        await until(lambda: not server.server_state.tasks)
        bank.set()
        page = await context.new_page()
        await page.goto(url_of(socket))
        await shows(page, "#lines", "Order 1003 is refunded")
        await expect(page.locator(".card")).to_have_count(0)
        async with qd.Runtime("sqlite:///chat.db") as runtime:
            (run,) = await runtime.runs()
            endings = [
                e.data["status"] for e in await runtime.events(run.run_id) if e.kind == "ending"
            ]
        assert endings[-2:] == ["queued", "completed"]  # closing the tab did interrupt it
        assert begun == ["1001", "1003"]
        assert shop.done == ["Sent order 1002 to 5 Quay Street", "Refunded 1001", "Refunded 1003"]
    finally:
        bank.set()
        await context.close()
        server.should_exit = True
        await serving
