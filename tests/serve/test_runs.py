import asyncio
import json
from decimal import Decimal

import pytest
from fastapi import FastAPI

import quarterdeck as qd
from quarterdeck.serve import Tokens, create_app, mount, shapes
from tests.serve import desk
from tests.serve.serving import Client, hosted, serving, until


async def test_a_submitted_run_completes_for_its_caller(served):
    response = await served["shop"].post("/api/runs", json={"input": "refund 5", "caller": "ada"})
    assert response.status_code == 202
    run = await served["auditor"].settled(response.json()["run_id"])
    assert (run["status"], run["output"], run["origin"]) == ("completed", "All done.", "shop")
    assert run["writes"][0]["args"] == {"order_id": "4417", "amount": "5"}
    assert served.shop.ledger == [("4417", Decimal(5), None)]
    assert "Order 4417 of ada" in str(await served.runtime.events(run["run_id"]))


async def test_responses_have_the_shapes_that_openapi_gives(served):
    owner = served["owner"]
    run = await owner.run("refund 500")
    item = run["pending"][0]["id"]
    for path, shape in {
        f"/api/runs/{run['run_id']}": shapes.Run,
        "/api/runs": shapes.RunPage,
        "/api/pending": shapes.PendingPage,
        f"/api/pending/{item}": shapes.Case,
    }.items():
        body = await owner.read(path)
        assert shape.model_validate(body).model_dump().keys() == body.keys()
    document = await owner.read("/api/openapi.json")
    assert document["paths"]["/api/runs"]["post"]["security"] == [{"token": []}]


async def test_an_idempotency_key_starts_one_run_however_often_it_is_sent(served):
    def send(name, input="refund 5"):
        headers = {"Idempotency-Key": "ticket-1"}
        return served[name].post("/api/runs", json={"input": input}, headers=headers)

    (run_id,) = {r.json()["run_id"] for r in await asyncio.gather(*(send("shop") for _ in "12345"))}
    await served["shop"].settled(run_id)
    again = await send("shop")
    assert (again.status_code, again.json()["status"]) == (200, "completed")
    assert len(served.shop.ledger) == 1
    assert (await send("shop", "refund 6")).status_code == 409
    assert (await send("other shop")).json()["run_id"] != run_id


async def test_a_resent_follow_up_runs_once(served):
    shop, run_id = served["shop"], (await served["shop"].run("hello"))["run_id"]

    def send(input="refund 5", key="m1"):
        path = f"/api/runs/{run_id}/messages"
        return shop.post(path, json={"input": input}, headers={"Idempotency-Key": key})

    assert (await send()).status_code == 202
    await shop.settled(run_id)
    assert (await send()).status_code == 200
    assert (await send("refund 6")).status_code == 409
    with pytest.raises(qd.QuarterdeckError, match="already has a message with this key"):
        key = [e for e in await served.runtime.events(run_id) if e.kind == "message"][1].data["key"]
        await served.runtime.submit(desk.team, "refund 5", run_id=run_id, follow_up=True, key=key)
    assert len(served.shop.ledger) == 1

    await send("refund 500", "m2")
    assert (await shop.settled(run_id))["status"] == "paused"
    refused = await send("hello?", "m3")
    assert refused.status_code == 409 and "is paused" in refused.json()["detail"]


async def test_runs_are_listed_in_pages_and_filtered(served):
    ids = [(await served["shop"].run(f"ticket {n}"))["run_id"] for n in range(4)]
    paused = (await served["other shop"].run("refund 500"))["run_id"]
    await served.runtime.submit(qd.Agent("another team", ""), "hello")

    async def listed(**query):
        page = await served["auditor"].read("/api/runs", **query)
        return [run["run_id"] for run in page["runs"]], page["next"]

    assert await listed(limit=3) == ([paused, ids[3], ids[2]], ids[2])
    assert await listed(limit=2, after=ids[2]) == ([ids[1], ids[0]], None)
    assert await listed(status="paused") == await listed(origin="other shop") == ([paused], None)
    assert await listed(search="TICKET 2") == ([ids[2]], None)


async def test_a_run_id_with_a_slash_can_be_read(served):
    await served.runtime.run(desk.team, "hello", run_id="mail/1 ?#é")
    assert (await served["auditor"].read("/api/runs/mail%2F1%20%3F%23é"))["status"] == "completed"


@pytest.mark.parametrize("ticket", ["refund 500", "slow refund 5"])
async def test_cancel_stops_a_paused_or_running_run(served, ticket):
    shop = served["shop"]
    run_id = await shop.submit(ticket)
    async for frame in served["auditor"].events(run_id):
        if frame["data"].get("data", {}).get("args") == {"order_id": "slow"}:
            break
    (await shop.post(f"/api/runs/{run_id}/cancel")).raise_for_status()
    run = await shop.settled(run_id)
    assert (run["status"], run["pending"], served.shop.ledger) == ("cancelled", [], [])
    assert [e.agent for e in await served.runtime.events(run_id) if e.kind == "cancel"] == ["shop"]


async def test_only_a_person_undoes_an_escalation(served):
    run_id = (await served["shop"].run("escalate"))["run_id"]
    scheduler = served.app.state.service.scheduler
    scheduler.wake(run_id)
    await until(lambda: not scheduler.runs_here(run_id))
    assert (await served["shop"].settled(run_id))["status"] == "blocked"
    assert (await served["maria"].post(f"/api/runs/{run_id}/resume")).status_code == 202
    assert (await served["shop"].settled(run_id))["output"] == "A manager looked."
    assert (await served["maria"].post(f"/api/runs/{run_id}/resume")).status_code == 409


async def test_an_approver_raises_a_limit():
    async with serving(limits=qd.Limits(max_model_calls=1)) as served:
        run = await served["shop"].run("hello")
        assert run["status"] == "budget_exhausted"
        path = f"/api/runs/{run['run_id']}/resume"
        assert (await served["maria"].post(path, json={"limits": {"self": 1}})).status_code == 422
        await served["maria"].post(path, json={"limits": {"max_model_calls": 20}})
        assert (await served["shop"].settled(run["run_id"]))["status"] == "completed"


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("{", "JSON object"),
        ("[]", "JSON object"),
        ("{}", "input is missing"),
        ('{"input": " "}', "empty"),
        ('{"input": "a", "limits": {}}', "limits is not known here"),
        ('{"input": ' + "[" * 100 + "]" * 100 + "}", "nested over"),
    ],
    ids=range(6),
)
async def test_a_bad_body_is_explained_and_stores_nothing(served, body, says):
    headers = {"Content-Type": "application/json"}
    response = await served["shop"].post("/api/runs", content=body, headers=headers)
    assert response.status_code == 422 and says in response.json()["detail"]
    assert not await served.runtime.runs()


async def test_any_text_survives_the_api_and_the_stream(tmp_path):
    text = "a\udc00 \x00 \n\ndata: x\r\n"
    async with serving(f"sqlite:///{tmp_path}/runs.db") as served:
        shop, headers = served["shop"], {"Content-Type": "application/json"}
        sent = await shop.post("/api/runs", content=json.dumps({"input": text}), headers=headers)
        frames = [frame async for frame in shop.events(sent.json()["run_id"])]
        assert frames[0]["data"]["data"]["input"] == text
        assert frames[-1]["data"]["status"] == "completed"


async def test_a_body_over_the_limit_gets_413_with_or_without_a_length():
    async def chunks():
        for _ in range(3):
            yield b" " * 100

    async with serving(max_body=200) as served:
        for content in (b" " * 201, chunks()):
            response = await served["shop"].post("/api/runs", content=content)
            assert response.status_code == 413 and "200 bytes" in response.json()["detail"]
        assert (await served["shop"].run("x" * 150))["status"] == "completed"


async def test_a_full_queue_gets_429_and_drains():
    async with serving(max_running=2, max_queued=3) as served:
        shop = served["shop"]

        def send(n):
            return shop.post("/api/runs", json={"input": "slow"}, headers={"Idempotency-Key": n})

        answers = dict(zip("abcdefgh", await asyncio.gather(*map(send, "abcdefgh")), strict=True))
        taken = {key: r.json()["run_id"] for key, r in answers.items() if r.status_code == 202}
        refused = [r for r in answers.values() if r.status_code == 429]
        assert (len(taken), len(refused), refused[0].headers["Retry-After"]) == (5, 3, "1")
        assert sorted(r.status for r in await served.runtime.runs()) == [
            *["queued"] * 3,
            *["running"] * 2,
        ]
        assert (await send(next(iter(taken)))).status_code == 200
        served.shop.opened.set()
        for run_id in taken.values():
            assert (await shop.settled(run_id))["status"] == "completed"
        assert (await send("z")).status_code == 202


async def test_shutdown_lets_a_call_in_flight_finish_and_a_restart_goes_on(tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    async with serving(store, grace=60) as served:
        run_id = await served["shop"].submit("slow refund 5")
        async for frame in served["auditor"].events(run_id):
            if frame["data"]["kind"] == "tool_request":
                break
        asyncio.get_running_loop().call_soon(served.shop.opened.set)
        await served.app.state.service.scheduler.stop(60)
        assert (await served.runtime.result(run_id)).status == "queued"
    async with serving(store) as restarted:  # where the slow look-up would never return
        assert (await restarted["shop"].settled(run_id))["status"] == "completed"
    assert len(served.shop.ledger + restarted.shop.ledger) == 1


async def test_the_key_of_a_pruned_run_does_not_run_again(served):
    request = {"json": {"input": "refund 5"}, "headers": {"Idempotency-Key": "ticket-1"}}
    await served["shop"].settled(
        (await served["shop"].post("/api/runs", **request)).json()["run_id"]
    )
    assert await served.runtime.prune(0) == 1
    assert (await served["shop"].post("/api/runs", **request)).status_code == 409


async def test_the_overview_counts_endings_and_finds_the_median(served):
    runs = [await served["owner"].run(t) for t in ("a", "refund 5", "b " * 900, "escalate", "ask")]
    overview = await served["auditor"].read("/api/overview")
    assert overview["standings"] == {"completed": 3, "blocked": 1, "paused": 1}
    assert overview["median_tokens"] == runs[1]["tokens"]
    assert Decimal(overview["cost"]) == sum(Decimal(run["cost"]) for run in runs)
    assert overview["dearest"][0]["run_id"] == runs[2]["run_id"]
    assert [run["reason"] for run in overview["escalations"]] == ["This needs a manager"]


async def test_readiness_follows_the_store_and_does_not_name_it(tmp_path):
    async with serving(f"sqlite:///{tmp_path}/runs.db") as served:
        assert (await served[None].get("/readyz")).status_code == 200
        await served.runtime.store.close()
        unready = await served[None].get("/readyz")
        assert unready.status_code == 503 and "runs.db" not in unready.text
        assert (await served[None].get("/healthz")).status_code == 200


async def test_it_can_be_mounted_in_another_application():
    tokens, parent = Tokens(), FastAPI()
    secret = tokens.create("shop", ["submit"])
    async with qd.Runtime(model=desk.model, deps=desk.Shop()) as runtime:
        mount(parent, "/desk", create_app(desk.team, runtime, tokens))
        parent.mount("/unstarted", create_app(desk.team, runtime, tokens))
        async with hosted(parent) as url, Client(f"{url}/desk", secret) as shop:
            assert (await shop.run("hello"))["status"] == "completed"
            assert (await shop.get("/api/runs", headers={"Authorization": ""})).status_code == 401
            assert "quarterdeck.serve.mount" in (await shop.get(f"{url}/unstarted/api/runs")).text
    tokens.close()
