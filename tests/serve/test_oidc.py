"""Signing in and access tokens, against npm's oidc-provider."""

import asyncio
import contextlib
import time

import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth, ClientCredentialsAuth
from mcp.client.streamable_http import streamable_http_client

import quarterdeck as qd
from quarterdeck.errors import UsageError
from quarterdeck.serve import OIDC, Grant, Tokens, create_app
from tests.serve import desk
from tests.serve.company import ACCOUNTS, GRANTS, company
from tests.serve.console.bank import Bank
from tests.serve.serving import until
from tests.services import store_url

DECIDE = "quarterdeck quarterdeck:decide"


async def status(firm, secret, path="/api/me"):
    return (await (await firm.client(secret)).get(path)).status_code


@pytest.mark.parametrize("in_id_token", [False, True])
async def test_an_approver_gets_a_role_from_a_group_and_loses_it_with_the_group(in_id_token):
    async with company(recheck=0, provider={"groupsInIdToken": in_id_token}) as firm:
        maria = await firm.sign_in("u1")
        me = await maria.read("/api/me")
        assert (me["name"], me["person"]) == (f"{firm.issuer}#u1", "maria@example.com")
        assert (me["roles"], me["approver_roles"]) == (["submit", "view", "approve"], ["finance"])
        await maria.post(f"{await firm.waiting('refund A1 200')}/approve")
        assert await until(lambda: firm.shop.ledger) == [("A1", 200, "maria@example.com")]

        await firm.change("u1", groups=["support"])
        refused = await maria.post(f"{await firm.waiting('refund A2 200')}/approve")
        assert refused.status_code == 403
        await firm.control(accounts={"u1": {"email": "maria@example.com"}})
        assert (await maria.get("/api/me")).status_code == 401


async def test_someone_with_no_role_or_no_account_gets_no_session():
    async with company(recheck=0) as firm:
        for account, code, says in [("u4", 403, "has no role"), ("nobody", 401, "access_denied")]:
            browser, response = await firm.try_sign_in(account)
            assert response.status_code == code and says in response.text and not browser.cookies
        maria = await firm.sign_in("u1")
        await firm.control(accounts={})
        assert (await maria.get("/api/me")).status_code == 401


async def test_an_id_token_with_a_wrong_claim_opens_no_session():
    wrong = {"iss": "http://127.0.0.1/other", "aud": "other", "nonce": "other", "exp": 1000}
    async with company() as firm:
        for claim, value in wrong.items():
            await firm.control(spoil={claim: value})
            browser, response = await firm.try_sign_in("u1")
            assert response.status_code == 401 and not browser.cookies
            assert claim in response.json()["detail"]
        await firm.control(spoil={"harmless": True})
        await firm.sign_in("u1")


async def test_a_reply_works_once_and_only_in_the_tab_that_asked_for_it():
    async with company() as firm:
        browser = await firm.client()
        mine, other = [(await browser.post("/sign-in/provider")).json() for _ in range(2)]
        reply = await firm.reply(mine["url"], "u1")
        for verifier, changes, code in [
            ("", {}, 401),
            (other["verifier"], {}, 401),
            (mine["verifier"], {"iss": "http://127.0.0.1/other"}, 401),
            (mine["verifier"], {}, 200),
            (mine["verifier"], {}, 401),
        ]:
            proof = {"verifier": verifier, "reply": reply | changes}
            assert (await browser.post("/sign-in", json=proof)).status_code == code


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_two_servers_share_a_session_and_never_use_a_refresh_token_twice(kind, tmp_path):
    async with company(store_url(kind, tmp_path), servers=2, recheck=0) as firm:
        maria = await firm.sign_in("u1")
        # The provider ends the whole grant if a refresh token comes again.
        answers = await asyncio.gather(*(maria.get(f"{url}/api/me") for url in firm.urls * 4))
        assert [answer.status_code for answer in answers] == [200] * 8
        assert (await maria.get("/api/me")).status_code == 200
    assert not any(b"maria@" in file.read_bytes() for file in tmp_path.iterdir())


async def test_with_no_refresh_token_a_session_ends_with_its_id_token():
    async with company(recheck=0, provider={"refreshes": False}) as firm:
        lasting = await firm.sign_in("u1")
        await firm.control(spoil={"exp": int(time.time())})
        ended = await firm.sign_in("u1")
        assert (await lasting.get("/api/me")).status_code == 200
        assert (await ended.get("/api/me")).status_code == 401


async def test_a_provider_that_is_down_ends_no_session_and_stops_no_token():
    async with company(recheck=0, provider={"down": True}) as firm:
        assert (await (await firm.client()).post("/sign-in/provider")).status_code == 503
        assert await status(firm, firm.signed()) == 503
        await firm.control(down=False)
        maria = await firm.sign_in("u1")

        await firm.control(down=True)
        refused = await maria.post(f"{await firm.waiting('refund A1 200')}/approve")
        assert refused.status_code == 503 and "provider" in refused.json()["detail"]
        assert await status(firm, firm.signed()) == 200
        assert await status(firm, firm.tokens.create("spare", ["view"])) == 200
        await firm.control(down="/me")  # it spends the refresh token, and then gives no user info
        assert (await maria.get("/api/me")).status_code == 503
        await firm.control(down=False)
        assert (await maria.read("/api/inbox"))["total"] == 1


async def test_a_wrong_secret_is_the_operators_to_mend(caplog):
    async with company(client_secret="mistyped") as firm:
        _, response = await firm.try_sign_in("u1")
    assert response.status_code == 503 and "invalid_client" in caplog.text
    assert "mistyped" not in caplog.text


async def test_an_access_token_must_be_the_issuers_for_this_server_and_in_date():
    async with company(audience="api://desk") as firm:
        header, body, signature = firm.signed().split(".")
        refused = [
            firm.signed(iss="http://127.0.0.1/other"),
            firm.signed(aud="http://127.0.0.1/other"),
            firm.signed(aud=firm.url[:-1]),
            firm.signed(aud="desk"),  # as an ID token has
            firm.signed(aud=f"{firm.url}/mcp"),
            firm.signed(exp=time.time() - 60),
            firm.signed(nbf=time.time() + 3600),
            *(firm.signed(**{claim: None}) for claim in ("iss", "aud", "sub", "exp")),
            firm.signed(by="second"),
            f"{header}.{firm.signed(sub='u2').split('.')[1]}.{signature}",
            f"eyJhbGciOiJub25lIn0.{body}.",
            "a.b.c",
            "W10.W10.W10",
            "..",
        ]
        assert [await status(firm, each) for each in refused] == [401] * len(refused)
        for audience in (firm.url, ["other", f"{firm.url}/"], "api://desk"):
            assert await status(firm, firm.signed(aud=audience)) == 200


async def test_new_keys_are_fetched_and_withdrawn_ones_stop_working(monkeypatch):
    async with company() as firm:
        old = await firm.access_token("u1")
        await firm.sign_in("u1")
        await firm.rotate("second", "first")
        new = await firm.access_token("u1")
        assert (await status(firm, new), await status(firm, old)) == (200, 200)
        await firm.rotate("third")
        await firm.sign_in("u1")
        monkeypatch.setattr("quarterdeck.serve.oidc._KEYS_LAST", 0)
        assert await status(firm, old) == 401


async def test_tokens_with_an_unknown_key_do_not_flood_the_issuer(monkeypatch):
    monkeypatch.setattr("quarterdeck.serve.oidc._BETWEEN_FETCHES", 3600)
    async with company() as firm:
        assert await status(firm, firm.signed()) == 200
        await firm.control()
        assert [await status(firm, firm.signed(by="second")) for _ in range(3)] == [401] * 3
        assert await firm.control() == ["/jwks"]


async def test_an_access_token_decides_only_with_its_scope_and_a_verified_name():
    async with company() as firm:
        approve = f"{await firm.waiting('refund A1 200')}/approve"
        for secret in (
            await firm.access_token("u1"),
            firm.signed(scope=DECIDE, email=None),
            firm.signed(scope=DECIDE, email_verified=False),
        ):
            program = await firm.client(secret)
            assert (await program.read("/api/me"))["roles"] == ["submit", "view"]
            assert (await program.post(approve)).status_code == 403
        program = await firm.client(await firm.access_token("u1", DECIDE))
        assert (await program.post(approve)).status_code == 200


async def test_a_person_is_one_approver_however_they_signed_in_and_under_a_new_name():
    async with company(recheck=0) as firm:
        approve = f"{await firm.waiting('refund A1 1500')}/approve"
        maria = await firm.sign_in("u1")
        assert (await maria.post(approve)).status_code == 200
        own = firm.tokens.create(
            "phone", ["approve"], approver_roles=["finance"], person="Maria@example.com"
        )
        for secret in (own, await firm.access_token("u1", DECIDE)):
            assert (await (await firm.client(secret)).post(approve)).status_code == 409
        await firm.change("u1", email="maria.new@example.com")
        assert (await maria.post(approve)).status_code == 409
        assert (await (await firm.sign_in("u2")).post(approve)).status_code == 200
        await until(lambda: firm.shop.ledger)


async def test_a_submitter_is_no_approver_by_another_way_in():
    async with company() as firm:
        own = firm.tokens.create(
            "phone", ["submit", "approve"], approver_roles=["finance"], person="maria@example.com"
        )
        ways = [await firm.sign_in("u1"), await firm.client(own)]
        nameless = await firm.client(firm.signed(email=None))
        for number, submitter in enumerate([*ways, nameless]):
            [item] = (await submitter.run(f"refund A{number} 1500"))["pending"]
            for way in ways:
                refused = await way.post(f"/api/pending/{item['id']}/approve")
                assert refused.status_code == 403 and "submitted" in refused.text


async def test_the_grants_say_who_the_caller_is_and_runs_belong_to_the_subject():
    async with company() as firm:
        ada = await firm.client(await firm.access_token("u3"))
        maria = await firm.client(await firm.access_token("u1"))
        hers = await ada.run("refund A1 5")
        assert hers["caller"] == {"email": "ada@example.com"}
        assert (await maria.run("refund A2 5"))["caller"] == f"{firm.issuer}#u1"
        for person in (ada, maria):
            named = await person.post("/api/runs", json={"input": "refund A3 5", "caller": "ben"})
            assert named.status_code == 403
        listed = await (await firm.sign_in("u3")).read("/api/runs")
        assert [run["run_id"] for run in listed["runs"]] == [hers["run_id"]]
        unverified = firm.signed(**ACCOUNTS["u3"], email_verified=False)
        assert await status(firm, unverified) == 403


async def test_a_role_that_is_granted_for_one_caller_does_not_spread_to_all():
    grants = [
        Grant("groups", "support", ["submit"]),
        Grant(["realm", "roles"], "partner", ["view"], caller={"id": "sub"}),
    ]
    async with company(grants=grants) as firm:
        partner = {"realm": {"roles": ["partner"]}}
        both = await (await firm.client(firm.signed(**partner))).read("/api/me")
        assert (both["roles"], both["caller"]) == (["submit"], None)
        one = await (await firm.client(firm.signed(**partner, groups=None))).read("/api/me")
        assert (one["roles"], one["caller"]) == (["view"], {"id": "u1"})


async def test_a_refusal_leads_a_client_to_the_issuer():
    async with company() as firm:
        client = await firm.client()
        for path, resource in [("/api/runs", firm.url), ("/mcp", f"{firm.url}/mcp")]:
            challenge = (await client.post(path)).headers["WWW-Authenticate"]
            about = await client.read(challenge.split('resource_metadata="')[1].split('"')[0])
            assert (about["resource"], about["authorization_servers"]) == (resource, [firm.issuer])
            assert "decide" not in challenge + str(about)


@qd.read_tool
def who(ctx: qd.Context) -> str:
    """Say who the caller is."""
    return str(ctx.caller)


@contextlib.asynccontextmanager
async def mcp_client(firm, auth):
    async with (
        httpx2.AsyncClient(auth=auth, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(f"{firm.url}/mcp", http_client=http)) as client,
    ):
        yield client


async def test_an_mcp_client_finds_the_issuer_by_itself_and_calls_as_its_user():
    async with company(team=[who]) as firm:

        async def sign_in_as_ada(url):
            browser = await firm.client()
            await browser.get(await firm.visit((await browser.get(url)).headers["location"], "u3"))

        async with mcp_client(firm, BrowserAuth("agent", open_url=sign_in_as_ada)) as ada:
            assert "ada@example.com" in (await ada.call_tool("who", {})).content[0].text
            with pytest.raises(Exception, match="acts for one caller"):
                await ada.call_tool("who", {}, meta={"quarterdeck/caller": "ben"})

        robot = {"client_id": "robot", "client_secret": "robot-secret", "scopes": ["quarterdeck"]}
        auth = ClientCredentialsAuth(f"{firm.url}/mcp", issuer=firm.issuer, **robot)
        async with mcp_client(firm, auth) as back_end:
            named = await back_end.call_tool("who", {}, meta={"quarterdeck/caller": "ben"})
            assert "ben" in named.content[0].text


@qd.write_tool(policy=lambda: qd.ask("Transfers need finance", role="finance"))
def transfer(order_id: str) -> str:
    """Send money."""
    raise ConnectionError("the bank hung up")


async def test_settling_a_write_in_doubt_takes_the_group_that_its_approval_took():
    grants = [*GRANTS, Grant("groups", "support", ["approve"])]
    async with company(team=Bank(transfer), grants=grants, recheck=0) as firm:
        maria = await firm.sign_in("u1")
        [asked] = (await firm.runtime.run(Bank(transfer), "transfer A1")).pending
        await maria.post(f"/api/pending/{asked.id}/approve")
        [doubt] = await until(firm.runtime.pending)
        for groups, code in [(["support"], 403), (["finance"], 200)]:
            await firm.change("u1", groups=groups)
            said = await maria.post(f"/api/pending/{doubt.id}/resolve", json={"happened": True})
            assert said.status_code == code


def test_a_mistake_in_the_settings_names_its_fix():
    good = {"issuer": "https://id.example.com", "client_id": "desk", "grants": GRANTS}
    for changes, says in [
        ({"issuer": "http://id.example.com"}, "https://"),
        ({"issuer": "id.example.com"}, "https://"),
        ({"grants": []}, "one grant or more"),
        ({"audience": "desk"}, "must differ"),
        ({"scopes": "openid email"}, "list of names"),
        ({"recheck": -1}, "seconds"),
    ]:
        with pytest.raises(UsageError, match=says):
            OIDC(**good | changes)
    with pytest.raises(UsageError, match="approver role"):
        Grant("groups", "finance", ["finance"])
    with pytest.raises(UsageError, match="any_caller"):
        Grant("groups", "shops", ["submit"], caller={"id": "sub"}, any_caller=True)
    with pytest.raises(UsageError, match="public_url"):
        create_app(desk.team, qd.Runtime(model=desk.model), Tokens(), oidc=OIDC(**good))
