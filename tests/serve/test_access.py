import re
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

import quarterdeck as qd
from quarterdeck.serve import Tokens, create_app
from tests.serve import desk
from tests.serve.serving import Client, hosted, serving
from tests.services import store_url

EVERYONE = {"submit", "view", "approve"}
ALLOWED = {
    "POST /api/runs": {"submit"},
    "GET /api/runs": EVERYONE,
    "GET /api/runs/{run_id}": EVERYONE,
    "GET /api/runs/{run_id}/events": EVERYONE,
    "POST /api/runs/{run_id}/messages": {"submit"},
    "POST /api/runs/{run_id}/cancel": {"submit", "approve"},
    "POST /api/runs/{run_id}/resume": {"approve"},
    "GET /api/files/{digest}": EVERYONE,
    "GET /api/pending": {"view", "approve"},
    "GET /api/pending/{item_id}": {"view", "approve"},
    "POST /api/pending/{item_id}/approve": {"approve"},
    "POST /api/pending/{item_id}/reject": {"approve"},
    "POST /api/pending/{item_id}/withdraw": {"submit"},
    "POST /api/pending/{item_id}/resolve": {"approve"},
    "POST /api/pending/{item_id}/answer": {"approve"},
    "GET /api/writes": {"view", "approve"},
    "GET /api/writes.csv": {"view", "approve"},
    "POST /api/writes/{key}/settle": set(),  # it takes the role settle
    "GET /api/freezes": EVERYONE,
    "POST /api/freeze": set(),  # it takes the role freeze, which none of these has
    "POST /api/unfreeze": set(),
    "POST /api/pending/{item_id}/check": {"approve"},
    "GET /api/inbox": {"view", "approve"},
    "GET /api/timelines/{run_id}": EVERYONE,
    "GET /api/overview": {"view"},
    "GET /api/activity": {"view"},
    "GET /api/reports": {"view"},
    "GET /api/reports/{name}": {"view"},
    "GET /api/me": EVERYONE,
    "DELETE /api/session": EVERYONE,
    "GET /api/openapi.json": EVERYONE,
}
HOLDERS = {"submit": "shop", "view": "auditor", "approve": "maria"}


async def test_every_route_of_the_api_is_in_the_table(served):
    paths = served.app.openapi()["paths"]
    routes = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    in_api = {route for route in routes if " /api/" in route}
    assert in_api | {"GET /api/openapi.json"} == ALLOWED.keys()


async def test_every_route_refuses_no_token_a_bad_token_and_each_wrong_role(served):
    revoked = served.tokens.create("gone", EVERYONE)
    served.tokens.revoke("gone")
    for route, roles in ALLOWED.items():
        run = await served["shop"].run("refund 500")
        method, path = route.split()
        path = path.format(
            run_id=run["run_id"], item_id=run["pending"][0]["id"], name="x", digest="x", key="x"
        )
        before = await served.runtime.events(run["run_id"])
        for header in ("", "Bearer", "Bearer qd_wrong", f"Bearer {revoked}", "Basic b3duZXI6"):
            response = await served[None].request(method, path, headers={"Authorization": header})
            assert response.status_code == 401, (route, header)
        for role in EVERYONE - roles:
            response = await served[HOLDERS[role]].request(method, path, json={})
            assert response.status_code == 403, (route, role)
        assert await served.runtime.events(run["run_id"]) == before, route
        for role in roles:
            response = await served[HOLDERS[role]].request(method, path, json={})
            assert response.status_code not in (401, 403) and response.status_code < 500, route


async def test_a_path_that_is_not_listed_as_open_needs_a_token(served):
    served.app.get("/added/later")(lambda: "secret")
    for path in ("/added/later", "/docs", "/console", "/api/runs?token=" + served.secrets["owner"]):
        assert (await served[None].get(path)).status_code == 401
    for path in ("/", "/console/main.js", "/healthz", "/readyz"):
        assert (await served[None].get(path)).status_code == 200
    for path in ("/healthz", "/readyz"):  # as many monitors ask
        assert (await served[None].head(path)).status_code == 200
    assert (await served[None].get("/console/..%2Ftokens.py")).status_code == 404


async def test_a_submit_token_sees_only_its_own_runs(served):
    run_id, other = (await served["shop"].run("hello"))["run_id"], served["other shop"]
    assert (await other.read("/api/runs", origin="shop"))["runs"] == []
    for method, end in [
        ("GET", ""),
        ("GET", "/events"),
        ("POST", "/cancel"),
        ("POST", "/messages"),
    ]:
        theirs = await other.request(method, f"/api/runs/{run_id}{end}", json={"input": "a"})
        nobodys = await other.request(method, f"/api/runs/none{end}", json={"input": "a"})
        assert theirs.status_code == 404 and theirs.text.replace(run_id, "none") == nobodys.text


async def test_reading_a_run_does_not_let_a_token_speak_or_cancel_in_it(served):
    run_id = (await served["shop"].run("escalate", caller="ada"))["run_id"]
    async with Client(served.url, served.tokens.create("both", ["submit", "view"])) as both:
        for end in ("messages", "cancel"):
            response = await both.post(f"/api/runs/{run_id}/{end}", json={"input": "refund 5"})
            assert response.status_code == 403


async def test_a_token_with_a_fixed_caller_cannot_name_another(served):
    async with Client(served.url, served.tokens.create("kiosk", ["submit"], caller="ada")) as kiosk:
        refused = await kiosk.post("/api/runs", json={"input": "hello", "caller": "ben"})
        assert refused.status_code == 403
        events = await served.runtime.events(await kiosk.submit("hello"))
        assert events[0].data["caller"] == "ada"


async def test_a_session_changes_nothing_without_its_csrf_token(served):
    browser, item = served[None], (await served["shop"].run("refund 500"))["pending"][0]["id"]
    signed = await browser.post("/sign-in", json={"token": served.secrets["maria"]})
    assert re.search("HttpOnly.*SameSite=strict", signed.headers["set-cookie"])
    assert served.secrets["maria"] not in signed.headers["set-cookie"]
    assert (await browser.read("/api/me"))["name"] == "maria"
    csrf, path = {"X-CSRF-Token": signed.json()["csrf"]}, f"/api/pending/{item}/approve"
    elsewhere = await served["maria"].post("/sign-in", json={"token": served.secrets["maria"]})
    another = {"X-CSRF-Token": elsewhere.json()["csrf"]}
    for headers in ({}, {"X-CSRF-Token": ""}, another, csrf | {"Sec-Fetch-Site": "same-site"}):
        assert (await browser.post(path, headers=headers)).status_code == 403
    assert (await browser.post(path, headers=csrf)).status_code == 200
    cookies = dict(browser.cookies)
    await browser.delete("/api/session", headers=csrf)
    browser.cookies.update(cookies)
    assert (await browser.get("/api/me")).status_code == 401


async def test_another_site_cannot_sign_a_browser_in(served):
    body, headers = {"token": served.secrets["maria"]}, {"Sec-Fetch-Site": "cross-site"}
    assert (await served[None].post("/sign-in", json=body, headers=headers)).status_code == 403


async def test_a_link_works_once_and_its_session_ends_with_its_token(served):
    link = served.tokens.link("maria", served.url)
    body = {"code": link.partition("#code=")[2]}
    async with Client(served.url, body["code"]) as as_token:
        assert (await as_token.get("/api/me")).status_code == 401
    assert (await served[None].post("/sign-in", json=body)).status_code == 200
    assert (await served[None].post("/sign-in", json=body)).status_code == 401
    served.tokens.revoke("maria")
    served.tokens.create("maria", ["approve"])
    assert (await served[None].get("/api/me")).status_code == 401


async def test_links_and_sessions_expire(served, monkeypatch):
    browser = served[None]
    now = time.time()
    code = served.tokens.link("maria", "").partition("=")[2]
    await browser.post("/sign-in", json={"token": served.secrets["maria"]})
    cookie = {"Cookie": "=".join(*browser.cookies.items())}  # a client would drop it in time
    monkeypatch.setattr(time, "time", lambda: now + 3600)
    assert (await browser.post("/sign-in", json={"code": code})).status_code == 401
    assert (await browser.get("/api/me", headers=cookie)).status_code == 200
    monkeypatch.setattr(time, "time", lambda: now + 13 * 3600)
    assert (await browser.get("/api/me", headers=cookie)).status_code == 401


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_session_begins_and_ends_on_every_server_of_a_store(kind, tmp_path):
    store = store_url(kind, tmp_path)
    async with (
        serving(store, token_file=tmp_path / "tokens.db") as first,
        qd.Runtime(store, model=desk.model) as runtime,
    ):
        with closing(Tokens(shutil.copy(tmp_path / "tokens.db", tmp_path / "copy.db"))) as copy:
            async with hosted(create_app(desk.team, runtime, copy)) as second:
                browser = first[None]
                browser.headers["Host"] = "desk.localhost"  # as behind one load balancer
                signed = await browser.post("/sign-in", json={"token": first.secrets["maria"]})
                browser.headers["Cookie"] = signed.headers["set-cookie"].partition(";")[0]
                browser.headers["X-CSRF-Token"] = signed.json()["csrf"]
                assert (await browser.read(f"{second}/api/me"))["name"] == "maria"
                assert (await browser.delete(f"{second}/api/session")).status_code == 204
                assert (await browser.get("/api/me")).status_code == 401


async def test_no_secret_is_stored(tmp_path):
    async with serving(
        f"sqlite:///{tmp_path}/runs.db", token_file=tmp_path / "tokens.db"
    ) as served:
        code = served.tokens.link("maria", "").partition("=")[2]
        signed = await served[None].post("/sign-in", json={"token": served.secrets["maria"]})
        secrets = [*served.secrets.values(), code, signed.json()["csrf"], *signed.cookies.values()]
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"maria" in stored and not any(secret.encode() in stored for secret in secrets)
    assert (tmp_path / "tokens.db").stat().st_mode & 0o077 == 0


async def test_every_response_has_the_strict_policy(served):
    for path in ("/", "/console/main.js", "/api/runs", "/healthz"):
        headers = (await served[None].get(path)).headers
        policy = headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy and headers["Referrer-Policy"] == "no-referrer"


def test_a_file_that_is_not_a_token_file_is_refused_and_left_alone(tmp_path):
    (tmp_path / "notes").write_text("not a database " * 20)
    other = sqlite3.connect(tmp_path / "other")
    other.execute("CREATE TABLE runs (id)")
    other.close()
    for file in list(tmp_path.iterdir()):
        before = file.read_bytes()
        with pytest.raises(qd.QuarterdeckError, match="token file"):
            Tokens(file)
        assert file.read_bytes() == before
