"""`create_app(authenticate=fn)`: people whom the application around the server knows."""

import pytest

from quarterdeck.serve import Token
from tests.serve.serving import Client, serving, until


def by_header(request):
    name = request.headers.get("x-user")
    return Token(f"staff:{name}", ("submit", "approve"), person=name) if name else None


async def by_header_later(request):
    return by_header(request)


@pytest.mark.parametrize("authenticate", [by_header, by_header_later])
async def test_the_function_says_who_decides_and_tokens_still_work(authenticate):
    async with serving(authenticate=authenticate) as served, Client(served.url) as ines:
        [item] = (await served["shop"].run("refund 500"))["pending"]
        approve = f"/api/pending/{item['id']}/approve"
        assert (await ines.post(approve)).status_code == 401
        ines.headers["X-User"] = "ines"
        assert (await ines.get("/api/overview")).status_code == 403
        assert (await ines.post("/api/runs", json={"input": "a", "caller": "b"})).status_code == 403
        assert (await ines.post(approve)).status_code == 200
        assert await until(lambda: served.shop.ledger) == [("4417", 500, "ines")]


async def test_another_sites_page_and_another_persons_tab_change_nothing():
    async with serving(authenticate=by_header) as served, Client(served.url) as browser:
        [item] = (await served["shop"].run("refund 500"))["pending"]
        approve = f"/api/pending/{item['id']}/approve"
        csrf = {}
        for name in ("omar", "ines"):
            browser.headers["X-User"] = name
            csrf[name] = {"X-CSRF-Token": (await browser.read("/api/me"))["csrf"]}
        ours = {"Origin": served.url}
        for headers in ({"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}, ours | csrf["omar"]):
            assert (await browser.post(approve, headers=headers)).status_code == 403
        assert (await browser.post(approve, headers=ours | csrf["ines"])).status_code == 200


async def test_an_answer_that_is_no_token_lets_nobody_in():
    async with serving(authenticate=lambda request: True) as served:
        assert (await served[None].get("/api/runs")).status_code == 500


async def test_a_stream_ends_when_its_reader_loses_a_role(monkeypatch):
    monkeypatch.setattr("quarterdeck.serve.runs._CHECK_TOKEN", 0)
    roles = ["submit", "view"]
    async with serving(authenticate=lambda request: Token("ines", roles)) as served:
        run = await served["shop"].run("refund 500")
        frames = served[None].events(run["run_id"], stay=True)
        await anext(frames)
        roles.remove("view")
        async for _ in frames:
            pass
        assert (await served[None].get(f"/api/runs/{run['run_id']}")).status_code == 404
