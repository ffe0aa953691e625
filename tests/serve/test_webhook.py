import asyncio
import base64
import contextlib
import json
import time
from dataclasses import replace
from datetime import datetime
from email.utils import formatdate

import pytest
from fastapi import FastAPI, Request, Response
from standardwebhooks import Webhook as Verifier

import quarterdeck as qd
from quarterdeck.serve import Webhook
from tests.serve import desk
from tests.serve.serving import hosted, serving, until

SECRET = "whsec_" + "dGVzdC1zZWNyZXQt" * 2


@contextlib.asynccontextmanager
async def receiver(**options):
    """Gives `status`, with a redirect to another of its own paths. Needs are kept in `got`."""
    app = FastAPI()
    app.state.status, app.state.got = 200, []
    app.state.news = []
    app.state.headers = {"Location": "/elsewhere"}

    @app.post("/{path}")
    async def receive(request: Request, path: str):
        status = app.state.status
        is_news = (await request.json())["type"] in ("item.decided", "write.ended")
        heard = app.state.news if is_news else app.state.got
        heard.append((path, status, dict(request.headers), await request.body()))
        return Response(status_code=status, headers=app.state.headers)

    async with hosted(app) as url:
        yield app.state, Webhook(f"{url}/hook", SECRET, "https://desk.example.com", **options)


async def test_each_need_for_a_person_is_posted_with_a_signature_that_verifies():
    async with receiver() as (hook, webhook), serving(webhook=webhook) as served:
        tickets = ("hello", "refund 500", "flaky refund 5", "ask", "escalate")
        runs = [await served["shop"].run(ticket) for ticket in tickets]
        await until(lambda: len(hook.got) == 4)
    messages = [Verifier(SECRET).verify(body, headers)["data"] for _, _, headers, body in hook.got]
    kinds = {message["run_id"]: message["kind"] for message in messages}
    expected = [None, "approval", "in_doubt", "question", "blocked"]
    assert [kinds.get(run["run_id"]) for run in runs] == expected
    approval = next(message for message in messages if message["kind"] == "approval")
    assert approval["url"] == f"https://desk.example.com/#/inbox/{runs[1]['pending'][0]['id']}"
    assert "args" not in approval
    assert all(message.keys() == approval.keys() for message in messages)


async def test_a_body_is_small_says_when_the_wait_began_and_is_in_the_openapi_document():
    class Wordy:
        name, agents = "wordy", ()

        async def lead(self, run, input):
            return await run.ask("\x01\ud800" * 20_000)

    async with (
        receiver(content=True) as (hook, webhook),
        serving(team=Wordy(), webhook=webhook) as served,
    ):
        [item] = (await served["shop"].run("hello"))["pending"]
        [(*_, headers, body)] = await until(lambda: hook.got)
        described = await served["shop"].read("/api/openapi.json")
    message = Verifier(SECRET).verify(body, headers)
    began = datetime.fromisoformat(message["timestamp"]).timestamp()
    assert began == pytest.approx(item["created_at"], abs=0.001) and len(body) < 20_000
    assert message["type"] in described["webhooks"]
    assert message["data"].keys() == described["components"]["schemas"]["Need"]["properties"].keys()


@pytest.mark.parametrize("content", [False, True])
async def test_reasons_notices_and_an_applications_run_ids_are_posted_only_if_asked(content):
    async with receiver(content=content) as (hook, webhook), serving(webhook=webhook) as served:
        for n, ticket in enumerate(("refund 500", "flaky refund 5", "ask", "escalate")):
            await served.runtime.run(desk.team, ticket, run_id=f"ada-{n}", caller=f"ada {n}")
        await until(lambda: len(hook.got) == 4)
    bodies = "".join(body.decode() for *_, body in hook.got)
    private = ("ada", "over 100", "hung up", "Which colour?", "needs a manager")
    assert [words in bodies for words in private] == [content] * len(private)
    assert ("#/runs?status=blocked" in bodies) != content


async def delivered(**secrets):
    async with (
        receiver() as (hook, webhook),
        serving(webhook=replace(webhook, **secrets)) as served,
    ):
        await served["shop"].submit("ask")
        [(*_, headers, body)] = await until(lambda: hook.got)
    return body, headers


PLAIN = "a plain secret, typed out by hand"


@pytest.mark.parametrize(
    ("secret", "as_the_receiver_has_it"),
    [
        (SECRET, SECRET),
        ("whsec_" + PLAIN, PLAIN),
        ("whsec_" + base64.b64encode(PLAIN.encode()).decode(), PLAIN.encode()),
    ],
    ids=["standard", "a receiver of plain text", "a receiver of its bytes"],
)
async def test_a_secret_signs_once_and_in_the_way_that_a_refusal_advises(
    secret, as_the_receiver_has_it
):
    body, headers = await delivered(secret=secret)
    assert Verifier(as_the_receiver_has_it).verify(body, headers)["data"]["kind"] == "question"
    assert len(headers["webhook-signature"].split()) == 1


async def test_both_secrets_verify_while_one_replaces_the_other():
    old = "whsec_" + "b2xkZXItc2VjcmV0" * 2
    body, headers = await delivered(old_secret=old)
    assert Verifier(SECRET).verify(body, headers) == Verifier(old).verify(body, headers)


@pytest.mark.parametrize("as_date", [False, True])
async def test_retry_after_holds_back_every_message(as_date, caplog):
    async with receiver() as (hook, webhook), serving(webhook=webhook) as served:
        hook.status = 429
        hook.headers = {
            "Retry-After": formatdate(time.time() + 900, usegmt=True) if as_date else "900"
        }
        await served["shop"].submit("ask")
        await until(lambda: "Trying again" in caplog.text)
        await served["shop"].run("escalate")
        await asyncio.sleep(1)
    assert len(hook.got) == 1


async def test_a_receiver_that_is_gone_gets_nothing_more(caplog):
    async with receiver() as (hook, webhook), serving(webhook=webhook) as served:
        hook.status = 410
        await served["shop"].submit("ask")
        await until(lambda: "410 Gone" in caplog.text)
        await served["shop"].run("escalate")
        await asyncio.sleep(1)
    assert len(hook.got) == 1


async def ids_of_blocked_runs(hook, served):
    """Those posted so far. A question is posted after them, to be sure that they were seen."""
    run_id = await served["shop"].submit("ask")
    await until(lambda: any(run_id.encode() in body for *_, body in hook.got))
    await asyncio.sleep(0.2)  # for anything that was sent beside it
    return [headers["webhook-id"] for *_, headers, body in hook.got if b'"blocked"' in body]


async def test_a_blocked_run_keeps_its_id_whatever_touches_it_until_it_is_blocked_again(tmp_path):
    async with receiver() as (hook, webhook):

        def server(token_file):
            store = f"sqlite:///{tmp_path}/runs.db"
            return serving(store, token_file=tmp_path / token_file, webhook=webhook)

        async with server("tokens.db") as served:
            runtime = served.runtime
            [item] = (await runtime.run(desk.team, "refund 500", run_id="r")).pending
            await runtime.follow_up(desk.team, "r", "escalate", while_waiting=True)
            [first] = await ids_of_blocked_runs(hook, served)

            with pytest.raises(qd.QuarterdeckError):
                await runtime.submit(desk.team, "hello", run_id="r", follow_up=True)
            await runtime.run(desk.team, "refund 500", run_id="r")  # the ticket, delivered again
            await runtime.resume(desk.team, "r", retry=False)
            await runtime.withdraw(item.id, by="ada")
            assert set(await ids_of_blocked_runs(hook, served)) == {first}
            posted = len(await ids_of_blocked_runs(hook, served))

        async with server("tokens.db") as served:
            assert await ids_of_blocked_runs(hook, served) == [first] * posted

        async with server("forgetful.db") as served:
            assert await ids_of_blocked_runs(hook, served) == [first] * (posted + 1)
            await served.runtime.follow_up(desk.team, "r", "escalate", while_waiting=True)
            assert len(set(await ids_of_blocked_runs(hook, served))) == 2


async def test_a_blocked_ticket_that_is_delivered_again_is_not_posted_again():
    async with receiver() as (hook, webhook), serving(webhook=webhook) as served:
        for _ in range(2):
            await served.runtime.run(desk.team, "escalate", run_id="r")
            await until(lambda: hook.got)
        await served.runtime.resume(desk.team, "r", retry=False)
        assert len(await ids_of_blocked_runs(hook, served)) == 1


async def test_a_failed_post_is_retried_across_a_restart_and_a_delivered_one_is_not(tmp_path):
    async with receiver() as (hook, webhook):

        def server():
            store = f"sqlite:///{tmp_path}/runs.db"
            return serving(store, token_file=tmp_path / "tokens.db", webhook=webhook)

        async with server() as served:
            delivered = await served["shop"].submit("ask")
            await until(lambda: hook.got)
            hook.status = 307
            failing = await served["shop"].submit("refund 500")
            await until(lambda: len(hook.got) >= 3)
        hook.status = 200
        async with server():
            await until(lambda: hook.got[-1][1] == 200)
    runs = [json.loads(body)["data"]["run_id"] for *_, body in hook.got]
    assert runs == [delivered] + [failing] * (len(runs) - 1)
    assert len({headers["webhook-id"] for _, _, headers, _ in hook.got[1:]}) == 1
    assert {path for path, *_ in hook.got} == {"hook"}


@pytest.mark.parametrize(
    ("url", "secret"),
    [
        ("example.com", SECRET),
        ("http://[", SECRET),
        ("https://example.com", "whsec_c2hvcnQ="),
        ("https://example.com", "whsec_" + "ä" * 44),
        ("https://example.com", None),
        ("https://example.com", "whsk_" + "a" * 44),
    ],
)
def test_a_bad_url_or_a_weak_secret_is_refused(url, secret):
    with pytest.raises(qd.QuarterdeckError, match="webhook"):
        Webhook(url, secret)


@pytest.mark.parametrize("name", ["secret", "old_secret"])
def test_a_plain_secret_is_refused_with_the_way_to_convert_it_and_is_not_repeated(name):
    with pytest.raises(qd.QuarterdeckError, match=f"'s {name} must be.*put whsec_ before") as error:
        Webhook("https://example.com", **{"secret": SECRET, name: PLAIN})
    assert PLAIN not in str(error.value)
