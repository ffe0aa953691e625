import contextlib
import json

import pytest
from fastapi import FastAPI, Request, Response
from standardwebhooks import Webhook as Verifier

import quarterdeck as qd
from quarterdeck.serve import Webhook
from tests.serve.serving import hosted, serving, until

SECRET = "whsec_" + "dGVzdC1zZWNyZXQt" * 2


@contextlib.asynccontextmanager
async def receiver():
    """Gives `status`, with a redirect to another of its own paths."""
    app = FastAPI()
    app.state.status, app.state.got = 200, []

    @app.post("/{path}")
    async def receive(request: Request, path: str):
        status = app.state.status
        app.state.got.append((path, status, dict(request.headers), await request.body()))
        return Response(status_code=status, headers={"Location": "/elsewhere"})

    async with hosted(app) as url:
        yield app.state, Webhook(f"{url}/hook", SECRET, "https://desk.example.com")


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
    [("example.com", SECRET), ("http://[", SECRET), ("https://example.com", "short")],
)
def test_a_bad_url_or_a_weak_secret_is_refused(url, secret):
    with pytest.raises(qd.QuarterdeckError, match="webhook"):
        Webhook(url, secret)
