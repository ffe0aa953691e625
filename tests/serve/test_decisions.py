import asyncio
from dataclasses import replace
from decimal import Decimal

import pytest

import quarterdeck as qd
from tests.serve import desk
from tests.serve.serving import serving, until
from tests.services import store_url


async def paused(served, ticket="refund 500", **body):
    run = await served["shop"].run(ticket, **body)
    return run["run_id"], f"/api/pending/{run['pending'][0]['id']}"


@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])
async def test_an_edited_approval_resumes_the_run_in_the_tokens_name(kind, tmp_path):
    async with serving(store_url(kind, tmp_path)) as served:
        run_id, item = await paused(served)
        assert (await served["maria"].post(f"{item}/approve", json={"by": "x"})).status_code == 422
        await served["maria"].post(f"{item}/approve", json={"args": {"amount": 150.1}})
        frames = [frame async for frame in served["shop"].events(run_id)]
        assert frames[-1]["data"]["status"] == "completed"
        assert served.shop.ledger == [("4417", Decimal("150.1"), "maria")]
        case = await served["auditor"].read(item)
        assert (case["open"], case["decision"]["by"]) == (False, "maria")


async def test_a_case_has_the_call_the_reasons_and_the_evidence(served):
    _, item = await paused(served, caller={"email": "ada@example.com"})
    case = await served["maria"].read(item)
    assert (case["input"], case["caller"]) == ("refund 500", {"email": "ada@example.com"})
    assert case["item"]["args"] == {"order_id": "4417", "amount": "500"}
    assert case["item"]["reason"] == "Refunds over 100 need a person"
    assert "customer's own" in case["item"]["sign_off"]
    assert case["parameters"]["required"] == ["order_id", "amount"]
    assert [(e["tool"], e["args"]) for e in case["evidence"]] == [
        ("find_order", {"order_id": "4417"})
    ]


@pytest.mark.parametrize("edit", [{"amount": "lots"}, {"amount": None}, {"amuont": 5}])
async def test_an_edit_that_does_not_fit_gets_422_and_decides_nothing(served, edit):
    _, item = await paused(served)
    response = await served["maria"].post(f"{item}/approve", json={"args": edit})
    assert response.status_code == 422
    assert f"'refund': {next(iter(edit))} " in response.json()["detail"]
    assert (await served["maria"].read(item))["open"]


async def test_of_two_decisions_at_once_one_counts(served):
    run_id, item = await paused(served)
    both = [served[name].post(f"{item}/approve") for name in ("maria", "owner")]
    assert sorted(r.status_code for r in await asyncio.gather(*both)) == [200, 409]
    await served["shop"].settled(run_id)
    assert len(served.shop.ledger) == 1


async def test_a_rejection_reaches_the_model_with_its_reason(served):
    run_id, item = await paused(served)
    assert (await served["maria"].post(f"{item}/answer", json={"text": "no"})).status_code == 422
    await served["maria"].post(f"{item}/reject", json={"reason": "It was used"})
    run = await served["auditor"].settled(run_id)
    assert "It was used" in run["problems"][0]["detail"] and not served.shop.ledger


async def test_a_write_in_doubt_is_resolved_and_not_repeated(served):
    run_id, item = await paused(served, "flaky refund 5")
    assert (await served["maria"].post(f"{item}/resolve", json={"happened": "no"})).is_client_error
    await served["maria"].post(f"{item}/resolve", json={"happened": True, "result": "R-1"})
    run = await served["auditor"].settled(run_id)
    assert (run["writes"][0]["result"], len(served.shop.ledger)) == ("R-1", 1)


async def test_a_question_is_answered(served):
    run_id, item = await paused(served, "ask")
    await served["maria"].post(f"{item}/answer", json={"text": "green"})
    assert (await served["shop"].settled(run_id))["output"] == "They said green."


async def test_the_inbox_is_paged_and_holds_only_the_served_team(served):
    stranger = desk.Desk()
    stranger.name = "another team"
    (theirs,) = (await served.runtime.run(stranger, "ask")).pending
    ours = [(await paused(served))[1].rpartition("/")[2] for _ in range(3)]
    page = await served["auditor"].read("/api/pending", limit=2)
    rest = await served["auditor"].read("/api/pending", after=page["next"])
    assert [item["id"] for item in page["pending"] + rest["pending"]] == ours
    answered = await served["maria"].post(f"/api/pending/{theirs.id}/answer", json={"text": "a"})
    assert answered.status_code == 404


async def test_a_decision_made_elsewhere_is_picked_up(tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    async with serving(store) as served, qd.Runtime(store) as terminal:
        await paused(served)
        await terminal.approve((await terminal.pending())[0].id, by="ops")
        assert await until(lambda: served.shop.ledger) == [("4417", Decimal(500), "ops")]


class Pair:
    name, agents = "pair", ()

    def __init__(self, refund=desk.refund):
        self.tools = (refund, desk.find_order)

    async def lead(self, run, input):
        async def pay(order_id):
            await run.call(self.tools[0], order_id=order_id, amount=500)
            await run.call(desk.find_order, order_id="slow")

        await run.gather(pay("1"), pay("2"))


async def test_a_decision_made_while_the_run_is_held_is_not_lost():
    async with serving(team=Pair()) as served:
        run = await served["shop"].run("go")
        first, second = (f"/api/pending/{item['id']}/approve" for item in run["pending"])
        await served["maria"].post(first)
        await until(lambda: served.shop.ledger)  # and now it waits in the slow look-up
        (await served["maria"].post(second)).raise_for_status()
        served.shop.opened.set()
        assert (await served["shop"].settled(run["run_id"]))["status"] == "completed"
        assert len(served.shop.ledger) == 2


async def test_an_expired_approval_lets_its_run_go_on():
    async with serving(team=Pair(replace(desk.refund, approval_ttl=0.2))) as served:
        await served["shop"].submit("go")
        (run,) = await until(lambda: served.runtime.runs(status="blocked"))
        assert "expired" in run.reason and not served.shop.ledger


async def test_a_run_that_the_new_code_cannot_resume_says_why_and_holds_up_no_other(served):
    earlier = desk.Desk()
    earlier.shape = {"version": "1"}
    await served.runtime.submit(earlier, "hello", run_id="old")

    async def setback():
        return (await served["auditor"].read("/api/runs/old"))["setback"]

    assert "The team has changed" in await until(setback)
    assert (await served["shop"].run("hello"))["status"] == "completed"
    assert (await served["maria"].post("/api/runs/old/cancel")).is_success
    assert (await served["maria"].settled("old"))["status"] == "cancelled"
