"""A console in Chromium. Each use also fails on a script error or a request to another host.

CONSOLE_STORE=postgres and CONSOLE_PROXY=nginx run every test on that store, or behind TLS.
"""

import asyncio
import contextlib
import os
import random
import re
from dataclasses import replace

from playwright.async_api import expect
from starlette.responses import Response

from tests.serve.console.proxy import Nginx
from tests.serve.serving import serving
from tests.services import store_url

expect.set_options(timeout=30_000)

PHONE = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark", "has_touch": True}


@contextlib.asynccontextmanager
async def opened(browser, link, also=(), **options):
    """`also` has the other addresses that the browser must visit."""
    async with await browser.new_context(ignore_https_errors=True, **options) as context:
        problems, requests = [], []
        context.on("weberror", lambda error: problems.append(error.error))
        context.on("console", lambda m: "Security Policy" in m.text and problems.append(m.text))
        context.on("request", lambda request: requests.append(request.url))
        page = await context.new_page()
        await page.goto(link)
        yield page
    assert not problems
    assert {url.split("/")[2] for url in requests} == {url.split("/")[2] for url in (link, *also)}


@contextlib.asynccontextmanager
async def console(
    browser, name="owner", options=None, *, store=None, proxy=None, before=None, **server
):
    """`before` is awaited with the server before the page opens."""
    store = store or store_url(os.environ.get("CONSOLE_STORE", "memory"), None)
    async with serving(store, **server) as served, contextlib.AsyncExitStack() as stack:
        if proxy or os.environ.get("CONSOLE_PROXY"):
            served = replace(served, url=stack.enter_context(Nginx(served.url)).url)
        if before:
            await before(served)
        link = served.tokens.link(name, served.url)
        async with opened(browser, link, **options or {}) as page:
            await expect(page.locator("#who")).to_have_text(name)
            yield served, page


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def go(page, name):
    await page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()


async def look_again(page):
    """Spare the wait for the page's next poll, as coming back to its tab does."""
    await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


async def press(page, *keys):
    for key in keys:
        await page.keyboard.press(key)


async def approve_by_keys(page, label="Approve"):
    await expect(button(page, label)).to_be_enabled()
    await press(page, "a", "Enter")


async def enter_on(page, label):
    """Press the button that the keyboard has moved to, once it is awake."""
    await expect(button(page, label)).to_be_focused()
    await expect(button(page, label)).to_be_enabled()
    await press(page, "Enter")


class Line:
    """A bad connection to a server's API. Requests are named as in "POST /api/runs".

    Of the `failures`, half never arrive, and half are carried out and lose their reply.
    """

    def __init__(self, served, delay=0.0, failures=0.0):
        self.delay, self.failures, self.failed = delay, failures, 0
        self._rules, self._dice = [], random.Random(7)
        self._app, served.app.middleware_stack = served.app.middleware_stack, self

    @contextlib.contextmanager
    def doing(self, action, pattern):
        """Matching requests "wait" until the block ends, "fail", or "lose" their reply."""
        self._rules.append(rule := (action, pattern, asyncio.Event()))
        try:
            yield
        finally:
            self._rules.remove(rule)
            rule[2].set()

    async def __call__(self, scope, receive, send):
        if not scope["path"].startswith("/api/"):
            return await self._app(scope, receive, send)
        name = f"{scope['method']} {scope['path']}"
        by_chance = self._dice.random() < self.failures and self._dice.choice(["fail", "lose"])
        rules = (rule for rule in self._rules if re.search(rule[1], name))
        action, _, ended = next(rules, (by_chance, None, None))
        await (ended.wait() if action == "wait" else asyncio.sleep(self.delay))
        if action not in ("fail", "lose"):
            return await self._app(scope, receive, send)
        if action == "lose" and scope["method"] == "POST":
            await self._app(scope, receive, lambda _: asyncio.sleep(0))
        self.failed += 1
        return await Response(status_code=502)(scope, receive, send)
